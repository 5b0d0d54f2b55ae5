//! Node-wide counters in sysfs: the fabric's traffic and errors, and RAPL energy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use model::metrics::{self, Metric, Values};

use super::{read_number, subdirectories};

/// InfiniBand and Omni-Path count data in words of four bytes, however many lanes a port has.
const WORD_BYTES: f64 = 4.0;
const PORT_ERRORS: [&str; 7] = [
    "symbol_error",
    "link_downed",
    "link_error_recovery",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
];
const SLINGSHOT: [(&str, &Metric); 3] = [
    ("hni_sts_tx_ok_octets", metrics::FABRIC_TRANSMIT),
    ("hni_sts_rx_ok_octets", metrics::FABRIC_RECEIVE),
    ("hni_pcs_uncorrected_cw", metrics::FABRIC_ERRORS),
];

struct Meter {
    path: PathBuf,
    metric: &'static Metric,
    /// Stored units for each of its own.
    scale: f64,
    wraps_at: Option<u64>,
    /// An old 32-bit counter stops here, and then says nothing more.
    sticks_at: Option<u64>,
    last: Option<u64>,
}

pub struct NodeProbe {
    meters: Vec<Meter>,
}

impl NodeProbe {
    pub fn new(sys_root: &Path) -> Self {
        let mut meters = Vec::new();
        let meter =
            |path, metric, scale| Meter { path, metric, scale, wraps_at: None, sticks_at: None, last: None };
        let ports = subdirectories(&sys_root.join("class/infiniband"), true)
            .flat_map(|(_, card)| subdirectories(&card.join("ports"), true));
        for (_, port) in ports {
            let file = |name| port.join("counters").join(name);
            for (name, metric) in
                [("port_xmit_data", metrics::FABRIC_TRANSMIT), ("port_rcv_data", metrics::FABRIC_RECEIVE)]
            {
                meters.push(Meter {
                    sticks_at: Some(u32::MAX.into()),
                    ..meter(file(name), metric, WORD_BYTES)
                });
            }
            meters.extend(PORT_ERRORS.map(|name| meter(file(name), metrics::FABRIC_ERRORS, 1.0)));
        }
        for (_, card) in subdirectories(&sys_root.join("class/cxi"), true) {
            meters.extend(
                SLINGSHOT.map(|(name, metric)| meter(card.join("device/telemetry").join(name), metric, 1.0)),
            );
        }
        // `core` and `uncore` lie inside a package, `psys` around it, and the MMIO zones repeat it.
        for (_, zone) in subdirectories(&sys_root.join("class/powercap"), true)
            .filter(|(name, _)| name.starts_with("intel-rapl:"))
        {
            let metric = match fs::read_to_string(zone.join("name")).unwrap_or_default().trim() {
                "dram" => metrics::DRAM_ENERGY,
                name if name.starts_with("package") => metrics::CPU_ENERGY,
                _ => continue,
            };
            let wraps_at = read_number(&zone.join("max_energy_range_uj"));
            meters.push(Meter { wraps_at, ..meter(zone.join("energy_uj"), metric, 1e-3) });
        }
        // Some ports have no counters, and RAPL is root's alone.
        meters.retain(|meter| read_number(&meter.path).is_some());
        Self { meters }
    }

    /// The increases since the previous reading. A metric is absent unless all of its files
    /// could be read both times, because part of a sum would pass for the whole.
    pub fn read(&mut self) -> Values {
        let mut sums: BTreeMap<_, Option<f64>> = BTreeMap::new();
        for meter in &mut self.meters {
            let increase = meter.advance().map(|increase| increase as f64 * meter.scale);
            let sum = sums.entry(meter.metric.id).or_insert(Some(0.0));
            *sum = sum.zip(increase).map(|(sum, increase)| sum + increase);
        }
        sums.into_iter().filter_map(|(metric, sum)| Some((metric, sum?.round() as i64))).collect()
    }
}

impl Meter {
    fn advance(&mut self) -> Option<u64> {
        let count = read_number(&self.path).filter(|count| Some(*count) != self.sticks_at);
        let (last, count) = (std::mem::replace(&mut self.last, count)?, count?);
        // Without a range to wrap in, a decrease is a reset to zero.
        let before_zero = self.wraps_at.map_or(0, |range| range.saturating_sub(last));
        Some(count.checked_sub(last).unwrap_or(before_zero.saturating_add(count)))
    }
}
