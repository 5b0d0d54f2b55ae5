//! A run's list of ranks, and the names of the launches that they belong to.

use std::collections::HashSet;

use model::{RankIdentity, RunRank};

use super::environ::{Launcher, RankLabel};
use super::processes::Process;
use super::stat::{Stat, ticks_to_ms};

/// The most ranks of one run on one node, over all of its launches.
pub const MAX_RANKS: usize = 2048;

pub struct Launches {
    /// The run's start, in milliseconds since boot.
    start_ms: i64,
    pub ranks: Vec<RunRank>,
    pub overflowed: bool,
    /// Whether `ranks` has changed since the caller last cleared this.
    pub changed: bool,
}

impl Launches {
    pub fn new(start_ms: i64, ranks: Vec<RunRank>) -> Self {
        Self { start_ms, ranks, overflowed: false, changed: false }
    }

    fn started_ms(&self, stat: &Stat) -> i64 {
        (ticks_to_ms(stat.started) as i64 - self.start_ms).max(0)
    }

    /// Finds or adds the rank that a label names, and returns its position. `None` when the list is full.
    pub fn numbered(&mut self, process: &Process, label: &RankLabel, parent: Option<&Stat>) -> Option<usize> {
        let launch = match (&label.launch_id, label.launcher) {
            (Some(step), Launcher::Srun) => step.clone(),
            (Some(id), launcher) => format!("{}.{id}", launcher.name()),
            (None, launcher) => {
                let step = process.step.iter().map(|step| format!("{step}.")).collect::<String>();
                self.unnamed_launch(&format!("{step}{}", launcher.name()), &process.stat, label.rank, parent)
            }
        };
        let is_it = |rank: &RunRank| rank.identity.rank == Some(label.rank) && rank.identity.launch == launch;
        self.ranks.iter().rposition(is_it).or_else(|| self.add(process, launch, Some(label)))
    }

    /// Names a launch that its launcher did not name: `base`, then `base.2`, and so on. A new launch
    /// begins when another parent starts a rank whose number is already taken.
    fn unnamed_launch(&self, base: &str, stat: &Stat, number: u32, parent: Option<&Stat>) -> String {
        let name = |count: usize| if count == 1 { base.to_owned() } else { format!("{base}.{count}") };
        let of_base =
            |rank: &&RunRank| rank.identity.rank.is_some() && rank.identity.launch.starts_with(base);
        // A rank that is older than this parent belongs to an earlier process with the same pid.
        let parent_ms = parent.map_or(0, |parent| self.started_ms(parent));
        let is_sibling = |rank: &&RunRank| rank.parent_pid == stat.parent && rank.started_ms >= parent_ms;
        if let Some(sibling) = self.ranks.iter().rev().filter(is_sibling).find(of_base) {
            return sibling.identity.launch.clone();
        }
        let ranks = || self.ranks.iter().filter(of_base).map(|rank| &rank.identity);
        let launches = ranks().map(|rank| &rank.launch).collect::<HashSet<_>>().len();
        let latest = name(launches.max(1));
        let is_taken = ranks().any(|rank| rank.rank == Some(number) && rank.launch == latest);
        if is_taken && parent.is_some() { name(launches + 1) } else { latest }
    }

    /// Finds or adds the row of a GPU process that no launcher numbered.
    pub fn unnumbered(&mut self, process: &Process) -> Option<usize> {
        let own = (None, process.stat.pid, self.started_ms(&process.stat));
        let is_it = |rank: &RunRank| (rank.identity.rank, rank.identity.pid, rank.started_ms) == own;
        let launch = || process.step.clone().unwrap_or("command".to_owned());
        self.ranks.iter().rposition(is_it).or_else(|| self.add(process, launch(), None))
    }

    fn add(&mut self, process: &Process, launch: String, label: Option<&RankLabel>) -> Option<usize> {
        if self.ranks.len() >= MAX_RANKS {
            self.overflowed = true;
            return None;
        }
        let identity = RankIdentity {
            launch,
            launcher: label.map(|label| label.launcher.name().to_owned()),
            step: process.step.clone(),
            rank: label.map(|label| label.rank),
            pid: process.stat.pid,
            process: process.stat.name().into_owned(),
            gpus: Vec::new(),
        };
        let parent_pid = process.stat.parent;
        let started_ms = self.started_ms(&process.stat);
        self.ranks.push(RunRank { identity, parent_pid, started_ms, ended_ms: None, is_launcher: false });
        self.changed = true;
        Some(self.ranks.len() - 1)
    }
}
