//! What a record says of a GPU besides its figures.

mod selector;
mod xid;

use std::collections::BTreeMap;

use jiff::Timestamp;
pub use selector::GpuSelector;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
pub use xid::explain_xid;

use crate::metrics::{Kind, Metric, Values};

/// A fault can repeat thousands of times a second. Past this, repeats are only counted.
const MAX_EVENTS: usize = 64;

/// Who made a GPU. Records from before this field are all of NVIDIA's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    #[default]
    Nvidia,
    Amd,
    /// One that only a later release knows.
    #[serde(other)]
    Other,
}

/// A board or a slice of one: a MIG instance, or one of AMD's compute partitions. A slice repeats the
/// inventory of its board.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuIdentity {
    #[serde(default)]
    pub vendor: Vendor,
    /// Unknown only for a GPU that never answered, or one from a log without UUIDs.
    pub uuid: Option<String>,
    /// The board's number, as nvidia-smi or amd-smi shows it. In a node with both vendors' boards,
    /// AMD's are numbered after NVIDIA's.
    pub index: Option<u32>,
    /// The N of `/dev/nvidiaN`, or of AMD's `/dev/dri/renderDN`.
    pub minor: Option<u32>,
    pub pci_address: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    pub compute_capability: Option<String>,
    pub driver_version: Option<String>,
    pub memory_total_bytes: Option<u64>,
    pub max_sm_clock_hertz: Option<f64>,
    pub mig: Option<Slice>,
    /// Whether its energy and power include those of a CPU in the same package, as an MI300A's do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub includes_cpu: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub board_uuid: String,
    pub gpu_instance: Option<u32>,
    pub compute_instance: Option<u32>,
    /// Its part of the board's compute slices. A board's fractions add up to 1 at most.
    pub fraction: f64,
}

/// The GPUs of one kind that the scheduler has on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct InstalledGpus {
    pub node: String,
    /// The site's own name for them, such as `a100` or `1g.10gb`.
    pub kind: Option<String>,
    pub count: u32,
    /// For MIG slices, how many of a board's compute slices each has.
    pub compute_slices: Option<u32>,
}

impl GpuIdentity {
    /// The UUID of the board, or of a slice's board.
    pub fn board_uuid(&self) -> Option<&String> {
        self.mig.as_ref().map(|slice| &slice.board_uuid).or(self.uuid.as_ref())
    }

    /// The path of the board's device file.
    pub fn device_file(&self) -> Option<String> {
        match self.vendor {
            Vendor::Nvidia => self.minor.map(|minor| format!("/dev/nvidia{minor}")),
            Vendor::Amd => self.minor.map(|minor| format!("/dev/dri/renderD{minor}")),
            Vendor::Other => None,
        }
    }

    /// The short name in tables: `2`, or `2.11` for GPU instance 11 of board 2.
    pub fn label(&self) -> String {
        let board = self.index.map_or("?".to_owned(), |index| index.to_string());
        match self.mig.as_ref().map(|slice| (slice.gpu_instance, slice.compute_instance)) {
            Some((Some(instance), Some(compute @ 1..))) => format!("{board}.{instance}.{compute}"),
            Some((Some(instance), _)) => format!("{board}.{instance}"),
            _ => board,
        }
    }
}

/// A board's settings and raw counters at one moment.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub power_limit_watts: Option<f64>,
    pub default_power_limit_watts: Option<f64>,
    pub mig_enabled: Option<bool>,
    pub mig_enabled_after_reset: Option<bool>,
    pub ecc_enabled: Option<bool>,
    pub persistence_enabled: Option<bool>,
    pub row_remap_pending: Option<bool>,
    pub row_remap_failed: Option<bool>,
    pub page_retirement_pending: Option<bool>,
    /// The fastest link that the GPU and its slot allow. An idle GPU drops to a slower one.
    pub pcie_generation: Option<u32>,
    pub pcie_lanes: Option<u32>,
    /// By metric name, in base units.
    pub counters: BTreeMap<String, f64>,
}

impl Snapshot {
    /// Adds the counters among `values`.
    pub fn with_counters(self, values: &Values) -> Self {
        let counters = Metric::reported().filter(|metric| metric.kind == Kind::Counter);
        let counters = counters.filter_map(|metric| Some((metric.name.to_owned(), values.in_base(metric)?)));
        Self { counters: counters.collect(), ..self }
    }

