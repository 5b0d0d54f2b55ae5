//! Fake processes, which exist only as files in a test node's `/proc`. They stand in for cases that are
//! too large or too rare to set up with real ones.

use std::fs::{self, OpenOptions};
use std::io::Write;

use super::processes::OWN_PROC;
use crate::node::Node;

/// A node with a fake `/proc`, whose driver lists processes that do not really exist.
pub fn node_with_fake_proc(gpus: u32) -> Node {
    let node = Node::with_gpus(gpus);
    node.configure(OWN_PROC);
    node.script("system ghosts 1");
    node
}

#[derive(Clone, Copy)]
pub struct FakeProcess<'a> {
    pub pid: u32,
    pub parent: u32,
    pub name: &'a str,
    /// Ticks since boot. The default is later than any run's start.
    pub started: u64,
    pub cpu_ticks: u64,
    pub resident_pages: u64,
    /// Zero for a process that is exiting.
    pub code_address: u64,
    /// Entries that are separated by spaces.
    pub environment: &'a str,
}

pub const PROCESS: FakeProcess = FakeProcess {
    pid: 100,
    parent: 1,
    name: "app",
    started: 1 << 36,
    cpu_ticks: 0,
    resident_pages: 1,
    code_address: 1,
    environment: "",
};

impl FakeProcess<'_> {
    /// Writes the process's files, replacing any process with the same pid.
    pub fn write(self, node: &Node) {
        let Self { pid, parent, name, started, cpu_ticks, resident_pages, code_address, environment } = self;
        let dir = node.path(&format!("proc/{pid}"));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("environ"), environment.replace(' ', "\0") + "\0").unwrap();
        let before = " 0".repeat(9);
        let after = format!(" 1 {resident_pages} 1 {code_address}{}", " 1".repeat(26));
        let stat = format!("{pid} ({name}) S {parent}{before} {cpu_ticks} 0 0 0 20 0 1 0 {started}{after}");
        // Overwritten in place at a fixed length, because a reader may hold the file open.
        let mut file =
            OpenOptions::new().create(true).truncate(false).write(true).open(dir.join("stat")).unwrap();
        file.write_all(format!("{stat:200}\n").as_bytes()).unwrap();
    }
}

/// Replaces a cgroup's list of processes.
pub fn list_in(node: &Node, cgroup: &str, pids: impl IntoIterator<Item = u32>) {
    let list: String = pids.into_iter().map(|pid| format!("{pid}\n")).collect();
    node.write(&format!("cgroup/{cgroup}/cgroup.procs"), list);
}
