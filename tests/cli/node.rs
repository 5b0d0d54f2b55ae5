//! A compute node in a scratch directory: its own configuration, stand-in GPUs, cgroup tree,
//! sysfs and syslog. Nothing here needs root or touches the real node.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getuid};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::amd::KFD;
use crate::support::{GIB, GPUACCT, Run, SAMPLER, eventually, items, standin, text};

const BASE_CONFIG: &str = r#"
state_dir = "state"
runtime_dir = "run"
interval = "100ms"
hook_deadline = "20s"
gpu.nvml_library = "lib/libnvidia-ml.so.1"
gpu.kernel_log = "kmsg"
host.cgroup_root = "cgroup"
host.sys_root = "sys"
"#;

pub struct Node {
    dir: TempDir,
    syslog: UnixDatagram,
    pub name: &'static str,
    pub program: PathBuf,
    /// Added to that of every command.
    pub environment: Vec<(&'static str, PathBuf)>,
}

impl Node {
    /// `GPU-0`, `GPU-1`, ...: idle at 50 W, with 40 GiB, and an energy counter that stands at 1 MJ.
    pub fn with_gpus(count: u32) -> Self {
        let dir = tempfile::Builder::new().prefix("gpuacct-").tempdir().unwrap();
        let syslog = UnixDatagram::bind(dir.path().join("syslog")).unwrap();
        syslog.set_nonblocking(true).unwrap();
        let node = Self { dir, syslog, name: "n1", program: GPUACCT.into(), environment: Vec::new() };
        standin::install("nvml", None, &node.path("lib/libnvidia-ml.so.1"));
        node.write("gpuacct.toml", BASE_CONFIG);
        node.write("kmsg", "");
        node.script("system driver 570.86.15");
        for index in 0..count {
            let settings = [
                format!("uuid GPU-{index}"),
                format!("minor {index}"),
                format!("memory_total {}", 40 * GIB),
                "name NVIDIA A100\nutil 0\npower 50000\npower_limit 400000\nenergy 1000000000".to_owned(),
            ];
            node.gpu(index, &settings.join("\n"));
        }
        node
    }

