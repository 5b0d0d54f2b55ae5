//! What instrumented programs tell of themselves, from the library to the report.

mod files;
mod regions;
mod statistics;
mod trace;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::OnceLock;

use serde_json::Value;

use crate::node::{Node, job_cgroup};
use crate::support::{instrument, items};

pub const JOB: u32 = 7;

fn actor_program() -> &'static PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let program = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("actor");
        let draft = program.with_extension(std::process::id().to_string());
        instrument::compile("cc", "tests/cli/inside/actor.c", &draft);
        std::fs::rename(draft, &program).unwrap();
        program
    })
}

/// A rank of step 0 of [`JOB`], running `actor.c`. Dropping it kills it.
pub struct Actor {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Actor {
    pub fn start(node: &Node, rank: u32, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(actor_program());
        command.env_clear().current_dir(node.path("")).env("GPUACCT_RUNTIME_DIR", node.path("run"));
        command
            .env("SLURM_JOB_ID", JOB.to_string())
            .env("SLURM_STEP_ID", "0")
            .env("SLURM_PROCID", rank.to_string());
        let mut child = command
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        node.enlist(&format!("{}/step_0/user/task_{rank}", job_cgroup(JOB)), child.id());
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns once it has done each of the lines.
    pub fn tell(&mut self, lines: &str) -> &mut Self {
        for line in lines.lines() {
            writeln!(self.child.stdin.as_ref().unwrap(), "{}", line.trim_start()).unwrap();
            let mut answer = String::new();
            self.answers.read_line(&mut answer).unwrap();
            assert_eq!(answer, "ok\n", "after {line}");
        }
        self
    }

    pub fn exit(&mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A node on which [`JOB`] has begun, with all of its GPUs.
fn node_with_job(gpus: u32, settings: &str) -> Node {
    let node = Node::with_gpus(gpus);
    node.configure(settings);
    node.prolog(JOB, &(0..gpus).map(|index| index.to_string()).collect::<Vec<_>>().join(","));
    node
}

/// A region of the first launch, reduced across its ranks.
#[track_caller]
fn region<'a>(job: &'a Value, name: &str) -> &'a Value {
    let found = items(&job["instrumented"][0]["regions"]).iter().find(|region| region["name"] == name);
    found.unwrap_or_else(|| panic!("no region {name} in {:#}", job["instrumented"]))
}

/// A text report's lines, with each run of blanks made one.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}
