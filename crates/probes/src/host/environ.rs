//! What a process's environment says of its rank and its job.
//!
//! The user controls all of it. It never decides which job a process belongs to where a
//! cgroup can, and only these few values, cut to length, are kept.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gpuacct_format::launcher;
pub use gpuacct_format::launcher::Launcher;
use serde::{Deserialize, Serialize};

/// As much as Linux lets a program have by default.
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;
const BYTES_A_READING: u64 = 16 << 20;
/// What a small environment counts as, for the work of placing its process.
const LEAST_BYTES: u64 = 32 << 10;
const MAX_VALUE_CHARS: usize = 256;
/// All that is looked at, besides whether any name starts with [`TORCHRUN_PREFIX`].
const NAMES: [&str; 22] = [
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
    "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID",
    "SLURM_JOB_ID",
    "SLURM_JOB_NAME",
    "SLURM_NTASKS",
    "SLURM_PROCID",
    "SLURM_SHARDS_ON_NODE",
    "SLURM_STEPID",
    "SLURM_STEP_ID",
    "SLURM_STEP_NUM_TASKS",
    "SSH_CONNECTION",
    "WORLD_SIZE",
];
const TORCHRUN_PREFIX: &str = "TORCHELASTIC_";

/// One launcher's numbering of a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub launcher: Launcher,
    pub rank: u32,
    /// Tells this launch from others, where the launcher gives it a name.
    pub launch_id: Option<String>,
}

/// What only tasks are told, and hooks are not.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskFacts {
    pub name: Option<String>,
    pub array_task: Option<(u32, u32)>,
    pub has_shards: bool,
    pub refuses_dcgm: bool,
}

/// Bounds the time that one reading spends on environments.
#[derive(Default)]
pub struct Allowance {
    spent_bytes: u64,
}

impl Allowance {
    /// `None` once the allowance is spent. An environment that cannot be read is empty.
    pub fn read(&mut self, process_dir: &Path) -> Option<Environ> {
        (self.spent_bytes < BYTES_A_READING).then(|| {
            let mut bytes = Vec::with_capacity(8 << 10);
            let file = File::open(process_dir.join("environ"));
            let _ = file.and_then(|file| file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut bytes));
            self.spent_bytes += LEAST_BYTES.max(bytes.len() as u64);
            Environ::parse(&bytes)
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environ {
    /// In the order of [`NAMES`].
    values: [Option<String>; NAMES.len()],
    is_torchrun: bool,
    has_variables: bool,
}

impl Environ {
    /// Of two entries with one name the first counts, as in getenv. One that was cut short does not.
    fn parse(bytes: &[u8]) -> Self {
        let mut environ = Self::default();
        for entry in bytes.split_inclusive(|byte| *byte == 0).filter_map(|entry| entry.strip_suffix(b"\0")) {
            environ.is_torchrun |= entry.starts_with(TORCHRUN_PREFIX.as_bytes());
            environ.has_variables |= entry.contains(&b'=');
            let mut parts = entry.splitn(2, |byte| *byte == b'=');
            let position =
                parts.next().and_then(|name| NAMES.iter().position(|known| known.as_bytes() == name));
            if let Some((position, value)) = position.zip(parts.next()) {
                let text = || String::from_utf8_lossy(value).chars().take(MAX_VALUE_CHARS).collect();
                environ.values[position].get_or_insert_with(text);
            }
        }
        environ
    }

    pub fn of_this_process() -> Self {
        Allowance::default().read(Path::new("/proc/self")).unwrap_or_default()
    }

    /// Takes each variable that this lacks from another environment.
    pub fn fill_from(&mut self, other: Self) {
        for (own, other) in self.values.iter_mut().zip(other.values) {
            *own = own.take().or(other);
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        let position = NAMES.iter().position(|known| *known == name).expect("the name is among NAMES");
        self.values[position].as_deref().filter(|value| !value.is_empty())
    }

    pub fn job_id(&self) -> Option<&str> {
        self.get("SLURM_JOB_ID")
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

    /// The step, for a process whose cgroup does not name it.
    pub fn step(&self) -> Option<String> {
        launcher::step(|name| self.number(name)).map(|step| step.to_string())
    }

    /// Innermost first.
    pub fn marks(&self, step: Option<&str>) -> Vec<Mark> {
        let numbered_step = step.filter(|step| step.parse::<u32>().is_ok());
        let safe = |id: &str| {
            id.chars().filter(|c| c.is_ascii_alphanumeric() || "-_.@".contains(*c)).take(48).collect()
        };
        let places = launcher::places(|name| self.number(name), self.is_torchrun, numbered_step.is_some());
        let marks = places.map(|(launcher, place)| {
            let launch_id = match launcher {
                Launcher::OpenMpi => self.get("PMIX_NAMESPACE").or(self.get("OMPI_MCA_ess_base_jobid")),
                Launcher::Srun => numbered_step,
                _ => None,
            };
            Mark { launcher, rank: place.rank, launch_id: launch_id.map(safe) }
        });
        marks.collect()
    }

    /// Adds what is not known yet. The oldest process speaks first, and that is Slurm's own.
    pub fn add_facts(&self, facts: &mut TaskFacts) {
        if facts.name.is_none() {
            facts.name = self.get("SLURM_JOB_NAME").map(str::to_owned);
            facts.array_task = self
                .number("SLURM_ARRAY_JOB_ID")
                .zip(self.number("SLURM_ARRAY_TASK_ID"))
                .or(facts.array_task);
        }
        facts.has_shards |= self.number("SLURM_SHARDS_ON_NODE").is_some_and(|shards| shards > 0);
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
        vec(entry(select(&NAMES[..]).prop_map(str::to_owned)), 0..30)
    }

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn other_variables_change_nothing(known in known_entries(), others in vec(entry("(SLURM_|x)?RANK[a-z_ ]{1,3}"), 30)) {
            let mixed: Vec<u8> = known.iter().zip(&others).flat_map(|(known, other)| [&other[..], known].concat()).collect();
            prop_assert_eq!(Environ::parse(&mixed), Environ::parse(&known.concat()));
        }

        #[test]
        fn a_cut_environment_gives_only_whole_values(entries in known_entries(), cut: prop::sample::Index) {
            let bytes = entries.concat();
            let (whole, part) = (Environ::parse(&bytes), Environ::parse(&bytes[..cut.index(bytes.len() + 1)]));
            prop_assert!(part.values.iter().zip(&whole.values).all(|(part, whole)| part.is_none() || part == whole));
        }

        #[test]
        fn what_is_kept_is_short_and_launch_names_are_plain(entries in known_entries()) {
            let (environ, mut facts) = (Environ::parse(&entries.concat()), TaskFacts::default());
            environ.add_facts(&mut facts);
            prop_assert!(facts.name.is_none_or(|name| name.chars().count() <= 256));
            for id in environ.marks(environ.step().as_deref()).into_iter().filter_map(|mark| mark.launch_id) {
                prop_assert!(id.len() <= 48 && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.@".contains(c)), "{id}");
            }
        }
    }
}
