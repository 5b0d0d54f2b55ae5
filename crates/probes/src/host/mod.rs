//! What the kernel knows of a job and its node: cgroups, `/proc` and sysfs.

mod accrual;
mod cgroup;
mod environ;
mod foreign;
mod job;
mod launches;
mod membership;
mod memory;
mod node;
mod processes;
mod ranks;
mod stat;
mod step_daemons;
mod tree;
mod usage;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

pub use cgroup::{JobLocator, Presence, cgroups_of, jobs_in};
pub use environ::Environ;
pub use job::{Census, Companions, Earlier, HostProbe, HostReading, Reaped, Request};
pub use launches::MAX_RANKS;
pub use membership::Members;
pub use node::NodeProbe;
pub use processes::MAX_PROCESSES;

/// The processes that a search has found to be a run's.
#[derive(Default)]
struct Listing {
    /// By pid, with the step where the cgroup names one.
    steps: BTreeMap<u32, Option<Rc<str>>>,
    /// Whether the search gave up before it had seen all.
    is_cut: bool,
}

impl Listing {
    const MAX_PIDS: usize = 2 * MAX_PROCESSES;

    /// Returns whether the pid is new, and there was room for it.
    fn add(&mut self, pid: u32, step: &Option<Rc<str>>) -> bool {
        let has_room = self.steps.len() < Self::MAX_PIDS;
        self.is_cut |= !has_room;
        has_room && self.steps.insert(pid, step.clone()).is_none()
    }
}

/// Whether a user is root, or whoever runs us and so could make us believe anything.
fn is_trusted(uid: u32) -> bool {
    uid == 0 || uid == nix::unistd::geteuid().as_raw()
}

/// The present contents of a file that the kernel writes in one piece, as far as they fit.
fn reread<'a>(file: &File, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = file.read_at(buffer, 0).ok()?;
    Some(&buffer[..length])
}

/// The value in a file of `key value` lines.
fn table_entry<T: std::str::FromStr>(table: &str, key: &str) -> Option<T> {
    table.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

/// The number in a file of sysfs or a cgroup. Slingshot adds `@timestamp` to its own.
fn number_in(file: &File) -> Option<u64> {
    str::from_utf8(reread(file, &mut [0; 64])?).ok()?.split('@').next()?.trim().parse().ok()
}

fn read_number(path: &Path) -> Option<u64> {
    number_in(&File::open(path).ok()?)
}

/// The subdirectories of a directory, with their names. Links to directories count only in sysfs,
/// which has many.
fn subdirectories(
    dir: &Path,
    with_links: bool,
) -> impl Iterator<Item = (String, std::path::PathBuf)> + use<> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let is_dir = move |entry: &std::fs::DirEntry| {
        entry
            .file_type()
            .is_ok_and(|kind| kind.is_dir() || (with_links && kind.is_symlink() && entry.path().is_dir()))
    };
    entries.filter(is_dir).map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(testkit::seeded_cases())]

        #[test]
        fn a_key_is_never_taken_for_a_longer_one(table in prop::collection::btree_map("[ab_]{1,3}", any::<u64>(), 0..12), key in "[ab_]{1,3}") {
            let text: String = table.iter().rev().map(|(key, value)| format!("{key} {value}\n")).collect();
            prop_assert_eq!(table_entry(&text, &key), table.get(&key).copied());
        }

        #[test]
        fn a_counter_file_gives_its_number_or_nothing(count: u64, end in "(@[0-9.]{1,20})?\n?", fault in "(N/A|max|-|x)?") {
            let mut file = tempfile::tempfile().unwrap();
            write!(file, "{fault}{count}{end}").unwrap();
            prop_assert_eq!(number_in(&file), fault.is_empty().then_some(count));
        }
    }
}