    /// The settings whose changes during a run are recorded.
    fn settings(&self) -> [Setting; 8] {
        let switch = |name, on: Option<bool>| Setting {
            name,
            value: on.map(|on| if on { "on" } else { "off" }.to_owned()),
            is_fault: false,
        };
        let fault = |name, is_set: Option<bool>| Setting {
            name,
            value: is_set.map(|is_set| if is_set { "yes" } else { "no" }.to_owned()),
            is_fault: is_set == Some(true),
        };
        let power_limit = self.power_limit_watts.map(|watts| format!("{watts} W"));
        [
            Setting { name: "power limit", value: power_limit, is_fault: false },
            switch("MIG mode", self.mig_enabled),
            switch("MIG mode after reset", self.mig_enabled_after_reset),
            switch("ECC mode", self.ecc_enabled),
            switch("persistence mode", self.persistence_enabled),
            fault("row remap pending", self.row_remap_pending),
            fault("row remap failed", self.row_remap_failed),
            fault("page retirement pending", self.page_retirement_pending),
        ]
    }
}

struct Setting {
    name: &'static str,
    value: Option<String>,
    /// Whether this value means a hardware fault.
    is_fault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Xid,
    /// AMD's driver announced an invalid access by a program's kernel.
    PageFault,
    /// AMD's driver reset the GPU, after a hang or an error.
    Reset,
    /// The driver no longer reaches the GPU.
    Lost,
    /// A call to the driver did not return in time.
    Unresponsive,
    /// An admin had the sampler release the driver.
    Released,
    /// The energy counter started again, after a GPU reset or a driver reload.
    CounterReset,
    /// A setting differs between the start and end snapshots.
    Changed,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Application,
    Hardware,
    #[serde(other)]
    Unclear,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub kind: EventKind,
    /// When the sampler first saw it, at most one interval after it happened.
    pub time: Timestamp,
    pub code: Option<u64>,
    pub meaning: String,
    /// Absent from an XID that needs no action.
    pub cause: Option<Cause>,
    /// The MIG instance or the partition that an error struck, where the driver names it.
    pub gpu_instance: Option<u32>,
    /// More than 1 where repeats were folded into this event.
    pub count: u64,
}

impl Event {
    pub fn new(kind: EventKind, time: Timestamp, meaning: impl Into<String>) -> Self {
        Self { kind, time, code: None, meaning: meaning.into(), cause: None, gpu_instance: None, count: 1 }
    }

    /// Whether it is an error that the driver announced.
    pub fn is_announced(&self) -> bool {
        matches!(self.kind, EventKind::Xid | EventKind::PageFault | EventKind::Reset)
    }

    /// The cause of an announced error as this release judges it, whichever release recorded it.
    pub fn announced_cause(&self) -> Option<Cause> {
        let current = self.code.map_or(self.cause, |code| xid::current_cause(code, self.cause));
        current.filter(|_| self.is_announced())
    }
}

/// One of a run's GPUs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunGpu {
    #[serde(flatten)]
    pub identity: GpuIdentity,
    /// Whether other jobs could use the same GPU or slice (shards, MPS).
    pub shared: bool,
    pub events: Vec<Event>,
    pub start_snapshot: Option<Snapshot>,
    pub end_snapshot: Option<Snapshot>,
}

impl RunGpu {
    /// Adds an event, or counts it with an earlier one that it repeats.
    pub fn add_event(&mut self, event: Event) {
        let full = self.events.len() >= MAX_EVENTS;
        let repeats = |old: &&mut Event| {
            (old.kind, old.code, old.cause, old.gpu_instance)
                == (event.kind, event.code, event.cause, event.gpu_instance)
                && (full || (old.time, &old.meaning) == (event.time, &event.meaning))
        };
        match self.events.iter_mut().rev().find(repeats) {
            Some(old) => old.count += event.count,
            None => self.events.push(event),
        }
    }

    pub fn has_event(&self, kind: EventKind) -> bool {
        self.events.iter().any(|event| event.kind == kind)
    }

    /// Keeps the end snapshot, and adds an event for each setting that differs from the start.
    pub fn set_end_snapshot(&mut self, end: Snapshot, time: Timestamp) {
        let start = self.start_snapshot.clone().unwrap_or_default();
        for (old, new) in start.settings().into_iter().zip(end.settings()) {
            if let (Some(before), Some(after)) = (old.value, new.value)
                && before != after
            {
                let meaning = format!("{} changed from {before} to {after}", new.name);
                self.events.push(Event {
                    cause: new.is_fault.then_some(Cause::Hardware),
                    ..Event::new(EventKind::Changed, time, meaning)
                });
            }
        }
        self.end_snapshot = Some(end);
    }

    /// The newest of its snapshots.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.end_snapshot.as_ref().or(self.start_snapshot.as_ref())
    }

    /// The power limit in force, in watts.
    pub fn power_limit(&self) -> Option<f64> {
        let snapshots = [&self.end_snapshot, &self.start_snapshot];
        snapshots.into_iter().flatten().find_map(|snapshot| snapshot.power_limit_watts)
    }
}
