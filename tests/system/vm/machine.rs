//! A freshly booted node of `tests/system/slurm-vm`, with four stand-in GPUs.
//!
//! The GPUs are those of a node of the [lab](crate::lab).

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{MutexGuard, PoisonError};

use serde_json::Value;

use crate::lab::{self, TURN, source};
use crate::package::{packages, workshop};
use crate::support::{Run, items, standin};

/// Emulation is many times slower than a real node, and the host may be busy too.
const SETTINGS: &str = "interval = '1s'\nhook_deadline = '60s'\n";

/// Shell functions that every script in the guest can use.
const FUNCTIONS: &str = r#"
await() { until "$@" >/dev/null 2>&1; do sleep 1; done; }
has_left_queue() { ! squeue --noheader --format %i | grep -qx "$1"; }
is_idle() { [[ $(sinfo --noheader --format %t) == idle ]]; }
"#;

pub struct Vm {
    dir: PathBuf,
    _turn: MutexGuard<'static, ()>,
}

impl Vm {
    /// A node without gpuacct. The disk is built once, and kept beside cargo's files.
    pub fn boot() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let suite = std::env::var("GPUACCT_VM_SUITE").unwrap_or("trixie".to_owned());
        let vm = Self { dir: workshop(&format!("vm-{suite}")), _turn: turn };
        vm.slurm_vm("down").out();
        if !vm.dir.join("built").exists() {
            let _ = fs::remove_dir_all(&vm.dir);
            vm.slurm_vm("build").arg(suite).out();
        }
        fs::remove_dir_all(vm.shared("")).unwrap();
        vm.slurm_vm("up").out();
        standin::install("nvml", None, &vm.shared("gpu/libnvidia-ml.so.1"));
        fs::write(vm.shared("gpu/nvml.script"), lab::gpu_script("n1")).unwrap();
        let programs =
            ["take-gpu", "gpu-task"].map(|name| vm.share(&source("tests/system/programs").join(name)));
        vm.root(&format!(
            "install {} /usr/local/bin
             cp -r /shared/gpu /var/lib; cd /var/lib/gpu
             install -D -m 666 /dev/null nvml.d/jobs; install -m 666 /dev/null nvidiactl
             echo $PWD >/etc/ld.so.conf.d/gpu.conf; ldconfig",
            programs.join(" ")
        ));
        vm
    }

    /// A node with this build's package and Slurm's hooks, where no unit is enabled.
    pub fn with_gpuacct(settings: &str) -> Self {
        let deb = Path::new(&packages(1).deb);
        let vm = Self::boot();
        vm.install(deb);
        vm.configure(settings);
        vm.configure_slurm(include_str!("../../../slurm/slurm.conf"));
        vm
    }

    fn slurm_vm(&self, action: &str) -> Command {
        let mut command = Command::new(source("tests/system/slurm-vm"));
        command.arg(action).arg(&self.dir).stdin(Stdio::null()).env("SLURM_VM_TIMEOUT", "300");
        command
    }

    /// The host's path of a file in the guest's /shared.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.dir.join("shared").join(name)
    }

    /// Copies a file to the guest, and returns its path there.
    pub fn share(&self, file: &Path) -> String {
        let name = file.file_name().unwrap().to_str().unwrap();
        fs::copy(file, self.shared(name)).unwrap();
        format!("/shared/{name}")
    }

    pub fn install(&self, deb: &Path) {
        self.root(&format!("dpkg --install {}", self.share(deb)));
    }

    /// Replaces /etc/gpuacct.toml. Takes dotted keys.
    pub fn configure(&self, settings: &str) {
        fs::write(self.shared("gpuacct.toml"), format!("{SETTINGS}{settings}\n")).unwrap();
        self.root("cp /shared/gpuacct.toml /etc");
    }

    /// Sets these lines in slurm.conf, in place of any with the same key, and restarts Slurm.
    /// A line without a value only removes its key.
    pub fn configure_slurm(&self, lines: &str) {
        let mut script = String::new();
        for (key, value) in
            lines.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='))
        {
            script += &format!("sed -i '/^{key}=/d' /etc/slurm/slurm.conf\n");
            if !value.is_empty() {
                script += &format!("echo '{key}={value}' >>/etc/slurm/slurm.conf\n");
            }
        }
        self.root(&format!("{script}systemctl restart slurmctld slurmd; await is_idle"));
    }

    /// A shell script of a user's, in their home. It fails with its first failing command.
    pub fn shell(&self, user: &str, script: &str) -> Command {
        let mut command = self.slurm_vm("run");
        command.args(["--user", user, "bash", "-eu", "-c", &format!("{FUNCTIONS}{script}")]);
        command
    }

    #[track_caller]
    pub fn root(&self, script: &str) -> String {
        self.shell("root", script).out()
    }

    #[track_caller]
    pub fn alice(&self, script: &str) -> String {
        self.shell("alice", script).out()
    }

    pub fn reboot(&self) {
        self.slurm_vm("reboot").out();
    }

    /// Submits a script of alice's, which fails with its first failing command.
    #[track_caller]
    pub fn submit(&self, options: &str, script: &str) -> u32 {
        let submit = format!("sbatch --parsable {options} <<'JOB'\n#!/bin/bash -e\n{script}\nJOB");
        self.alice(&submit).trim().parse().unwrap()
    }

    /// Starts a job whose one rank spends 1 kJ on a GPU, and then waits for [`Self::finish`].
    #[track_caller]
    pub fn start_gpu_job(&self) -> u32 {
        let task = "take-gpu $$; touch ready-$SLURM_JOB_ID; until [ -e go-$SLURM_JOB_ID ]; do sleep 1; done";
        let job = self.submit("--gres=gpu:1 --no-requeue", &format!("srun sh -ec '{task}'"));
        self.alice(&format!("await test -e ready-{job}"));
        job
    }

    /// Lets the job end, and returns its report.
    #[track_caller]
    pub fn finish(&self, job: u32) -> Value {
        self.alice(&format!("touch go-{job}"));
        self.report_at_end(job)
    }

    /// The job's report as alice reads it, once its epilog has returned and left the node in service.
    #[track_caller]
    pub fn report_at_end(&self, job: u32) -> Value {
        let state = self.root(&format!("await has_left_queue {job}; sinfo --noheader --format '%T %E'"));
        assert_eq!(state, "idle none\n");
        self.report(job)
    }

    #[track_caller]
    pub fn report(&self, job: impl std::fmt::Display) -> Value {
        let attempts = self.shell("alice", &format!("gpuacct report {job} --format json")).json();
        let [attempt] = items(&attempts) else { panic!("not one attempt: {attempts:#}") };
        attempt.clone()
    }

    /// The cgroup of each gpuacct process, without the leading `/system.slice/`.
    pub fn cgroups_of_gpuacct(&self) -> Vec<String> {
        let listed = self.root("ps --no-headers -ww -o cgroup -C gpuacct,gpuacct-sampler || true");
        listed.lines().map(|line| line.trim_start_matches("0::/system.slice/").to_owned()).collect()
    }

    /// Slurm's release, such as (24, 11).
    pub fn slurm_release(&self) -> (u32, u32) {
        let version = self.root("sinfo --version");
        let mut numbers = version.rsplit(' ').next().unwrap().split('.').map(|part| part.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "journalctl -n 30 -t gpuacct -t systemd; systemd-cgls -l /system.slice
                        tail -n 20 /var/log/slurm/slurmd.log /home/alice/slurm-*.out";
            let _ = self.shell("root", logs).status();
        }
        let _ = self.slurm_vm("down").status();
    }
}
