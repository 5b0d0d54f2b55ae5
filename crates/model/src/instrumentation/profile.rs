//! One instrumented process, as a record keeps it. All of its text is the user's.

use std::cmp::Ordering;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::Source;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub launch: String,
    /// The launcher's number for it, or without a launcher the program's own.
    #[serialize_always]
    pub rank: Option<u32>,
    /// In the process's own pid namespace.
    pub pid: u32,
    pub component: Option<String>,
    pub is_forked: bool,
    pub start: Timestamp,
    /// Its exit, or else the last moment at which it is known to have lived.
    pub end: Timestamp,
    pub fate: Fate,
    /// The regions and the traced event that it was in at `end`, outermost first.
    pub open: Vec<String>,
    /// For how long it had been in the last of `open`.
    pub open_seconds: Option<f64>,
    pub regions: Vec<Region>,
    pub groups: Vec<Group>,
    /// What it could not record, in words.
    pub problems: Vec<String>,
    pub trace_dir: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It is gone without having exited in order.
    Killed,
    /// Alive when it was last read.
    #[default]
    Running,
    Exited,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RegionKind {
    Nvtx,
    Kokkos,
    Mpi,
    Roctx,
    #[default]
    #[serde(other)]
    Region,
}

/// Summed over threads. A call that is still open counts up to the profile's `end`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Region {
    pub name: String,
    pub kind: RegionKind,
    /// The region within which it was first entered.
    pub parent: Option<String>,
    pub calls: u64,
    pub inclusive_seconds: f64,
    pub exclusive_seconds: f64,
    /// What an MPI function moved, or the program said that it did.
    pub bytes: Option<u64>,
    pub gpu: Option<GpuUse>,
}

/// What the rank's GPUs did in the stretches that ended with a region open.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    pub source: Source,
    pub samples: u64,
    pub sampled_seconds: f64,
    pub gpu_utilization_ratio: Option<f64>,
    pub gpu_energy_joules: Option<f64>,
}

impl GpuUse {
    pub fn add_to(&self, total: &mut Option<Self>) {
        let Some(total) = total else {
            *total = Some(self.clone());
            return;
        };
        total.samples = total.samples.saturating_add(self.samples);
        total.sampled_seconds += self.sampled_seconds;
        let weight = self.sampled_seconds / total.sampled_seconds;
        let ratios = total.gpu_utilization_ratio.into_iter().chain(self.gpu_utilization_ratio);
        total.gpu_utilization_ratio = ratios.reduce(|mean, more| mean + (more - mean) * weight);
        total.gpu_energy_joules =
            total.gpu_energy_joules.into_iter().chain(self.gpu_energy_joules).reduce(|a, b| a + b);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    pub heading: String,
    /// Whether the values of a rank's processes add up to the rank's.
    pub is_additive: bool,
    pub statistics: Vec<Statistic>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Statistic {
    pub name: String,
    pub value: Option<Number>,
    /// The program's choice of reductions. A header row has none.
    pub shown: Vec<Shown>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_if_zero: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shown {
    Min,
    Median,
    Max,
}

/// An integer keeps all of its 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Number {
    Integer(u64),
    Double(f64),
}

impl Number {
    pub fn approximate(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Double(double) => double,
        }
    }

    pub(super) fn order(&self, other: &Self) -> Ordering {
        let exact = |number: &Self| if let Self::Integer(integer) = number { Some(*integer) } else { None };
        self.approximate().total_cmp(&other.approximate()).then(exact(self).cmp(&exact(other)))
    }

    pub(super) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.saturating_add(b)),
            _ => Self::Double((self.approximate() + other.approximate()).clamp(f64::MIN, f64::MAX)),
        }
    }
}

impl std::fmt::Display for Number {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}", serde_json::json!(self))
    }
}

/// A profile while its run is being recorded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunProfile {
    pub profile: Profile,
    /// A position in the run's ranks.
    pub row: Option<usize>,
    /// The profile's `end`, on `CLOCK_MONOTONIC`.
    pub alive_ns: u64,
}

impl Profile {
    /// What it costs to keep.
    pub fn entries(&self) -> usize {
        self.regions.len() + self.groups.iter().map(|group| 1 + group.statistics.len()).sum::<usize>()
    }

    /// While a run is recorded, its profiles' regions are in order of name.
    pub fn region_position(&self, name: &str) -> Option<usize> {
        self.regions.binary_search_by(|region| region.name.as_str().cmp(name)).ok()
    }

    /// Keeps the first statistics and the longest regions, so that neither crowds the other out.
    pub fn cut_to(&mut self, room: usize) {
        const CUT: &str = "it had more regions and statistics than a record keeps; the shortest are left out";
        if self.entries() <= room {
            return;
        }
        let (for_groups, mut used) = ((room / 2).max(room.saturating_sub(self.regions.len())), 0);
        self.groups.retain_mut(|group| {
            let fitting = for_groups.checked_sub(used + 1);
            group.statistics.truncate(fitting.unwrap_or(0));
            group.statistics.shrink_to_fit();
            used += fitting.map_or(0, |_| 1 + group.statistics.len());
            fitting.is_some()
        });
        self.regions.sort_by(|a, b| b.inclusive_seconds.total_cmp(&a.inclusive_seconds));
        self.regions.truncate(room - used);
        self.regions.shrink_to_fit();
        self.regions.sort_by(|a, b| a.name.cmp(&b.name));
        if !self.problems.iter().any(|problem| problem == CUT) {
            self.problems.push(CUT.to_owned());
        }
    }
}
