//! SIGKILL for the sampler, its supervisor, a hook or its worker.

use std::process::Stdio;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};

use super::rig::{ENERGY, Rig, notes, unseen};
use super::shim::Shim;
use crate::support::{assert_has, eventually, figure};

#[test]
fn a_killed_sampler_is_back_by_itself_and_energy_stays_exact() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    rig.spend(0, 10);
    rig.run_for(1, 0.2);
    kill(rig.sampler_pid().unwrap(), Signal::SIGSTOP).unwrap();
    std::thread::sleep(Duration::from_secs(1));
    rig.spend(0, 25);
    rig.kill_sampler();
    rig.spend(0, 70);
    rig.end(1);
    rig.assert_energies(&[70.0]);
    let job = rig.report(1);
    assert!(figure(&job, ENERGY, "coverage") == 1.0 && unseen(&job, 0) > 0.99, "{job:#}");
    assert_has(&notes(&job), "sampler-restarted");
    for line in ["the sampler ended with signal: 9", "a new one carries on with its runs"] {
        assert_has(&rig.read("state/gpuacct.log"), line);
    }
}

#[test]
fn a_kill_costs_at_most_eight_seconds_and_the_restart() {
    let mut rig = Rig::with_gpus(1);
    rig.configure("interval = \"1s\"");
    let shim = Shim::install(&mut rig.node);
    let mut unit = rig.start_unit();
    let mut losses = Vec::new();
    for (job, seconds) in (1..).zip(9..=17) {
        let began = Instant::now();
        rig.start(job, "0");
        for _ in 0..seconds {
            shim.skip(1);
            rig.wake_sampler().unwrap();
        }
        let killed = Instant::now();
        drop(unit);
        unit = rig.start_unit();
        let restart = killed.elapsed().as_secs_f64();
        rig.end(job);
        let lost = unseen(&rig.report(job), 0);
        assert!(lost <= 8.1 + restart, "{lost} s of {seconds} s and {:?}", began.elapsed());
        losses.push(lost - restart);
    }
    assert!(losses.iter().any(|lost| *lost > 2.0), "no reading was ever unsaved: {losses:?}");
    rig.assert_energies(&[0.0; 9]);
}

#[test]
fn a_sampler_may_be_killed_between_any_two_writes() {
    let mut rig = Rig::with_gpus(1);
    rig.configure("interval = \"1h\"\nreports.dir = \"reports\"\nreports.formats = [\"text\"]");
    rig.run_job(1, 10);
    let shim = Shim::install(&mut rig.node);
    let preload = std::mem::take(&mut rig.node.environment);
    // SQLite writes each page in two calls, and a transaction has several pages.
    let jobs = (2..).zip((1..).step_by(5)).find_map(|(job, change)| {
        let mut sampler =
            rig.gpuacct(&["sampler"]).envs(preload.clone()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the handover", || rig.sampler_pid().filter(|pid| pid.as_raw() as u32 == sampler.id()));
        shim.kill_at_change(change);
        rig.run_job(job, 10 * u64::from(job));
        let _ = kill(nix::unistd::Pid::from_raw(sampler.id() as i32), Signal::SIGTERM);
        sampler.wait().unwrap();
        (!shim.disarm()).then_some(job)
    });
    let jobs = jobs.unwrap() as usize + 1;
    assert!(jobs > 20, "only {jobs} places to be killed at");
    rig.run_job(jobs as u32, 10 * jobs as u64);
    rig.assert_energies(&vec![10.0; jobs]);
    assert_eq!(rig.files_in("reports").len(), jobs);
}

#[test]
fn a_worker_may_be_killed_between_any_two_writes() {
    let mut rig = Rig::with_gpus(1);
    let shim = Shim::install(&mut rig.node);
    let jobs = (1..).find(|job| {
        shim.kill_at_change((*job).into());
        let said = rig.start(*job, "0");
        let has_killed = shim.disarm();
        assert_eq!(said.contains("a worker died"), has_killed);
        rig.spend(0, 10 * u64::from(*job));
        shim.kill_at_change((*job).into());
        rig.end(*job);
        !(shim.disarm() | has_killed)
    });
    assert!(jobs > Some(2));
    rig.assert_energies(&vec![10.0; jobs.unwrap() as usize]);
}

#[test]
fn a_killed_supervisor_is_replaced() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    let first = rig.supervisor_pid().unwrap();
    kill(first, Signal::SIGKILL).unwrap();
    eventually("another supervisor", || rig.supervisor_pid().filter(|pid| *pid != first));
    eventually("the log", || rig.read("state/gpuacct.log").contains("supervisor had died").then_some(()));
    rig.kill_sampler();
    rig.spend(0, 70);
    rig.end(1);
    rig.assert_energies(&[70.0]);
}

#[test]
fn jobs_on_one_gpu_are_not_both_charged_for_what_a_kill_lost() {
    let rig = Rig::with_gpus(1);
    rig.start(1, "0");
    rig.start(2, "0");
    rig.spend(0, 100);
    rig.end(2);
    rig.kill_sampler();
    rig.spend(0, 130);
    rig.end(1);
    rig.assert_energies(&[80.0, 50.0]);
}

#[test]
fn a_job_that_ended_unseen_takes_nothing_of_what_came_after() {
    let rig = Rig::with_gpus(1);
    rig.configure("epilog_grace = \"200ms\"");
    let unit = rig.start_unit();
    rig.start(1, "0");
    let _task =
        rig.task(&format!("{}/step_batch/user/task_0", crate::node::job_cgroup(1)), &[], "exec sleep 600");
    rig.spend(0, 70);
    rig.report(1);
    drop(unit);
    std::fs::remove_dir_all(rig.path("cgroup")).unwrap();
    rig.spend(0, 9000);
    let _unit = rig.start_unit();
    rig.assert_energies(&[70.0]);
}
