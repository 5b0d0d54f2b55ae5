//! Listing a process's descendants, for runs that have no cgroup to list them.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use super::Listing;
use super::stat::Stat;

/// The kernel lists children by thread. Beyond this many, going through all of `/proc` is cheaper.
const MAX_THREADS_ASKED: u64 = 512;

/// A pid with the inode of its directory, which changes when the pid is reused.
type Identity = (u32, u64);

#[derive(Default)]
pub struct DescendantFinder {
    /// The parent of every process on the node, so that only new processes must be read.
    parents: HashMap<Identity, Option<Identity>>,
}

impl DescendantFinder {
    /// Adds all descendants of `roots`. `threads` estimates how many threads those have together.
    pub fn list_descendants(&mut self, proc_root: &Path, roots: &[u32], threads: u64, listing: &mut Listing) {
        let mut all_children = (threads > MAX_THREADS_ASKED).then(|| self.children_of_all(proc_root));
        let mut pending = roots.to_vec();
        while let Some(parent) = pending.pop() {
            let children = match &mut all_children {
                Some(all_children) => all_children.remove(&parent).unwrap_or_default(),
                None => children_of(proc_root, parent),
            };
            pending.extend(children.into_iter().filter(|child| listing.add(*child, &None)));
        }
    }

    fn children_of_all(&mut self, proc_root: &Path) -> HashMap<u32, Vec<u32>> {
        let entries = fs::read_dir(proc_root).into_iter().flatten().flatten();
        let alive: HashMap<u32, u64> = entries
            .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.ino())))
            .collect();
        let identity = |pid| Some((pid, *alive.get(&pid)?));
        let known = std::mem::take(&mut self.parents);
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        for (&pid, &inode) in &alive {
            // An orphan has a new parent.
            let is_there = |parent: &Option<Identity>| parent.is_none_or(|(pid, _)| identity(pid) == *parent);
            let remembered = known.get(&(pid, inode)).copied().filter(is_there);
            let looked_up = || match Stat::of(proc_root, pid)?.parent {
                0 => Some(None),
                parent => identity(parent).map(Some),
            };
            if let Some(parent) = remembered.or_else(looked_up) {
                self.parents.insert((pid, inode), parent);
                parent.inspect(|(parent, _)| children.entry(*parent).or_default().push(pid));
            }
        }
        children
    }
}

fn children_of(proc_root: &Path, pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(proc_root.join(format!("{pid}/task"))).into_iter().flatten().flatten();
    let lists = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists.collect::<String>().split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn both_ways_find_children_and_grandchildren() {
        // Each of the two writes its pid, and all end with the top's standard input.
        let script = "sh -c 'echo $$; sh -c \"echo \\$\\$; read _; :\"; :'; :";
        let mut shell = Command::new("sh");
        let mut top =
            shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(top.stdout.take().unwrap()).lines();
        let mut expected: Vec<u32> = lines.take(2).map(|pid| pid.unwrap().parse().unwrap()).collect();
        expected.sort();
        let mut descendants = DescendantFinder::default();
        for threads in [1, u64::MAX, u64::MAX] {
            let mut listing = Listing::default();
            descendants.list_descendants(Path::new("/proc"), &[top.id()], threads, &mut listing);
            assert_eq!(Vec::from_iter(listing.steps.into_keys()), expected);
        }
        top.wait().unwrap();
    }
}
