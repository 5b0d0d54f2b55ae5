//! A SLUID, wherever a job ID is taken.

use crate::node::Node;
use crate::support::*;

const FIRST: &str = "sEKNKTV3WPV500";
const REQUEUED: &str = "sEKNKTV3WPV501";

#[test]
fn a_sluid_names_one_attempt_in_every_command() {
    let node = Node::with_gpus(1);
    for (job, attempt, sluid, joules) in
        [(7, 0, FIRST, 100), (7, 1, REQUEUED, 350), (8, 0, "sEKNKTV3WPV50Z", 400)]
    {
        let hook = |which| {
            let mut hook = node.hook(which, job, "0");
            hook.env("SLURM_JOB_SLUID", sluid).env("SLURM_JOB_RESTART_COUNT", attempt.to_string()).out()
        };
        hook("prolog");
        node.spend(0, joules);
        hook("epilog");
    }
    for (words, sluid, joules) in [
        (&[FIRST][..], FIRST, 100.0),
        (&["report", REQUEUED], REQUEUED, 250.0),
        (&["seknktv3wpv5oo"], FIRST, 100.0),
    ] {
        let attempts = node.gpuacct(words).args(["--format", "json"]).json();
        let [job] = items(&attempts) else { panic!("{attempts:#}") };
        assert_eq!((&job["job_id"], &job["sluid"]), (&"7".into(), &sluid.into()));
        assert_eq!(figure(job, "gpu_energy_joules", "total"), joules);
    }
    assert_eq!(node.attempts(7).len(), 2);

    let list = |jobs: &str| node.gpuacct(&["list", "-nP", "-o", "jobid,attempt,sluid", "-j", jobs]).out();
    assert_eq!(list(&format!("{FIRST},8")), format!("7|0|{FIRST}\n8|0|sEKNKTV3WPV50Z\n"));
    assert_eq!(list(&format!("{REQUEUED}.batch")), format!("7|1|{REQUEUED}\n"));
    for (sluid, attempt) in [(FIRST, "0"), (REQUEUED, "1")] {
        let rows = csv_rows(&node.gpuacct(&["samples", sluid]).out());
        assert!(!rows.is_empty() && rows.iter().all(|row| row["attempt"] == attempt), "{rows:?}");
    }
    assert_has(&node.gpuacct(&["trace", FIRST]).out(), "traceEvents");
    assert_has(&node.gpuacct(&["sEKNKTV3WPV502"]).complaint(), "no job sEKNKTV3WPV502 is recorded");
}

#[test]
fn another_schedulers_id_may_look_like_a_sluid() {
    let node = Node::with_gpus(0);
    for hook in ["prolog", "epilog"] {
        node.gpuacct(&[hook, "--job-id", "scratchjob1234"]).out();
    }
    assert_eq!(
        node.gpuacct(&["report", "scratchjob1234", "--format", "json"]).json()[0]["job_id"],
        "scratchjob1234"
    );
}

#[test]
fn run_inside_a_job_is_found_by_the_sluid_too() {
    let node = Node::with_gpus(0);
    node.gpuacct(&["run", "--", "/bin/true"]).envs([("SLURM_JOB_ID", "7"), ("SLURM_JOB_SLUID", FIRST)]).out();
    assert_eq!(node.gpuacct(&[FIRST, "--format", "json"]).json()[0]["job_id"], "7");
}
