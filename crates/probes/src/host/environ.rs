//! What a process's environment says of its rank and its job.
//!
//! The user controls the environment, so it decides a process's job only where there are no cgroups.
//! Only a few variables are kept, and their values are cut to length.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use gpuacct_format::launcher;
pub use gpuacct_format::launcher::Launcher;
use scheduler::processes::{self, ARRAY_JOB_ID, ARRAY_TASK_ID, JOB_ID, JOB_NAME};
use serde::{Deserialize, Serialize};

/// As much as Linux lets a program have by default.
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;
const MAX_BYTES_PER_READING: u64 = 16 << 20;
/// A small environment counts as this much, to cover the work of finding its process's rank.
const MIN_COST_BYTES: u64 = 32 << 10;
const MAX_VALUE_CHARS: usize = 256;
/// The variables that are kept besides the scheduler's.
const NAMES: &[&str] = &[
    "GPUACCT_DCGM",
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_MCA_ess_base_jobid",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMI_RANK",
    "PMI_SIZE",
    "RANK",
    "SSH_CONNECTION",
    "WORLD_SIZE",
];
const TORCHRUN_PREFIX: &str = "TORCHELASTIC_";

fn kept_names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().chain(processes::VARIABLES).copied()
}

/// The rank that one launcher gave a process.
#[derive(Clone, Debug, PartialEq)]
pub struct RankLabel {
    pub launcher: Launcher,
    pub rank: u32,
    /// Tells this launch from others, where the launcher gives it a name.
    pub launch_id: Option<String>,
}

/// Facts about a job that its tasks' environment has and the hooks' lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFacts {
    pub name: Option<String>,
    pub array_task: Option<(u32, u32)>,
    pub refuses_dcgm: bool,
}

/// Reads environments within a budget of bytes, which bounds the time of one reading.
#[derive(Default)]
pub struct EnvironReader {
    spent_bytes: u64,
}

