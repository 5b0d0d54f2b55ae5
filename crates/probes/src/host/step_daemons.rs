//! The CPU time of a job's slurmstepds, which cgroup v2 counts as part of the job's.
//!
//! Each step's daemon has the cgroup `step_S/slurm`. That goes away with the step, while its time
//! stays in the job's count, so the last reading of each is remembered.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use super::{reread, subdirectories, table_entry};

/// Beyond this many steps at once, their daemons' time stays in the job's.
const MAX_STEPS: usize = 256;

struct Daemon {
    cpu_stat: File,
    microseconds: u64,
}

#[derive(Default)]
pub struct StepDaemons {
    /// By the name of the step's directory.
    running: HashMap<String, Daemon>,
    ended_microseconds: u64,
    /// The highest result so far.
    own_microseconds: u64,
}

impl StepDaemons {
    /// Looks for new steps below the job's cgroup, and lets go of those that have ended.
    pub fn find(&mut self, job: &Path) {
        let ended = self.running.extract_if(|step, _| !job.join(step).exists());
        self.ended_microseconds += ended.map(|(_, daemon)| daemon.microseconds).sum::<u64>();
        for (step, dir) in subdirectories(job, false).take(MAX_STEPS) {
            if !self.running.contains_key(&step)
                && let Ok(cpu_stat) = File::open(dir.join("slurm/cpu.stat"))
            {
                self.running.insert(step, Daemon { cpu_stat, microseconds: 0 });
            }
        }
    }

    /// Takes the daemons' time off the count of the job's cgroup. The result never falls, although
    /// the files are read one after another: a counter that falls is taken for a new one.
    pub fn subtract_from(&mut self, job_microseconds: u64) -> u64 {
        let mut daemons = self.ended_microseconds;
        for daemon in self.running.values_mut() {
            let mut buffer = [0; 128];
            let stat = reread(&daemon.cpu_stat, &mut buffer).and_then(|bytes| str::from_utf8(bytes).ok());
            daemon.microseconds =
                stat.and_then(|stat| table_entry(stat, "usage_usec")).unwrap_or(daemon.microseconds);
            daemons += daemon.microseconds;
        }
        self.own_microseconds = self.own_microseconds.max(job_microseconds.saturating_sub(daemons));
        self.own_microseconds
    }
}
