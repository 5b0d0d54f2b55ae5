//! A node that delivers to a spool, with checks of what must hold under every fault.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rusqlite::Connection;
use serde_json::Value;

use crate::node::Node;
use crate::support::{Run, csv_rows, eventually, figure, text};

pub const ENERGY: &str = "gpu_energy_joules";
/// For a loaded machine to start and reap a hook.
const LEEWAY: Duration = Duration::from_secs(3);

pub struct Rig {
    pub node: Node,
    deadline: Duration,
}

impl Deref for Rig {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// A sampler as the systemd unit runs it. While it lives, hooks start no other.
pub struct Unit(Child, #[expect(dead_code, reason = "held for its lock")] File);

impl Unit {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Rig {
    pub fn with_gpus(count: u32) -> Self {
        let node = Node::with_gpus(count);
        fs::create_dir(node.path("spool")).unwrap();
        node.configure("cluster.deliver_to = \"spool\"");
        node.write("collector.toml", "state_dir = \"central\"\nruntime_dir = \"central\"\ncluster.deliver_to = \"spool\"\ncluster.rescan = \"2years\"\ncluster.slurm_bin_dir = \"lib\"");
        Self { node, deadline: Duration::from_secs(20) }
    }

    pub fn set_deadline(&mut self, seconds: u64) {
        self.deadline = Duration::from_secs(seconds);
        self.configure(&format!("hook_deadline = \"{seconds}s\""));
    }

    /// Runs hooks at the same time. Each must exit 0 by its deadline. Returns their standard error.
    #[track_caller]
    pub fn call_all(
        &self,
        hooks: impl IntoIterator<Item = Command>,
        meanwhile: impl FnOnce(&[u32]),
    ) -> String {
        let start = |mut hook: Command| (hook.stderr(Stdio::piped()).spawn().unwrap(), Instant::now());
        let hooks: Vec<_> = hooks.into_iter().map(start).collect();
        let pids: Vec<_> = hooks.iter().map(|(hook, _)| hook.id()).collect();
        let last_start = hooks.last().unwrap().1;
        meanwhile(&pids);
        let outputs: Vec<_> = hooks.into_iter().map(|(hook, _)| hook.wait_with_output().unwrap()).collect();
        let stderr: String = outputs.iter().map(|output| text(&output.stderr)).collect();
        assert!(outputs.iter().all(|output| output.status.success()), "{stderr}");
        assert!(last_start.elapsed() < self.deadline + LEEWAY, "{:?}\n{stderr}", last_start.elapsed());
        stderr
    }

    #[track_caller]
    pub fn start(&self, job: u32, gpus: &str) -> String {
        self.call_all([self.hook("prolog", job, gpus)], |_| {})
    }

    #[track_caller]
    pub fn end(&self, job: u32) -> String {
        self.call_all([self.hook("epilog", job, "")], |_| {})
    }

    /// Runs a job on GPU 0, whose counter stands at `joules` by its end.
    #[track_caller]
    pub fn run_job(&self, job: u32, joules: u64) -> String {
        let stderr = self.start(job, "0");
        self.spend(0, joules);
        stderr + &self.end(job)
    }

    pub fn start_unit(&self) -> Unit {
        fs::create_dir_all(self.path("run")).unwrap();
        let lock = File::create(self.path("run/supervisor.lock")).unwrap();
        let child = self.gpuacct(&["sampler"]).stderr(Stdio::null()).spawn().unwrap();
        eventually("the supervisor's lock", || lock.try_lock().ok());
        eventually("the sampler answer", || self.wake_sampler());
        Unit(child, lock)
    }

    /// Returns once the sampler has done what is due. Unlike a report, this has it save nothing early.
    pub fn wake_sampler(&self) -> Option<()> {
        let mut socket = UnixStream::connect(self.path("run/sampler.sock")).ok()?;
        socket.write_all(b"n").ok()?;
        socket.read_exact(&mut [0]).ok()
    }

    /// Kills the sampler that a hook started, which must come back by itself.
    pub fn kill_sampler(&self) {
        let first = eventually("a sampler", || self.sampler_pid());
        kill(first, Signal::SIGKILL).unwrap();
        eventually("another sampler", || self.sampler_pid().filter(|pid| *pid != first));
    }

    pub fn log(&self) -> String {
        self.read("state/gpuacct.log")
    }

    #[track_caller]
    pub fn wait_for_log(&self, part: &str) {
        eventually(part, || self.log().contains(part).then_some(()));
    }

    /// The warnings and faults of one of doctor's checks, a line of CSV each.
    pub fn doctor(&self, check: &str) -> String {
        let mut doctor =
            self.gpuacct(&["doctor", "-q", "--format", "csv", "--timeout", "80s", "--only", check]);
        text(&doctor.output().unwrap().stdout).split_once('\n').unwrap().1.to_owned()
    }

    pub fn database(&self, name: &str) -> Connection {
        let connection = Connection::open(self.path(name)).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        connection
    }

    /// The number of rows in a table.
    pub fn count(&self, database: &str, table: &str) -> u32 {
        self.database(database)
            .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
            .unwrap()
    }

    pub fn files_in(&self, dir: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(dir)).into_iter().flatten();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| !name.starts_with('.')).collect()
    }

    /// Waits until nothing is on its way. Returns each job's energy, once it has checked that the node
    /// and the cluster agree on it, and that each job has one record, which is finished.
    #[track_caller]
    pub fn energies(&self) -> BTreeMap<u32, Option<f64>> {
        let count = |name, sql| self.database(name).query_row(sql, [], |row| row.get::<_, i64>(0)).ok();
        let under_way = "SELECT (SELECT count(*) FROM outbox) + (SELECT count(*) FROM outbound)
            + (SELECT count(*) FROM runs WHERE end_ms IS NULL)";
        eventually("every record delivered", || {
            let is_taken = self.files_in("run/inbox").is_empty() && self.files_in("run/unsaved").is_empty();
            (is_taken
                && self.path("state/store.db").exists()
                && count("state/store.db", under_way) == Some(0))
            .then_some(())
        });
        self.gpuacct(&["collect", "--config", "collector.toml"]).out();
        let [node, cluster] =
            [("gpuacct.toml", "state"), ("collector.toml", "central")].map(|(config, dir)| {
                let list = [
                    "list",
                    "--config",
                    config,
                    "-a",
                    "-S",
                    "2001-01-01",
                    "-E",
                    "2099-01-01",
                    "--format",
                    "csv",
                ];
                let rows = csv_rows(&self.gpuacct(&list).out());
                let archive = self.database(&format!("{dir}/archive.db"));
                let counts =
                    archive.query_row("SELECT count(*), sum(status = 'running') FROM records", [], |row| {
                        Ok((row.get::<_, i64>(0)?, row.get::<_, Option<i64>>(1)?.unwrap_or(0)))
                    });
                let energies: BTreeMap<_, _> = rows
                    .iter()
                    .map(|row| (row["job_id"].parse().unwrap(), row[ENERGY].parse().ok()))
                    .collect();
                assert_eq!(
                    counts.unwrap(),
                    (energies.len() as i64, 0),
                    "all records and running ones in {dir}"
                );
                energies
            });
        assert_eq!(node, cluster);
        node
    }

    /// The same, for jobs 1, 2, ... with these energies.
    #[track_caller]
    pub fn assert_energies(&self, joules: &[f64]) {
        assert_eq!(self.energies(), (1..).zip(joules.iter().copied().map(Some)).collect());
    }
}

/// The seconds of a job in which a GPU of it was not being read.
#[track_caller]
pub fn unseen(job: &Value, gpu: usize) -> f64 {
    job["elapsed_seconds"].as_f64().unwrap()
        * (1.0 - figure(&job["gpus"][gpu], "gpu_power_watts", "coverage"))
}

pub fn notes(job: &Value) -> String {
    job["nodes"][0]["notes"].to_string()
}
