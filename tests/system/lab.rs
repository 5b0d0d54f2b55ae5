//! A two-node Slurm cluster with gpuacct installed as the README says, and stand-in GPUs.
//!
//! Each node has four GPUs, `GPU-n1-0` and so on by NVML index. Their minors are [`MINORS`], so a
//! job that gets a node's first two GRES holds the GPUs numbered 2 and 3. The programs of
//! `tests/system/programs` are on every user's PATH.

use std::fs::{self, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{GIB, GPUACCT, Run, eventually, items, standin};

pub const NODES: [&str; 2] = ["n1", "n2"];
/// By NVML index.
pub const MINORS: [u32; 4] = [2, 3, 0, 1];

const BASE_CONFIG: &str = r#"
interval = "1s"
hook_deadline = "20s"
gpu.nvml_library = "/var/lib/gpu/libnvidia-ml.so.1"
gpu.kernel_log = "/dev/null"
"#;

/// The lab's only network is its loopback device, and its CPUs are make-believe.
const JOB_ENVIRONMENT: [(&str, &str); 4] = [
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("GLOO_SOCKET_IFNAME", "lo"),
];

/// One cluster at a time: some tests measure CPU time.
pub static TURN: Mutex<()> = Mutex::new(());

#[derive(Default)]
pub struct Setup<'a> {
    /// Lines with dotted keys for gpuacct.toml, as for [`Lab::configure`].
    pub config: &'a str,
    /// Lines for slurm.conf, besides the shipped ones.
    pub slurm_conf: &'a str,
    pub gres_conf: Option<&'a str>,
    /// As `slurm-lab`'s SLURM_LAB_SYS. The nodes then have no NVIDIA driver.
    pub sysfs: Option<&'a Path>,
    pub configless: bool,
    /// Leaves slurm.conf as at a site whose admins have never heard of gpuacct.
    pub has_no_hooks: bool,
}

pub struct Lab {
    scratch: TempDir,
    _turn: MutexGuard<'static, ()>,
}

