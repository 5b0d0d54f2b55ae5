//! What Slurm tells a prolog or an epilog. Only the job ID is certain to be there.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use model::{ExitStatus, GpuSelector, JobInfo, JobState, parse_sluid};

use super::SlurmConf;

/// In a job's comment, this keeps DCGM off the node while the job runs.
const NO_DCGM_COMMENT: &str = "gpuacct:no-dcgm";
/// Where a configless slurmd links to the files that it fetched.
const CONFIGLESS_DIR: &str = "/run/slurm/conf";

pub struct HookEnv(HashMap<String, String>);

impl HookEnv {
    pub fn current() -> Self {
        let text = |value: std::ffi::OsString| value.to_string_lossy().into_owned();
        Self(std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    fn text(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| !value.is_empty()).cloned()
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.0.get(name)?.parse().ok()
    }

    pub fn job_id(&self) -> Option<String> {
        self.text("SLURM_JOB_ID").or(self.text("SLURM_JOBID"))
    }

    pub fn node(&self) -> String {
        self.text("SLURMD_NODENAME").unwrap_or_else(|| {
            let host = nix::unistd::gethostname().unwrap_or_default();
            host.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
        })
    }

    pub fn job(&self, job_id: String) -> JobInfo {
        let node_list = self.node_list();
        let listed = || Some(model::hostlist::expand(node_list.as_ref()?).ok()?.len() as u32);
        let [exit_code, worst_step_exit_code] = self.exit_codes();
        JobInfo {
            cluster: self.text("SLURM_CLUSTER_NAME").unwrap_or_default(),
            job_id,
            sluid: self.sluid(),
            attempt: self.number("SLURM_JOB_RESTART_COUNT").unwrap_or(0),
            user: self.text("SLURM_JOB_USER"),
            uid: self.number("SLURM_JOB_UID").or(self.number("SLURM_UID")),
            account: self.text("SLURM_JOB_ACCOUNT"),
            partition: self.text("SLURM_JOB_PARTITION"),
            het_job_id: self.text("SLURM_HET_JOB_ID"),
            nodes_expected: self.number("SLURM_JOB_NUM_NODES").or_else(listed).unwrap_or(1),
            node_list,
            // Success, a cancellation, a timeout and a requeue all look like 0:0 from here.
            state: match &exit_code {
                Some(status) if *status == ExitStatus::OUT_OF_MEMORY => Some(JobState::OutOfMemory),
                Some(ExitStatus::Known { code: 1.., signal: 0 }) => Some(JobState::Failed),
                _ => None,
            },
            exit_code,
            worst_step_exit_code,
            ..JobInfo::default()
        }
    }

    fn node_list(&self) -> Option<String> {
        self.text("SLURM_JOB_NODELIST").or(self.text("SLURM_NODELIST"))
    }

    /// The status and signal of the job, and of its worst step.
    ///
    /// Under `PrologFlags=RunInJob` Slurm passes zeros whatever the job did, so they are unknown.
    fn exit_codes(&self) -> [Option<ExitStatus>; 2] {
        let statuses = ["SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"].map(|name| self.number::<u16>(name));
        let is_in_job =
            || SlurmConf::read(&self.slurm_conf(), &self.node()).is_ok_and(|slurm| slurm.runs_hooks_in_job());
        if statuses.iter().flatten().max() == Some(&0) && is_in_job() {
            return [None, None];
        }
        let decode =
            |wait_status: i32| ExitStatus::Known { code: wait_status >> 8, signal: wait_status & 0x7f };
        statuses.map(|status| status.map(i32::from).map(decode))
    }

    /// When the job started. Slurm says so from 23.02 on.
    pub fn start_time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.number("SLURM_JOB_START_TIME").filter(|time| *time > 0)?).ok()
    }

    /// The job's unique ID. Slurm sets it from 25.11 on, and names the job's cgroup after it from 26.05.
    fn sluid(&self) -> Option<String> {
        parse_sluid(&self.text("SLURM_JOB_SLUID")?)
    }

    /// This node's entry in a list such as `4(x2),1`.
    pub fn cpus(&self) -> Option<u32> {
        let nodes = self.node_list().and_then(|list| model::hostlist::expand(&list).ok());
        let node = self.node();
        let position = nodes.and_then(|nodes| nodes.iter().position(|name| *name == node)).unwrap_or(0);
        super::step_env::entry_at(self.0.get("SLURM_JOB_CPUS_PER_NODE")?, position)
    }

    /// The job's GPUs, each a UUID or a GRES index. Unset or empty means none, never all.
    pub fn gpus(&self) -> Vec<String> {
        let [visible, numbered] = ["CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS"]
            .map(|name| split_gpus(&self.text(name).unwrap_or_default()));
        let is_uuid = |gpu: &String| GpuSelector::is_uuid(gpu);
        if numbered.is_empty() {
            visible
        } else if numbered.len() == visible.len() {
            let best = |(visible, numbered)| if is_uuid(&visible) { visible } else { numbered };
            visible.into_iter().zip(numbered).map(best).collect()
        } else if !visible.is_empty() && visible.iter().all(is_uuid) {
            visible
        } else {
            numbered
        }
    }

    pub fn uses_mps(&self) -> bool {
        self.0.contains_key("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE")
    }

    pub fn refuses_dcgm(&self) -> bool {
        self.text("SLURM_JOB_COMMENT").is_some_and(|comment| comment.contains(NO_DCGM_COMMENT))
    }

    /// The path of slurm.conf. A configless slurmd names its own copy, which has gres.conf beside it.
    pub fn slurm_conf(&self) -> PathBuf {
        let usual = ["/etc/slurm", CONFIGLESS_DIR].map(|dir| Path::new(dir).join("slurm.conf"));
        let named = self.text("SLURM_CONF").map(PathBuf::from);
        named.or_else(|| usual.iter().find(|path| path.exists()).cloned()).unwrap_or(usual[0].clone())
    }
}

pub fn split_gpus(list: &str) -> Vec<String> {
    let names = list.split(',').map(str::trim).filter(|name| !["", "NoDevFiles", "-1"].contains(name));
    let mut gpus: Vec<String> = Vec::new();
    for name in names {
        if !gpus.iter().any(|seen| seen == name) {
            gpus.push(name.to_owned());
        }
    }
    gpus
}
