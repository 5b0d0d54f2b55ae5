//! Trees of real processes with chosen names and environments, listed in a fake cgroup.

use std::cell::Cell;
use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::stat::Mode;
use serde_json::Value;

use crate::node::{Node, Task, job_cgroup};
use crate::support::{eventually, items};

/// One step of a job under cgroup v2.
pub struct Step<'a> {
    node: &'a Node,
    cgroup: String,
    scripts: Cell<u32>,
}

impl<'a> Step<'a> {
    pub fn new(node: &'a Node, job: u32, step: &str) -> Self {
        fs::create_dir_all(node.path("bin")).unwrap();
        if !node.path("never").exists() {
            nix::unistd::mkfifo(&node.path("never"), Mode::S_IRWXU).unwrap();
        }
        Self { node, cgroup: format!("{}/step_{step}/user", job_cgroup(job)), scripts: Cell::new(0) }
    }

    /// Returns the command for a shell whose process name is `name`, which joins the cgroup and runs `body`.
    /// `environment` holds arguments of env(1).
    pub fn process(&self, name: &str, environment: &str, body: &str) -> String {
        let program = format!("bin/{name}");
        if !self.node.path(&program).exists() {
            symlink("/bin/sh", self.node.path(&program)).unwrap();
        }
        // One list for all, so that no reading sees a child without its parent.
        let task = format!("cgroup/{}/task_0", self.cgroup);
        let script = format!("{task}/script-{}", self.scripts.replace(self.scripts.get() + 1));
        self.node.write(&script, format!("echo $$ >>{task}/cgroup.procs\n{body}\n"));
        format!("env {environment} {program} {script}")
    }

    /// A process that starts these commands side by side, and waits for them.
    pub fn parent(&self, name: &str, environment: &str, children: &[String]) -> String {
        self.process(name, environment, &format!("{} & wait", children.join(" & ")))
    }

    /// A process that keeps running, and that [`pid_of`] finds by `label`.
    pub fn leaf(&self, label: &str, environment: &str) -> String {
        self.process("app", environment, &stay(label))
    }

    pub fn start(&self, command: &str) -> Task {
        self.node.task(&self.cgroup, &[], &format!("exec {command}"))
    }
}

/// Shell lines that make the process known to [`pid_of`], and block for ever.
pub fn stay(label: &str) -> String {
    format!("echo $$ >{label}.pid; read -r _ <never")
}

/// Shell lines that wait until the node has a file of this name.
pub fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.05; done")
}

/// Shell lines that run until the process itself has used this much CPU time.
pub fn burn(centiseconds: u32) -> String {
    let fields = "_ ".repeat(13);
    format!(
        "while read -r {fields} user system _ </proc/$$/stat && [ $((user + system)) -lt {centiseconds} ]; do :; done"
    )
}

pub fn pid_of(node: &Node, label: &str) -> u32 {
    eventually(label, || node.read(&format!("{label}.pid")).strip_suffix('\n')?.parse().ok())
}

/// Gives the node a `/proc` of its own, in which a real process has these files replaced.
pub fn override_proc_files(node: &Node, pid: u32, files: &[(&str, &str)]) {
    let draft = node.path("draft-process");
    fs::create_dir(&draft).unwrap();
    for real in ["stat", "environ"] {
        symlink(format!("/proc/{pid}/{real}"), draft.join(real)).unwrap();
    }
    files.iter().for_each(|(name, contents)| fs::write(draft.join(name), contents).unwrap());
    fs::create_dir_all(node.path("proc")).unwrap();
    fs::rename(draft, node.path(&format!("proc/{pid}"))).unwrap();
}

pub const OWN_PROC: &str = "host.proc_root = \"proc\"";

/// Describes each rank as `LAUNCH RANK GPUS`.
pub fn ranks(job: &Value) -> Vec<String> {
    let describe = |rank: &Value| {
        let gpus: Vec<_> = items(&rank["gpus"]).iter().filter_map(Value::as_str).collect();
        format!("{} {} {}", rank["launch"].as_str().unwrap(), rank["rank"], gpus.join(",")).trim().to_owned()
    };
    items(&job["ranks"]).iter().map(describe).collect()
}

/// Waits until a running job's node shows this value, so that a reading has seen it.
#[track_caller]
pub fn await_figure(node: &Node, job: u32, metric: &str, statistic: &str, value: f64) {
    let what = format!("{value} as the {statistic} of {metric}");
    eventually(&what, || (node.report(job)["metrics"][metric][statistic] == value).then_some(()));
}
