//! What every check starts from: the settings, the host's role and the caller's rights.

use std::fmt::Display;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::Config;
use jiff::Timestamp;
use model::metrics::human;
use nix::unistd::Uid;
use scheduler::slurm::hook_env::HookEnv;
use scheduler::slurm::{ConfError, SlurmConf};

use super::access::nearest_existing;
use super::finding::{note, reaching};

const SLURMD_PID_FILE: &str = "/var/run/slurmd.pid";

#[derive(Clone, Copy)]
pub struct Limits {
    /// After this long, a check is ended.
    pub timeout: Duration,
    /// How long a record or a mail may be under way.
    pub max_delay: Duration,
}

pub struct CheckContext {
    pub config: Config,
    pub limits: Limits,
    /// As Slurm names this host, if it is a node.
    pub node: String,
    pub slurm_path: PathBuf,
    /// `None` where there is no such file.
    pub slurm_conf: Option<Result<SlurmConf, ConfError>>,
}

impl CheckContext {
    pub(super) fn begin(config: Config, limits: Limits) -> Self {
        reaching("slurm.conf");
        let env = HookEnv::current();
        let (host, slurm_path) = (env.node(), env.slurm_conf());
        let slurm_conf = slurm_path.exists().then(|| SlurmConf::read(&slurm_path, &host));
        let mut context = Self { config, limits, node: host, slurm_path, slurm_conf };
        if let Some(node) = context.slurm().and_then(|slurm| slurm.node.as_ref()) {
            context.node = node.name.clone();
        }
        context
    }

    pub(super) fn slurm(&self) -> Option<&SlurmConf> {
        self.slurm_conf.as_ref()?.as_ref().ok()
    }

    /// Whether slurm.conf lists this host, or lists none. A dynamic node is known by its slurmd's pid file.
    pub(super) fn is_compute_node(&self) -> bool {
        self.slurm().is_some_and(|slurm| {
            let pid_file = slurm.value("SlurmdPidFile").unwrap_or(SLURMD_PID_FILE);
            let pid_file = pid_file.replace("%n", &self.node).replace("%h", &self.node);
            slurm.node.is_some() || !slurm.has_nodes || Path::new(&pid_file).exists()
        })
    }

    /// Whether hooks may be called here. Without a slurm.conf, another scheduler may call them.
    pub(super) fn may_run_jobs(&self) -> bool {
        self.slurm().is_none() || self.is_compute_node()
    }

    /// How many GPUs jobs can get here, if slurm.conf tells.
    pub(super) fn expected_gpus(&self) -> Option<u32> {
        let listed = self.slurm()?.node.as_ref().map(|node| node.gpu_count());
        listed.or((!self.is_compute_node()).then_some(0))
    }

    /// Whether the caller has the sampler's rights: it is root, or the state directory is its own.
    pub(super) fn is_admin(&self) -> bool {
        let owner = || nearest_existing(&self.config.state_dir).metadata().map(|dir| dir.uid());
        Uid::effective().is_root() || owner().is_ok_and(|owner| owner == Uid::effective().as_raw())
    }

    /// The same, and says so if a part of the check must be left out.
    pub(super) fn may_check(&self, subject: impl Display) -> bool {
        let is_admin = self.is_admin();
        if !is_admin {
            note(format!("only root can check {subject}"));
        }
        is_admin
    }
}

/// How long ago a time was, which is zero for one in the future.
#[derive(Clone, Copy)]
pub struct Age(pub Duration);

impl Age {
    pub fn of(time: Timestamp) -> Self {
        Self(sys::clock::age(time))
    }

    pub fn of_file(path: &Path) -> Option<Self> {
        Some(Self(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default()))
    }
}

impl Display for Age {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&human::duration(self.0.as_secs_f64()))
    }
}