impl EnvironReader {
    /// Reads a process's environment, which is empty if it is unreadable. `None` once the budget is spent.
    pub fn read(&mut self, proc_root: &Path, pid: impl std::fmt::Display) -> Option<Environ> {
        (self.spent_bytes < MAX_BYTES_PER_READING).then(|| {
            let mut bytes = Vec::with_capacity(8 << 10);
            let file = File::open(proc_root.join(format!("{pid}/environ")));
            let _ = file.and_then(|file| file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut bytes));
            self.spent_bytes += MIN_COST_BYTES.max(bytes.len() as u64);
            Environ::parse(&bytes)
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environ {
    values: BTreeMap<String, String>,
    is_torchrun: bool,
    has_variables: bool,
}

impl Environ {
    /// Parses `/proc/PID/environ`. As in getenv, the first entry of a name counts. A truncated one is dropped.
    fn parse(bytes: &[u8]) -> Self {
        let mut environ = Self::default();
        for entry in bytes.split_inclusive(|byte| *byte == 0).filter_map(|entry| entry.strip_suffix(b"\0")) {
            environ.is_torchrun |= entry.starts_with(TORCHRUN_PREFIX.as_bytes());
            environ.has_variables |= entry.contains(&b'=');
            let mut parts = entry.splitn(2, |byte| *byte == b'=');
            let name = parts.next().and_then(|name| kept_names().find(|kept| kept.as_bytes() == name));
            if let Some((name, value)) = name.zip(parts.next()) {
                let text = || String::from_utf8_lossy(value).chars().take(MAX_VALUE_CHARS).collect();
                environ.values.entry(name.to_owned()).or_insert_with(text);
            }
        }
        environ
    }

    pub fn of_this_process() -> Self {
        EnvironReader::default().read(Path::new("/proc"), "self").unwrap_or_default()
    }

    /// Takes each variable that this lacks from another environment.
    pub fn fill_from(&mut self, other: Self) {
        self.values = other.values.into_iter().chain(std::mem::take(&mut self.values)).collect();
    }

    fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(kept_names().any(|kept| kept == name), "{name} is not kept");
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn job_id(&self) -> Option<&str> {
        self.get(JOB_ID)
    }

    /// Whether it has no variable at all, as after setproctitle.
    pub fn is_blank(&self) -> bool {
        !self.has_variables
    }

    pub fn is_from_ssh(&self) -> bool {
        self.get("SSH_CONNECTION").is_some()
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    /// Returns the step, for a process whose cgroup does not name it.
    pub fn step(&self) -> Option<String> {
        launcher::step(|name| self.number(name)).map(|step| step.to_string())
    }

    /// Returns the rank that each launcher gave the process, innermost launcher first.
    pub fn labels(&self, step: Option<&str>) -> Vec<RankLabel> {
        let numbered_step = step.filter(|step| step.parse::<u32>().is_ok());
        let safe = |id: &str| {
            id.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.@".contains(*c)).take(48).collect()
        };
        let places = launcher::places(|name| self.number(name), self.is_torchrun, numbered_step.is_some());
        let labels = places.map(|(launcher, place)| {
            let launch_id = match launcher {
                Launcher::OpenMpi => self.get("PMIX_NAMESPACE").or(self.get("OMPI_MCA_ess_base_jobid")),
                Launcher::Srun => numbered_step,
                _ => None,
            };
            RankLabel { launcher, rank: place.rank, launch_id: launch_id.map(safe) }
        });
        labels.collect()
    }

    /// Fills in the facts that are still unknown. Processes come oldest first, so the values are those
    /// that the scheduler set, and not a child's changes.
    pub fn add_facts(&self, facts: &mut TaskFacts) {
        if facts.name.is_none() {
            facts.name = self.get(JOB_NAME).map(str::to_owned);
            facts.array_task = self.number(ARRAY_JOB_ID).zip(self.number(ARRAY_TASK_ID)).or(facts.array_task);
        }
        facts.refuses_dcgm |= self.get("GPUACCT_DCGM") == Some("off");
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    fn entry(name: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
        let value = prop_oneof!["[0-9]{0,11}".prop_map(String::into_bytes), vec(1..=255u8, 0..400)];
        (name, value).prop_map(|(name, value)| [name.as_bytes(), b"=", &value, b"\0"].concat())
    }

    fn known_entries() -> impl Strategy<Value = Vec<Vec<u8>>> {
        vec(entry(select(Vec::from_iter(kept_names())).prop_map(str::to_owned)), 0..30)
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn other_variables_change_nothing(known in known_entries(), others in vec(entry("(PMI_|x)?RANK[a-z_ ]{1,3}"), 30)) {
            let mixed: Vec<u8> = known.iter().zip(&others).flat_map(|(known, other)| [&other[..], known].concat()).collect();
            prop_assert_eq!(Environ::parse(&mixed), Environ::parse(&known.concat()));
        }

        #[test]
        fn a_cut_environment_gives_only_whole_values(entries in known_entries(), cut: prop::sample::Index) {
            let bytes = entries.concat();
            let (whole, part) = (Environ::parse(&bytes), Environ::parse(&bytes[..cut.index(bytes.len() + 1)]));
            prop_assert!(part.values.iter().all(|(name, value)| whole.values.get(name) == Some(value)));
        }

        #[test]
        fn what_is_kept_is_short_and_launch_names_are_plain(entries in known_entries()) {
            let (environ, mut facts) = (Environ::parse(&entries.concat()), TaskFacts::default());
            environ.add_facts(&mut facts);
            prop_assert!(facts.name.is_none_or(|name| name.chars().count() <= 256));
            for id in environ.labels(environ.step().as_deref()).into_iter().filter_map(|label| label.launch_id) {
                prop_assert!(id.len() <= 48 && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c)), "{id}");
            }
        }
    }
}
