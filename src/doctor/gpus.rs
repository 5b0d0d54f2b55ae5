//! Whether the driver answers, and what each GPU can be asked.

use std::collections::BTreeMap;

use super::finding::{fault, note, ok, reaching, warning};
use super::{Exam, gres, isolation};
use crate::config::GpuConfig;
use crate::metrics::{self, Metric, human};
use crate::probe::gpu::{Depth, GpuError, Inventory, Reading, Session, dcgm, nvml};
use crate::sampler::RuntimeDir;

const RESET: &str = "See `dmesg` and `nvidia-smi`; drain the node, and reset the GPU or reboot";

pub fn check(exam: &Exam) {
    let (settings, timeout) = (&exam.config.gpu, exam.limits.timeout);
    if RuntimeDir::new(&exam.config.runtime_dir).is_driver_released() {
        return warning(
            "the driver is released, so GPUs are neither read nor checked",
            "Run `gpuacct driver resume`",
        );
    }
    isolation::wait_for_stuck_checks(&exam.config.host.proc_root);
    reaching("the driver");
    let mut session = Session::new(nvml::opener(settings.nvml_library.clone(), settings.gpm));
    let version = match session.open(timeout / 2, true) {
        Ok(system) => system.driver_version.clone(),
        Err(error) => return explain_failure(exam, &error),
    };
    let readings = session.read(timeout / 4, |_| Depth::Metrics);
    let boards = session.boards();
    let version = version.as_deref().unwrap_or("of unknown version");
    ok(format!("driver {version} has {}", human::count(boards.len(), "GPU")));
    let mut offers: BTreeMap<Offer, Vec<String>> = BTreeMap::new();
    for (index, (board, reading)) in boards.iter().zip(readings).enumerate() {
        match (board, reading) {
            (Ok(inventory), Some((reading, _))) if !reading.lost => {
                offers.entry(Offer::of(inventory, &reading)).or_default().push(index.to_string());
            }
            (Err(GpuError::Forbidden), _) if !exam.is_admin() => {
                note(format!("GPU {index} is not yours to check"))
            }
            (Err(error), _) => fault(format!("GPU {index}: {error}"), RESET),
            (Ok(_), Some(_)) => fault(format!("GPU {index}: {}", GpuError::Lost), RESET),
            (Ok(_), None) => fault(format!("GPU {index}: {}", GpuError::Unresponsive), RESET),
        }
    }
    offers.iter().for_each(|(offer, indices)| offer.describe(&indices.join(","), settings.dcgm));
    gres::check(exam, &boards);
    reaching("the driver");
    session.close(timeout / 8);
    if settings.dcgm && offers.keys().any(|offer| !offer.is_profiled) {
        reaching(format!("DCGM at {}", settings.dcgm_address));
        match dcgm::check_connection(settings.dcgm_library.as_deref(), &settings.dcgm_address) {
            Ok(()) => ok(format!("DCGM answers at {}", settings.dcgm_address)),
            Err(why) => warning(
                format!("jobs get no profiling metrics: {why}"),
                "Start nv-hostengine, or set `gpu.dcgm = false`",
            ),
        }
    }
}

fn explain_failure(exam: &Exam, error: &GpuError) {
    let library = &exam.config.gpu.nvml_library;
    let mend = format!(
        "Get `nvidia-smi` to work. If it does, set `gpu.nvml_library` to the full path of its {}",
        GpuConfig::default().nvml_library.display()
    );
    match (error, exam.expected_gpus()) {
        (GpuError::Unresponsive, _) => fault(error, RESET),
        (GpuError::Forbidden, _) if !exam.is_admin() => note("the GPUs are not yours to check"),
        (_, Some(count @ 1..)) => fault(
            format!("{error}, though slurm.conf gives this node {}", human::count(count as usize, "GPU")),
            mend,
        ),
        (_, None) if *library != GpuConfig::default().nvml_library => {
            fault(format!("{error}, though the configuration names one"), mend)
        }
        (GpuError::NoDriver(_), _) => note(format!("no GPU is expected here, and there is {error}")),
        _ => warning(error, "Get `nvidia-smi` to work, if this host has GPUs"),
    }
}

/// What a board gives, which boards of one model have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    model: String,
    /// Each kind of figure, with whether the board has it.
    figures: Vec<(&'static str, bool)>,
    is_profiled: bool,
}

impl Offer {
    fn of(inventory: &Inventory, reading: &Reading) -> Self {
        let has = |wanted: &[&Metric]| wanted.iter().any(|metric| reading.values.get(metric).is_some());
        // A board that is profiled gives its traffic only from the second reading on.
        let moves = |wanted: &[&Metric]| inventory.is_profiled || has(wanted);
        let figures = vec![
            ("utilisation", has(&[metrics::UTILIZATION])),
            ("memory", has(&[metrics::GPU_MEMORY])),
            ("an energy counter", has(&[metrics::ENERGY])),
            ("power", has(&[metrics::POWER])),
            ("temperature", has(&[metrics::TEMPERATURE])),
            ("clocks", has(&[metrics::SM_CLOCK])),
            ("throttling", has(&[metrics::CLOCK_REASONS]) || has(&metrics::REASONS)),
            ("ECC errors", has(&[metrics::ECC_CORRECTED, metrics::ECC_UNCORRECTED])),
            ("XID errors", reading.xids.is_some()),
            ("PCIe traffic", moves(&[metrics::PCIE_RECEIVE, metrics::PCIE_RECEIVE_RATE])),
            ("NVLink counters", has(&[metrics::NVLINK_RECEIVE, metrics::NVLINK_ERRORS])),
            ("processes", reading.processes.is_some()),
            ("profiling metrics through NVML", inventory.is_profiled),
        ];
        let model = inventory.board.model.clone().unwrap_or("unknown model".to_owned());
        let slices = (!inventory.slices.is_empty())
            .then(|| format!(", {}", human::count(inventory.slices.len(), "MIG slice")));
        Self { model: model + &slices.unwrap_or_default(), figures, is_profiled: inventory.is_profiled }
    }

    fn describe(&self, indices: &str, uses_dcgm: bool) {
        let list = |wanted: bool| {
            let names =
                self.figures.iter().filter(|(_, is_given)| *is_given == wanted).map(|(name, _)| *name);
            Some(names.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
        };
        let subject = format!("GPU {indices} ({})", self.model);
        list(true).inspect(|given| ok(format!("{subject} gives {given}")));
        let hint = if self.is_profiled || uses_dcgm {
            ""
        } else {
            ". Before Hopper, profiling takes `gpu.dcgm = true`"
        };
        list(false).inspect(|lacking| note(format!("{subject} lacks {lacking}{hint}")));
    }
}
