//! Whatever is wrong with gpuacct or the driver, jobs run and no node drains.

use std::fs;
use std::process::Command;

use crate::lab::{Lab, NODES};
use crate::support::*;

const BOTH_NODES: [&str; 2] = ["--nodes=2", "--gres=gpu:1"];

#[test]
fn no_node_drains() {
    let lab = Lab::start("");
    let (installed, aside) = (lab.path("bin/gpuacct"), lab.path("gpuacct.aside"));
    fs::rename(&installed, &aside).unwrap();
    let unseen = lab.run_job(&BOTH_NODES, "srun true");
    lab.assert_no_node_drained();
    fs::rename(&aside, &installed).unwrap();

    let config = lab.read("gpuacct.toml");
    lab.write("gpuacct.toml", "interval = [");
    let misconfigured = lab.run_job(&BOTH_NODES, "srun true");
    lab.assert_no_node_drained();
    assert_has(&lab.command("n1", "alice", &["gpuacct", "list"]).complaint(), "/etc/gpuacct.toml");
    lab.write("gpuacct.toml", &config);
    for job in [unseen, misconfigured] {
        assert_has(
            &lab.command("n1", "alice", &["gpuacct", "report", &job.to_string()]).complaint(),
            "no job",
        );
    }

    lab.configure("hook_deadline = \"2s\"");
    lab.script("n1", "system init hang");
    lab.gpu("n2", 2, "power hang");
    let hung = lab.run_job(&BOTH_NODES, "srun sleep 2");
    lab.assert_no_node_drained();
    for node in NODES {
        let report = lab.report(node, hung);
        assert_eq!(report["nodes"][0]["status"], "partial");
        assert!(report["metrics"]["gpu_power_watts"].is_null(), "{report:#}");
        assert_has(&lab.read(&format!("{node}/var/lib/gpuacct/gpuacct.log")), &format!("job {hung}: "));
    }

    lab.write("gpuacct.toml", &config);
    lab.script("n1", "system init ok");
    lab.gpu("n2", 2, "power 50000");
    let healthy = lab.run_job(&BOTH_NODES, "srun gpu-task");
    for (node, joules) in NODES.into_iter().zip([1000.0, 2000.0]) {
        assert_eq!(figure(&lab.report(node, healthy), "gpu_energy_joules", "total"), joules);
    }
    lab.assert_no_node_drained();
}

/// The command-line tests imitate these faults; here the kernel makes them.
#[test]
fn a_disk_that_is_really_full_or_read_only_loses_no_job() {
    let dir = tempfile::tempdir().unwrap();
    standin::install("nvml", None, &dir.path().join("libnvidia-ml.so.1"));
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/system/programs/failing-disk");
    let output = Command::new("unshare").args(["--mount", script, GPUACCT]).current_dir(&dir).exits(0);
    for cause in ["No space left on device", "disk is full", "Read-only file system"] {
        assert_has(&text(&output.stderr), cause);
    }
    let jobs = csv_rows(&text(&output.stdout));
    let figures: Vec<_> = jobs.iter().map(|job| [&job["job_id"], &job["gpu_energy_joules"]]).collect();
    assert_eq!(figures, [["1", "10"], ["2", "20"], ["3", "30"], ["4", "40"], ["5", "50"]]);
}