    /// Gives the node its own copy of the executables. Doing it again is an upgrade.
    pub fn install_program(&mut self) {
        self.program = self.path("gpuacct");
        for (name, built) in [("gpuacct-sampler", SAMPLER), ("gpuacct", GPUACCT)] {
            // A file that this process had open for writing might be busy in another test's fork.
            Command::new("cp").arg(built).arg(self.path(".program")).out();
            fs::rename(self.path(".program"), self.path(name)).unwrap();
        }
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// Replaces a file in one step, making its directory.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(self.path(".draft"), contents).unwrap();
        fs::rename(self.path(".draft"), path).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    /// Adds to the configuration, or overrides it. Takes dotted keys, such as `advice.link = ""`.
    pub fn configure(&self, settings: &str) {
        let key = |line: &str| line.split('=').next().unwrap_or_default().trim().to_owned();
        let old = self.read("gpuacct.toml");
        let kept = old.lines().filter(|line| settings.lines().all(|new| key(new) != key(line)));
        self.write(
            "gpuacct.toml",
            kept.chain(settings.lines()).map(|line| format!("{line}\n")).collect::<String>(),
        );
    }

    /// Appends lines to the NVML stand-in's script.
    pub fn script(&self, lines: &str) {
        let mut script =
            OpenOptions::new().create(true).append(true).open(self.path("lib/nvml.script")).unwrap();
        script.write_all(format!("{lines}\n").as_bytes()).unwrap();
    }

    /// The same, for lines that are all about one GPU.
    pub fn gpu(&self, index: impl std::fmt::Display, lines: &str) {
        self.script(
            &lines.lines().map(|line| format!("gpu{index} {}", line.trim())).collect::<Vec<_>>().join("\n"),
        );
    }

    /// Sets a GPU's energy counter to this many joules above its first value.
    pub fn spend(&self, index: u32, joules: u64) {
        self.gpu(index, &format!("energy {}", 1_000_000_000 + 1000 * joules));
    }

    /// The executable, with an environment as bare as a hook's.
    pub fn gpuacct(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(args).current_dir(self.dir.path()).stdin(Stdio::null()).env_clear();
        command.env("GPUACCT_CONFIG", self.path("gpuacct.toml")).env("GPUACCT_SYSLOG", self.path("syslog"));
        command.env("SLURM_CONF", self.path("etc/slurm.conf")).env("SLURMD_NODENAME", self.name);
        command.env("XDG_DATA_HOME", self.path("home")).env("TZ", "UTC").envs(self.environment.clone());
        command
    }

    /// A hook for a job of the caller's, who goes by the name of alice.
    pub fn hook(&self, which: &str, job: u32, gpus: &str) -> Command {
        let mut command = self.gpuacct(&[which]);
        command
            .env("SLURM_JOB_ID", job.to_string())
            .env("SLURM_JOB_GPUS", gpus)
            .env("SLURM_CLUSTER_NAME", "lab");
        command.env("SLURM_JOB_UID", getuid().to_string()).env("SLURM_JOB_USER", "alice");
        command
    }

    #[track_caller]
    pub fn prolog(&self, job: u32, gpus: &str) {
        self.hook("prolog", job, gpus).out();
    }

    /// Ends the job, and returns its newest attempt.
    #[track_caller]
    pub fn epilog(&self, job: u32) -> Value {
        self.hook("epilog", job, "").out();
        self.report(job)
    }

    #[track_caller]
    pub fn attempts(&self, job: u32) -> Vec<Value> {
        items(&self.gpuacct(&["report", &job.to_string(), "--format", "json"]).json()).to_vec()
    }

    /// The job's newest attempt. For a running job this has the sampler take a reading first.
    #[track_caller]
    pub fn report(&self, job: u32) -> Value {
        self.attempts(job).pop().unwrap()
    }

    #[track_caller]
    pub fn text_report(&self, job: u32) -> String {
        self.gpuacct(&["report", &job.to_string()]).out()
    }

    /// Lets a running job go on for this long at least, and has it read at both ends.
    pub fn run_for(&self, job: u32, seconds: f64) {
        self.report(job);
        std::thread::sleep(std::time::Duration::from_secs_f64(seconds));
        self.report(job);
    }

    /// Starts a shell script in a cgroup, named by its path below the node's cgroup root.
    /// Only the script's own process is listed there, as is any that [`Self::enlist`] adds.
    pub fn task(&self, cgroup: &str, environment: &[(&str, &str)], script: &str) -> Task {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", script])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(environment.iter().copied());
        let task = Task(command.current_dir(self.dir.path()).process_group(0).spawn().unwrap());
        self.enlist(cgroup, task.pid());
        task
    }

    pub fn enlist(&self, cgroup: &str, pid: u32) {
        let file = format!("cgroup/{cgroup}/cgroup.procs");
        self.write(&file, format!("{}{pid}\n", self.read(&file)));
    }

    /// A sleeping task of srun's step 0, under cgroup v2.
    pub fn rank(&self, job: u32, rank: u32) -> Task {
        let cgroup = format!("{}/step_0/user/task_{rank}", job_cgroup(job));
        self.task(&cgroup, &[("SLURM_PROCID", &rank.to_string())], "exec sleep 600")
    }

    /// Starts a sampler that gets the events of AMD's cards from the files in `kfd`.
    pub fn start_sampler_with_kfd(&self) {
        fs::create_dir(self.path("kfd")).unwrap();
        let mut sampler = self.gpuacct(&["sampler"]);
        sampler.env("LD_PRELOAD", &*KFD).env("KFD_EVENTS", self.path("kfd"));
        self.start_sampler(sampler);
    }

    /// Runs a `gpuacct sampler` until the node is dropped.
    pub fn start_sampler(&self, mut sampler: Command) {
        std::thread::spawn(move || sampler.stderr(Stdio::null()).status());
        eventually("the sampler listen", || self.path("run/sampler.sock").exists().then_some(()));
    }

    pub fn sampler_pid(&self) -> Option<Pid> {
        let pid = self.read("run/sampler.pid").trim().parse().ok()?;
        let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        text(&command).contains("sampler").then_some(Pid::from_raw(pid))
    }

    pub fn supervisor_pid(&self) -> Option<Pid> {
        let parent = procfs::process::Process::new(self.sampler_pid()?.as_raw()).ok()?.stat().ok()?.ppid;
        let command = fs::read(format!("/proc/{parent}/cmdline")).ok()?;
        text(&command).contains("--supervise").then_some(Pid::from_raw(parent))
    }

    pub fn wait_for_sampler_to_exit(&self) {
        eventually("the sampler exit", || self.sampler_pid().is_none().then_some(()));
    }

    /// Whether the sampler has the stand-in's control device open.
    pub fn holds_driver(&self) -> bool {
        let descriptors = self.sampler_pid().and_then(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
        let mut targets =
            descriptors.into_iter().flatten().flatten().filter_map(|entry| fs::read_link(entry.path()).ok());
        targets.any(|target| target.ends_with("nvidiactl"))
    }

    /// What has reached syslog since the last call.
    pub fn syslog(&self) -> String {
        let mut buffer = [0; 8192];
        std::iter::from_fn(|| self.syslog.recv(&mut buffer).ok().map(|length| text(&buffer[..length]) + "\n"))
            .collect()
    }
}

/// Where a job's cgroup is under v2.
pub fn job_cgroup(job: u32) -> String {
    format!("system.slice/slurmstepd.scope/job_{job}")
}

impl Drop for Node {
    fn drop(&mut self) {
        // Without its lock file the supervisor starts no other sampler.
        let sampler = self.sampler_pid();
        let _ = fs::remove_dir_all(self.path("run"));
        if let Some(pid) = sampler {
            let _ = kill(pid, Signal::SIGKILL);
        }
        if std::thread::panicking() {
            eprintln!("gpuacct.log:\n{}", self.read("state/gpuacct.log"));
        }
    }
}

/// A job's process. It ends with its children when dropped.
pub struct Task(Child);

impl Task {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.pid() as i32), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}
