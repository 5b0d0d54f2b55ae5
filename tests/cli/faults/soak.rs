//! Short jobs one after another, with SIGKILL at random moments for all that records them.
//!
//! `GPUACCT_SOAK_JOBS` and `GPUACCT_SOAK_SEED` choose another length and other kills.

use std::collections::BTreeMap;
use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::rig::Rig;
use crate::support::{assert_near, eventually};

/// The GPU of each place for a job. The last two places share theirs.
const PLACES: [u32; 4] = [0, 1, 2, 2];
const SHARED_GPU: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Sampler,
    Supervisor,
    Worker,
    Hook,
}

struct Soak {
    rig: Rig,
    random: TestRng,
    /// What each GPU has used since the start.
    joules: [u64; 3],
    kills: BTreeMap<Victim, usize>,
}

fn setting(name: &str, default: u32) -> u32 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn is_alive(pid: Pid) -> bool {
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty())
}

/// `None` if the hook is over before its worker has been seen.
fn worker_of(hook: Pid) -> Option<Pid> {
    while is_alive(hook) {
        let children = procfs::process::all_processes().ok()?.flatten();
        let mut children =
            children.filter(|process| process.pid > hook.as_raw()).filter_map(|process| process.stat().ok());
        if let Some(worker) = children.find(|process| process.ppid == hook.as_raw()) {
            return Some(Pid::from_raw(worker.pid));
        }
        sleep(Duration::from_millis(1));
    }
    None
}

impl Soak {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.next_u32() % limit
    }

    fn spend(&mut self, gpu: u32) -> u64 {
        let joules = u64::from(1 + self.below(5000));
        self.joules[gpu as usize] += joules;
        self.rig.write(
            &format!("lib/nvml.d/{gpu}"),
            format!("gpu{gpu} energy {}\n", 1_000_000_000 + 1000 * self.joules[gpu as usize]),
        );
        joules
    }

    /// Runs a hook. One time in five, something is killed while it does.
    fn hook(&mut self, which: &str, job: u32, gpu: u32, has_open_runs: bool) {
        let victims = [Victim::Sampler, Victim::Sampler, Victim::Supervisor, Victim::Worker, Victim::Hook];
        let victim = victims.get(self.below(25) as usize).copied();
        // Most of a hook's work is over within milliseconds.
        let longest_us = 500 << self.below(7);
        let delay = Duration::from_micros(self.below(longest_us).into());
        let (rig, mut hook) = (&self.rig, self.rig.hook(which, job, &gpu.to_string()));
        let mut killed = None;
        let mut strike = |find: &dyn Fn() -> Option<Pid>| {
            sleep(delay);
            killed = find().filter(|pid| is_alive(*pid) && kill(*pid, Signal::SIGKILL).is_ok());
        };
        if victim == Some(Victim::Hook) {
            // Slurm starts nothing on a node whose hook has failed, so the worker has time to finish.
            let mut hook = hook.stderr(Stdio::null()).spawn().unwrap();
            let pid = Pid::from_raw(hook.id() as i32);
            let worker = worker_of(pid);
            strike(&|| worker.and(Some(pid)));
            hook.wait().unwrap();
            eventually("the worker finish", || (!worker.is_some_and(is_alive)).then_some(()));
        } else {
            rig.call_all([hook], |hooks| match victim {
                Some(Victim::Sampler) => strike(&|| rig.sampler_pid()),
                Some(Victim::Supervisor) => strike(&|| rig.supervisor_pid()),
                Some(_) => strike(&|| worker_of(Pid::from_raw(hooks[0] as i32))),
                None => {}
            });
        }
        if let (Some(victim), Some(pid)) = (victim, killed) {
            *self.kills.entry(victim).or_default() += 1;
            let is_back = || {
                rig.sampler_pid().zip(rig.supervisor_pid()).is_some_and(|pids| pids.0 != pid && pids.1 != pid)
            };
            eventually("a supervised sampler, with no other hook", || {
                (!has_open_runs || is_back()).then_some(())
            });
        }
    }
}

#[test]
fn every_job_has_one_record_and_energy_adds_up() {
    let (jobs, seed) = (setting("GPUACCT_SOAK_JOBS", 150), setting("GPUACCT_SOAK_SEED", 1));
    let mut rig = Rig::with_gpus(3);
    rig.node.install_program();
    rig.configure("prometheus.textfile_dir = \"prom\"\nprometheus.keep_finished = \"0s\"");
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(8));
    let mut soak = Soak { rig, random, joules: [0; 3], kills: BTreeMap::new() };
    let (mut running, mut started) = ([None; PLACES.len()], 0);
    let (mut owed, mut shared_joules) = (BTreeMap::new(), 0);
    while started < jobs || running.iter().any(Option::is_some) {
        let place = soak.below(PLACES.len() as u32) as usize;
        let gpu = PLACES[place];
        // What a GPU uses between jobs is nobody's.
        let joules = soak.spend(gpu);
        match running[place] {
            _ if gpu == SHARED_GPU => shared_joules += running[2].or(running[3]).map_or(0, |_| joules),
            Some(job) => drop(owed.insert(job, joules as f64)),
            None => {}
        }
        if let Some(job) = running[place].take() {
            soak.hook("epilog", job, gpu, running.iter().any(Option::is_some));
        } else if started < jobs {
            started += 1;
            running[place] = Some(started);
            soak.hook("prolog", started, gpu, true);
        }
    }
    // A kill after the last job, of a sampler with no supervisor, may have left a delivery to the next.
    let _unit = soak.rig.start_unit();
    let energies = soak.rig.energies();
    assert_eq!(Vec::from_iter(energies.keys().copied()), Vec::from_iter(1..=jobs));
    for (job, joules) in &owed {
        assert_eq!(energies[job], Some(*joules), "job {job}");
    }
    let shared =
        energies.iter().filter(|(job, _)| !owed.contains_key(job)).map(|(_, joules)| joules.unwrap());
    assert_near(shared.sum(), shared_joules as f64, 0.5);
    assert!(!soak.rig.read("prom/gpuacct.prom").contains("job_id"));
    let integrity =
        soak.rig.database("state/store.db").query_row("PRAGMA integrity_check", [], |row| row.get(0));
    assert_eq!(integrity, Ok("ok".to_owned()));
    let total = owed.values().sum::<f64>() + shared_joules as f64;
    println!("{jobs} jobs, {total} J; killed: {:?}", soak.kills);
    assert!(soak.kills.values().sum::<usize>() as u32 > jobs / 10, "{:?}", soak.kills);
}