pub fn source(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// The stand-in's script for a node's four idle GPUs.
pub fn gpu_script(node: &str) -> String {
    let mut script = "system driver 570.86.15\n".to_owned();
    for (index, minor) in MINORS.into_iter().enumerate() {
        let settings = format!(
            "uuid GPU-{node}-{index}\nminor {minor}\nmemory_total {}\nname NVIDIA A100\nutil 0\npower 50000\n\
             power_limit 400000\nenergy 1000000000\nbusy_with_processes 90 300000",
            40 * GIB
        );
        script.extend(settings.lines().map(|line| format!("gpu{index} {line}\n")));
    }
    script
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn install(from: &Path, to: &Path) {
    Command::new("install").args(["-D", "-m", "755"]).args([from, to]).out();
}

impl Lab {
    /// `config` is as for [`Self::configure`].
    pub fn start(config: &str) -> Self {
        Self::with(&Setup { config, ..Setup::default() })
    }

    pub fn with(setup: &Setup) -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        let parent = std::env::var_os("GPUACCT_LABS").unwrap_or("/tmp".into());
        let scratch = tempfile::Builder::new().prefix("gpuacct-lab-").tempdir_in(parent).unwrap();
        set_mode(scratch.path(), 0o755);
        let lab = Self { scratch, _turn: turn };
        lab.bring_up(setup);
        install(Path::new(GPUACCT), &lab.path("bin/gpuacct"));
        install(Path::new(crate::support::SAMPLER), &lab.path("bin/gpuacct-sampler"));
        for program in ["take-gpu", "gpu-task", "amd-task", "train.py"] {
            install(&source("tests/system/programs").join(program), &lab.path("bin").join(program));
        }
        lab.configure(BASE_CONFIG);
        lab.configure(setup.config);
        if setup.sysfs.is_none() {
            NODES.iter().for_each(|node| lab.fit_gpus(node));
        }
        lab
    }

    fn bring_up(&self, setup: &Setup) {
        let [etc, fragment, gres] =
            ["etc", "slurm.conf", "gres.conf"].map(|name| self.scratch.path().join(name));
        for hook in ["prolog", "epilog"] {
            install(&source("slurm").join(hook), &etc.join("slurm/gpuacct").join(hook));
        }
        symlink(self.path("gpuacct.toml"), etc.join("gpuacct.toml")).unwrap();
        let shipped = if setup.has_no_hooks {
            String::new()
        } else {
            fs::read_to_string(source("slurm/slurm.conf")).unwrap()
        };
        fs::write(&fragment, format!("{shipped}{}\n", setup.slurm_conf)).unwrap();

        let mut up = self.slurm_lab("up");
        up.arg(fragment).env("SLURM_LAB_ETC", etc);
        up.env("SLURM_LAB_CONFIGLESS", u8::from(setup.configless).to_string());
        up.envs(setup.sysfs.map(|dir| ("SLURM_LAB_SYS", dir)));
        if let Some(lines) = setup.gres_conf {
            fs::write(&gres, lines).unwrap();
            up.env("SLURM_LAB_GRES", gres);
        }
        up.out();
    }

    fn fit_gpus(&self, node: &str) {
        let dir = self.path(node).join("var/lib/gpu");
        standin::install("nvml", None, &dir.join("libnvidia-ml.so.1"));
        fs::create_dir(dir.join("nvml.d")).unwrap();
        for shared in ["nvml.d/jobs", "nvidiactl"] {
            fs::write(dir.join(shared), "").unwrap();
            set_mode(&dir.join(shared), 0o666);
        }
        self.script(node, &gpu_script(node));
    }

    fn slurm_lab(&self, action: &str) -> Command {
        let mut command = Command::new(source("tests/system/slurm-lab"));
        command.arg(action).arg(self.path("")).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command
    }

    /// A path in the lab's directory, which is the same inside and outside. `home/alice` is that
    /// user's home, `bin` is /usr/local/bin, and `n1/var/lib` is that node's /var/lib.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.scratch.path().join("lab").join(relative)
    }

    /// Empty if there is no such file.
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn write(&self, relative: &str, contents: &str) {
        fs::write(self.path(relative), contents).unwrap();
    }

    /// Adds to every host's /etc/gpuacct.toml, or overrides it. Takes dotted keys.
    pub fn configure(&self, settings: &str) {
        let key = |line: &str| line.split('=').next().unwrap_or_default().trim().to_owned();
        let old = self.read("gpuacct.toml");
        let kept = old.lines().filter(|line| settings.lines().all(|new| key(new) != key(line)));
        let lines: String = kept.chain(settings.lines()).map(|line| format!("{line}\n")).collect();
        self.write("gpuacct.toml", &lines);
    }

    /// Appends lines to the script of a node's NVML stand-in.
    pub fn script(&self, node: &str, lines: &str) {
        let path = self.path(node).join("var/lib/gpu/nvml.script");
        let mut script = OpenOptions::new().create(true).append(true).open(path).unwrap();
        script.write_all(format!("{lines}\n").as_bytes()).unwrap();
    }

    /// The same, for lines that are all about one GPU.
    pub fn gpu(&self, node: &str, index: impl std::fmt::Display, lines: &str) {
        let lines: Vec<_> = lines.lines().map(|line| format!("gpu{index} {}", line.trim())).collect();
        self.script(node, &lines.join("\n"));
    }

    /// Builds `allreduce.c` as `allreduce.openmpi` or `allreduce.mpich`.
    pub fn build_allreduce(&self, mpi: &str) {
        let mut compiler = Command::new(format!("mpicc.{mpi}"));
        compiler.args(["-Wall", "-Werror", "-o"]).arg(self.path(&format!("bin/allreduce.{mpi}")));
        compiler.arg(source("tests/system/programs/allreduce.c")).out();
    }

    /// A command on `ctl`, `n1` or `n2`, as `root`, `alice` or `bob`.
    pub fn command(&self, host: &str, user: &str, words: &[&str]) -> Command {
        let mut command = self.slurm_lab("run");
        if host != "ctl" {
            command.args(["--node", host]);
        }
        command.args(["--user", user]).args(words).envs(JOB_ENVIRONMENT);
        command
    }

    /// The output of a command of root's on the controller.
    #[track_caller]
    pub fn admin(&self, words: &[&str]) -> String {
        self.command("ctl", "root", words).out()
    }

    /// Submits a shell script, which fails with its first failing command.
    #[track_caller]
    pub fn submit(&self, user: &str, options: &[&str], script: &str) -> u32 {
        let mut sbatch = self.command("ctl", user, &["sbatch", "--parsable"]);
        sbatch.args(options).args(["--wrap", &format!("set -e\n{script}")]).out().trim().parse().unwrap()
    }

    /// Waits until the job, or the whole array, has left the queue. Its epilogs have then returned.
    #[track_caller]
    pub fn wait(&self, job: u32) {
        slowly("the job end", || {
            let queued = self.admin(&["squeue", "--noheader", "--format", "%F"]);
            queued.lines().all(|id| id != job.to_string()).then_some(())
        });
    }

    /// Runs a job of alice's, which must succeed.
    #[track_caller]
    pub fn run_job(&self, options: &[&str], script: &str) -> u32 {
        let job = self.submit("alice", options, script);
        self.wait(job);
        assert_eq!(self.sacct(job, "state"), "COMPLETED");
        job
    }

    /// Requeues a running job of alice's, without the two minutes that Slurm would have it wait.
    #[track_caller]
    pub fn requeue(&self, job: u32) {
        let id = job.to_string();
        self.command("ctl", "alice", &["scontrol", "requeue", &id]).out();
        slowly("the job pend", || {
            (self.admin(&["squeue", "--noheader", "--job", &id, "--format", "%T"]) == "PENDING\n")
                .then_some(())
        });
        // Within the same second, a node takes the new attempt's credential for the revoked one.
        self.admin(&["scontrol", "update", &format!("JobId={id}"), "StartTime=now+3"]);
    }

    /// A field of the job's newest attempt, once Slurm's database has its end.
    #[track_caller]
    pub fn sacct(&self, job: u32, field: &str) -> String {
        slowly("the job's end in sacct", || {
            let fields = format!("end,jobname,{field}");
            let rows = self.admin(&["sacct", "-nP", "-j", &job.to_string(), "-o", &fields]);
            let value = rows.lines().next()?.splitn(3, '|').nth(2)?;
            // An end that reaches slurmdbd first makes a placeholder row, which queries by time leave out.
            (!rows.contains("Unknown|") && !rows.contains("|allocation|")).then(|| value.to_owned())
        })
    }

    /// What a user reads of a job on one host: every attempt, or none if it is not known yet.
    pub fn attempts(&self, host: &str, user: &str, job: impl ToString) -> Vec<Value> {
        let words = ["gpuacct", "report", &job.to_string(), "--format", "json"];
        let output = self.command(host, user, &words).output().unwrap();
        serde_json::from_slice(&output.stdout).map(|all| items(&all).to_vec()).unwrap_or_default()
    }

    /// The newest attempt, as soon as it meets a condition.
    #[track_caller]
    pub fn report_when(&self, host: &str, user: &str, job: u32, is_ready: impl Fn(&Value) -> bool) -> Value {
        slowly("the report", || self.attempts(host, user, job).pop().filter(&is_ready))
    }

    /// The newest attempt of a job of alice's that has ended, as she reads it.
    #[track_caller]
    pub fn report(&self, host: &str, job: u32) -> Value {
        self.report_when(host, "alice", job, |report| report["status"] != "running")
    }

    #[track_caller]
    pub fn assert_no_node_drained(&self) {
        let states = self.admin(&["sinfo", "--noheader", "--Node", "--format", "%N %T %E"]);
        // A node that backfill has in mind for a job is "planned", and as healthy.
        assert_eq!(states.replace("planned", "idle"), "n1 idle none\nn2 idle none\n");
    }

    fn print_logs(&self) {
        let logs = NODES
            .map(|node| [format!("{node}/var/lib/gpuacct/gpuacct.log"), format!("log/slurmd-{node}.log")]);
        let homes = ["home/alice", "home/bob"].map(|home| fs::read_dir(self.path(home)));
        let outputs = homes.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
        for path in logs.as_flattened().iter().map(|log| self.path(log)).chain(outputs) {
            let text = fs::read_to_string(&path).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("==> {}\n{}", path.display(), lines[lines.len().saturating_sub(15)..].join("\n"));
        }
    }
}

/// Each look starts several processes, which would crowd out the cluster.
#[track_caller]
pub fn slowly<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        look().or_else(|| {
            std::thread::sleep(Duration::from_millis(300));
            None
        })
    })
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
            let _ = self.slurm_lab("down").status();
        } else {
            self.slurm_lab("down").out();
        }
    }
}
