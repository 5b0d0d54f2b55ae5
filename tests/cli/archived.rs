//! An archive of records with exact times, for the tests of the commands about many jobs.

use serde_json::Value;

pub use crate::cluster::site::records::*;
use crate::node::Node;
use crate::support::Run;

/// A node whose Slurm commands are those in its `slurm` directory, which is none at first.
pub fn node_without_slurm(gpus: u32) -> Node {
    let node = Node::with_gpus(gpus);
    node.configure(&format!("cluster.slurm_bin_dir = {:?}", node.path("slurm")));
    node
}

pub fn archive(records: impl IntoIterator<Item = Value>) -> Node {
    let (node, records) = (node_without_slurm(0), Vec::from_iter(records));
    spool(&node, "finished/2026-03-10/0000/all", &records);
    let said = node.gpuacct(&["collect"]).out();
    assert!(said.starts_with(&format!("Collected {} finished", records.len())), "{said}");
    node
}

pub fn command(node: &Node, line: &str) -> std::process::Command {
    node.gpuacct(&line.split_whitespace().collect::<Vec<_>>())
}

#[track_caller]
pub fn assert_fits_a_terminal(text: &str) {
    assert!(
        text.lines().all(|line| line.chars().count() <= 80 && !line.contains(char::is_control)),
        "{text}"
    );
}
