//! Reading a run's rank files again and again, within fixed limits of time and memory.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gpuacct_format::rank;
use model::instrumentation::{Fate, RunProfile};

use super::{Sighting, UserDir};

/// The most rank files that are read for one run on one node.
pub const MAX_PROCESSES: usize = 2048;
/// The most regions and statistics that are kept of all processes together, and of any one.
const MAX_ENTRIES: usize = 32_768;
const MAX_ENTRIES_EACH: usize = 2048;

#[derive(Default)]
struct FileState {
    /// Whether its writer is gone, so that it need not be read again.
    is_final: bool,
    alive_ns: u64,
    /// The round that last read it.
    round: u64,
}

/// What one round has read.
#[derive(Default)]
pub struct Round {
    pub sightings: Vec<Sighting>,
    /// Why one of the files could not be read.
    pub failure: Option<String>,
    pub has_too_many: bool,
    /// How many entries each profile may keep. It falls as the number of processes grows.
    pub room: usize,
}

pub struct RankFiles {
    dir: Arc<UserDir>,
    known: BTreeMap<String, FileState>,
    rounds: u64,
}

impl RankFiles {
    /// `earlier` is what a previous sampler had read.
    pub fn new(dir: Arc<UserDir>, earlier: &BTreeMap<String, RunProfile>) -> Self {
        let resume = |(name, RunProfile { profile, alive_ns, .. }): (&String, &RunProfile)| {
            let is_final = profile.fate != Fate::Running;
            (name.clone(), FileState { is_final, alive_ns: *alive_ns, round: 0 })
        };
        Self { dir, known: earlier.iter().map(resume).collect(), rounds: 0 }
    }

    /// Reads for about this long at most, beginning with the files that have waited longest.
    pub fn read(&mut self, budget: Duration) -> Round {
        let until = Instant::now() + budget;
        let mut round = Round::default();
        self.rounds += 1;
        for name in self.dir.names(rank::EXTENSION, 2 * MAX_PROCESSES).unwrap_or_default() {
            if self.known.len() < MAX_PROCESSES {
                self.known.entry(name).or_default();
            } else {
                round.has_too_many |= !self.known.contains_key(&name);
            }
        }
        round.room = (MAX_ENTRIES / self.known.len().max(1)).min(MAX_ENTRIES_EACH);
        let mut due: Vec<_> = self.known.iter_mut().filter(|(_, known)| !known.is_final).collect();
        due.sort_by_key(|(_, known)| known.round);
        for (name, known) in due.into_iter().take_while(|_| Instant::now() < until) {
            known.round = self.rounds;
            // Check the writer before reading: if it is gone by now, the file is complete.
            let opened = self.dir.file(name).and_then(|file| Ok((rank::is_alive(&file)?, file)));
            let is_alive = matches!(opened, Ok((true, _)));
            known.is_final = !is_alive;
            match opened.map_err(Into::into).and_then(|(_, file)| rank::read(&file)) {
                Ok(file) => {
                    let sighting = Sighting::new(name, file, is_alive, known.alive_ns, round.room);
                    known.alive_ns = sighting.alive_ns;
                    round.sightings.push(sighting);
                }
                Err(error) => round.failure = round.failure.or(Some(format!("{name}: {error}"))),
            }
        }
        round
    }
}
