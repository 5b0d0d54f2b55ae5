//! What instrumented programs tell of themselves, and its reduction across the ranks of a launch.

mod credit;
mod mpi;
mod places;
mod profile;
mod regions;
mod spread;
mod statistics;
mod trace;

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

pub use credit::Meter;
use jiff::Timestamp;
pub use mpi::MpiTime;
pub use places::Place;
pub use profile::{Fate, GpuUse, Group, Number, Profile, Region, RegionKind, RunProfile, Shown, Statistic};
pub use regions::RegionSpread;
use serde::Serialize;
pub use spread::{RankValue, Spread};
pub use statistics::{GroupSpread, StatisticSpread};
pub use trace::{EventDetails, TracedEvent, TracedProcess, nanoseconds};

use crate::JobRank;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobProfile {
    pub node: String,
    #[serde(flatten)]
    pub profile: Profile,
}

/// The instrumented ranks of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Instrumented {
    pub launch: String,
    pub ranks: usize,
    /// The mean life of a rank, of which the regions' percentages are taken.
    pub mean_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<MpiTime>,
    /// The longest first.
    pub regions: Vec<RegionSpread>,
    pub groups: Vec<GroupSpread>,
    /// Empty if every rank has exited in order. The rarest place comes first.
    pub places: Vec<Place>,
}

/// A rank's processes, oldest first, or one process that has no rank.
struct Member<'a> {
    rank: Option<u32>,
    processes: Vec<&'a Profile>,
    /// When the sampler saw it start. A profile begins only when the library is loaded, which NVTX leaves
    /// until the first range.
    seen_start: Option<Timestamp>,
}

impl Member<'_> {
    /// From the start of its first process to the end of its last.
    fn seconds(&self) -> f64 {
        let starts = self.processes.iter().map(|process| process.start);
        let start = starts.chain(self.seen_start).min().unwrap_or_default();
        let end = self.processes.iter().map(|process| process.end).max().unwrap_or_default();
        end.duration_since(start).as_secs_f64().max(1e-9)
    }
}

/// Names a rank by its number, and a process that has no rank by its pid.
fn member_key<'a>(node: &'a str, launch: &'a str, rank: Option<u32>, pid: u32) -> impl Eq + Hash + 'a {
    (node, launch, rank.ok_or(pid))
}

/// Orders the profiles, and reduces those of each launch. Launches come in order of their start.
pub fn reduce(profiles: &mut [JobProfile], ranks: &[JobRank]) -> Vec<Instrumented> {
    if profiles.is_empty() {
        return Vec::new();
    }
    let starts: HashMap<_, _> = ranks
        .iter()
        .map(|rank| {
            let own = rank.identity();
            (member_key(&rank.node, &own.launch, own.rank, own.pid), rank.record.start)
        })
        .collect();
    profiles.sort_by_cached_key(|JobProfile { node, profile }| {
        (profile.launch.clone(), profile.rank, profile.is_forked, profile.start, node.clone(), profile.pid)
    });
    let mut launches = BTreeMap::new();
    for of_launch in profiles.chunk_by(|a, b| a.profile.launch == b.profile.launch) {
        let of_ranks =
            of_launch.chunk_by(|a, b| a.profile.rank.is_some() && a.profile.rank == b.profile.rank);
        let members: Vec<Member> = of_ranks
            .map(|own| {
                let JobProfile { node, profile: first } = &own[0];
                Member {
                    rank: first.rank,
                    processes: own.iter().map(|one| &one.profile).collect(),
                    seen_start: starts.get(&member_key(node, &first.launch, first.rank, first.pid)).copied(),
                }
            })
            .collect();
        let launch = &of_launch[0].profile.launch;
        let reduced = Instrumented {
            launch: launch.clone(),
            ranks: members.len(),
            mean_seconds: members.iter().map(Member::seconds).sum::<f64>() / members.len() as f64,
            mpi: MpiTime::of(&members),
            regions: regions::reduce(&members),
            groups: statistics::reduce(&members),
            places: places::reduce(&members),
        };
        launches.insert((of_launch.iter().map(|one| one.profile.start).min(), launch), reduced);
    }
    launches.into_values().collect()
}
