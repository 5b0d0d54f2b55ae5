//! An imported log as a job. The tests in `logs` cover the formats.

use crate::logs::{clean, import};
use crate::node::Node;
use crate::support::{Run, assert_has, items, text};

#[test]
fn only_a_saved_import_is_kept_and_saving_twice_keeps_one() {
    let node = Node::with_gpus(0);
    let job = import(&node, clean(), &[]);
    assert_eq!(node.gpuacct(&["list", "-n"]).out(), "");
    let id = job["job_id"].as_str().unwrap();
    for _ in 0..2 {
        assert_has(&text(&node.gpuacct(&["import", "log.csv", "--save"]).exits(0).stderr), id);
    }
    assert_eq!(items(&node.gpuacct(&[id, "--all", "--format", "json"]).json()), [job]);
}
