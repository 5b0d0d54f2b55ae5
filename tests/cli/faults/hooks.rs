//! Hooks that are called wrongly, cannot get on, or come in crowds.

use std::fs;
use std::io::Write;
use std::process::Command;

use super::rig::Rig;
use crate::node::Node;
use crate::support::{Run, assert_has, assert_near, eventually, text};

#[test]
fn bad_input_to_a_hook_is_logged_and_exits_0() {
    let node = Node::with_gpus(1);
    let cases: [(Command, &str); 3] = [
        (node.gpuacct(&["prolog"]), "SLURM_JOB_ID is not set"),
        (node.gpuacct(&["epilog", "--job-id", "../x"]), "\"../x\" is not a job ID"),
        (node.gpuacct(&["prolog", "--bogus"]), "--bogus"),
    ];
    for (mut hook, cause) in cases {
        assert_has(&text(&hook.exits(0).stderr), cause);
        assert_has(&node.syslog(), cause);
    }
    assert_has(&node.read("state/gpuacct.log"), "prolog: SLURM_JOB_ID is not set");
}

#[test]
fn a_hook_returns_though_its_configuration_never_opens() {
    let node = Node::with_gpus(0);
    nix::unistd::mkfifo(&node.path("stuck.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let output = node.hook("prolog", 1, "").env("GPUACCT_CONFIG", node.path("stuck.toml")).exits(0);
    assert_has(&text(&output.stderr), "gave up waiting at the deadline");
    // The worker is still there, and finishes once it can.
    let mut pipe = fs::File::create(node.path("stuck.toml")).unwrap();
    node.write("stuck.toml", "not toml");
    pipe.write_all(b"not toml").unwrap();
    drop(pipe);
    let mut logged = String::new();
    eventually("the worker's complaint", || {
        logged += &node.syslog();
        logged.contains("stuck.toml").then_some(())
    });
}

#[test]
fn the_hook_scripts_exit_0_without_the_binary_and_with_a_failing_one() {
    let node = Node::with_gpus(0);
    for script in ["prolog", "epilog"] {
        let source = fs::read_to_string(format!("{}/slurm/{script}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        // Whatever this machine has installed must not be found.
        let redirected = source.replace("/usr/local/bin:/usr/bin:/bin", &node.path("bin").to_string_lossy());
        assert_ne!(redirected, source);
        let run = || Command::new("/bin/sh").args(["-c", &redirected]).env_clear().exits(0);
        let _ = fs::remove_file(node.path("bin/gpuacct"));
        run();
        fs::create_dir_all(node.path("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/ls", node.path("bin/gpuacct")).unwrap();
        assert_has(&text(&run().stderr), script);
    }
}

#[test]
fn two_hundred_and_fifty_six_prologs_and_epilogs_at_once_lose_no_job() {
    const JOBS: u32 = 256;
    let mut rig = Rig::with_gpus(4);
    rig.configure("interval = \"5s\"");
    // Long enough for an unoptimised build on a loaded machine to take every snapshot in time.
    rig.set_deadline(120);
    let hooks = |which, jobs: std::ops::RangeInclusive<u32>| {
        jobs.map(|job| rig.hook(which, job, &(job % 4).to_string())).collect::<Vec<_>>()
    };
    assert_eq!(rig.call_all(hooks("prolog", 1..=JOBS), |_| {}), "");
    (0..4).for_each(|gpu| rig.spend(gpu, 640));
    assert_eq!(rig.call_all(hooks("epilog", 1..=JOBS), |_| {}), "");
    let energies = rig.energies();
    assert_eq!(Vec::from_iter(energies.keys().copied()), Vec::from_iter(1..=JOBS));
    energies.values().for_each(|joules| assert_near(joules.unwrap(), 10.0, 0.01));
}
