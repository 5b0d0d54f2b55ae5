//! `--job`, against stand-ins for Slurm's commands. The system tests run it on a real cluster.

use super::*;

/// Its sbatch runs the hooks that are named, as job 7, and its squeue then shows `state`.
fn with_slurm(node: &Node, hooks: &str, state: &str) {
    let sbatch = format!(
        "echo \"$*\" >@/sbatch.args\nexport SLURM_JOB_ID=7 SLURM_JOB_GPUS=0\n\
         for hook in {hooks}; do @/bin/gpuacct $hook; done\necho 'Welcome!'; echo '7;lab'"
    );
    node.install_script("bin/sbatch", &sbatch);
    node.install_script("bin/squeue", &format!("echo '{state}'"));
    node.install_script("bin/scancel", "echo \"$*\" >@/scancel.args");
}

fn follow(node: &Node, wait: &str, options: &[&str]) -> Found {
    node.doctor_with(
        &[&["--only", "config", "--job", "--wait", wait], &LONG_TIMEOUT[..], &["--"], options].concat(),
    )
}

#[test]
fn a_job_is_followed_to_its_report_with_the_callers_options_last() {
    let node = installed();
    with_slurm(&node, "prolog epilog", "COMPLETED n1");
    follow(&node, "80s", &["-p", "debug"])
        .has("ok", "job 7 ran on n1: 1 GPU, 0 ranks")
        .only_warns("cgroup was not found");
    assert_has(&node.read("sbatch.args"), " --nodelist=n1 --gres=gpu:1 -p debug --wrap srun sleep");
    let _rank = node.rank(7, 0);
    follow(&node, "80s", &["--gpus=2"]).passes().has("ok", "1 GPU, 1 rank");
    assert_has(&node.read("sbatch.args"), " --nodelist=n1 --gpus=2 --wrap");
}

#[test]
fn each_place_where_the_job_can_get_lost_is_named() {
    for (hooks, state, fault) in [
        ("", "NODE_FAIL n1", "job 7 ended as NODE_FAIL n1"),
        ("", "COMPLETED n1", "no record of it has arrived"),
        ("epilog", "COMPLETED n1", "job 7 on n1:"),
        ("prolog", "COMPLETED n1", "only 0 of job 7's 1 node recorded its end"),
        ("", "PENDING (Resources)", "job 7 was still PENDING (Resources); it has been cancelled"),
    ] {
        let node = installed();
        with_slurm(&node, hooks, state);
        follow(&node, "0s", &[]).faults(fault);
        assert_eq!(node.read("scancel.args"), if state.starts_with("PENDING") { "7\n" } else { "" });
    }
}

#[test]
fn a_login_node_needs_sbatch_a_spool_and_a_collector() {
    let (login, node) = (login_node(), installed());
    follow(&login, "0s", &[]).faults("records do not reach this host");
    login.mkdir("spool");
    for host in [&login, &node] {
        host.configure(&format!("cluster.deliver_to = {:?}", login.path("spool")));
    }
    follow(&login, "0s", &[]).faults("sbatch is not installed");
    login.install_script("bin/sbatch", "echo 'Invalid account' >&2; exit 1");
    follow(&login, "0s", &[]).faults("Invalid account");
    with_slurm(&login, "", "COMPLETED n1");
    node.prolog(7, "0");
    node.epilog(7);
    node.wait_for_sampler_to_exit();
    follow(&login, "0s", &[]).faults("has reached the spool, but no collector");
    assert!(!login.read("sbatch.args").contains("--nodelist"));
    login.gpuacct(&["collect"]).out();
    follow(&login, "0s", &[]).has("ok", "job 7 ran on n1");
}
