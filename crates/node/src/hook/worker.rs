//! A hook's work: post a notice in the sampler's inbox, ring, and wait for the snapshot.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use config::Config;
use model::text::plain;
use model::{GpuSelector, check_job_id};
use nix::unistd::{User, alarm};
use scheduler::slurm::gres::GresConf;
use scheduler::slurm::hook_env::{HookEnv, split_gpus};
use sys::clock::{self, Stamp};
use sys::detach;
use sys::log::Log;

use super::Message;
use crate::{Hook, HookEvent, RuntimeDir, Starter};

/// A worker that is stuck for this long past its deadline is ended, so that none pile up.
const MAX_OVERTIME: Duration = Duration::from_secs(60);
/// A worker that posts late still has to see that a sampler runs.
const LEAST_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct HookArgs {
    /// The job, for a scheduler other than Slurm [default: $SLURM_JOB_ID]
    #[arg(long, value_name = "ID")]
    job_id: Option<String>,
    /// The job's owner, by name or number
    #[arg(long)]
    user: Option<String>,
    /// The job's GPUs: UUIDs, or indices as nvidia-smi shows them
    #[arg(long, value_name = "LIST")]
    gpus: Option<String>,
}

/// Sends the hook a message. Returns false if the hook has exited.
fn tell(message: &Message) -> bool {
    writeln!(std::io::stdout(), "{}", serde_json::json!(message)).is_ok()
}

pub fn work(hook: Hook, stamp: Stamp, args: &HookArgs, config_path: Option<&Path>) {
    alarm::set(MAX_OVERTIME.as_secs() as u32);
    // This comes before the configuration, whose file may hang.
    if Starter::for_this_process(Path::new("/proc")) != Starter::Itself {
        let _ = detach::end_with_parent();
        // The kernel sends no signal for a hook that had exited by then.
        if !tell(&Message::Started) {
            return;
        }
    }
    if !Config::off_switch(config_path).exists() {
        let (config, mut problems) = crate::usable_config(config_path);
        let mut log = Log::unattended(hook.name());
        if let Some(config) = config {
            tell(&Message::DeadlineMs(clock::millis(config.hook_deadline)));
            alarm::set((config.hook_deadline + MAX_OVERTIME).as_secs() as u32);
            let outcome = notify(hook, stamp, args, &config, &mut problems);
            problems.extend(outcome.err());
            log = log.with_file_in(&config.state_dir);
        }
        // Last, because the log file is on a disk that may hang.
        for problem in problems {
            tell(&Message::Trouble(plain(&problem.replace('\n', " "))));
            log.warn(problem);
        }
    }
    tell(&Message::Done);
}

fn notify(
    hook: Hook,
    stamp: Stamp,
    args: &HookArgs,
    config: &Config,
    problems: &mut Vec<String>,
) -> Result<(), String> {
    let notice = describe(hook, stamp, args, config)?;
    let job_id = &notice.job.job_id;
    let runtime = RuntimeDir::new(&config.runtime_dir);
    let unposted = runtime.post(&notice).err().map(|error| {
        problems.push(format!("job {job_id}: cannot write to {}: {error}", config.runtime_dir.display()));
        serde_json::json!(notice).to_string().into_bytes()
    });

    let waited = Duration::from_millis((clock::boot_ms() - stamp.boot_ms).max(0) as u64);
    let until = Instant::now() + config.hook_deadline.saturating_sub(waited).max(LEAST_WAIT);
    let answer = crate::ring_or_start(&runtime, unposted.as_deref(), config, until);
    let answer = answer.map_err(|error| format!("job {job_id}: the sampler did not answer: {error}"))?;
    for trouble in answer.troubles {
        tell(&Message::Trouble(trouble));
    }
    Ok(())
}

fn describe(hook: Hook, stamp: Stamp, args: &HookArgs, config: &Config) -> Result<HookEvent, String> {
    let env = HookEnv::current();
    let job_id =
        args.job_id.clone().or(env.job_id()).ok_or("SLURM_JOB_ID is not set, and there is no --job-id")?;
    let mut job = env.job(check_job_id(&job_id)?);
    if let Some(user) = &args.user {
        let uid = user.parse().ok();
        job.user = uid.is_none().then(|| user.clone());
        job.uid = uid.or_else(|| Some(User::from_name(user).ok()??.uid.as_raw()));
    }
    let node = env.node();
    let (claims, mapping_problem) = match &args.gpus {
        Some(list) => {
            (split_gpus(list).iter().map(|name| GpuSelector::parse(name, GpuSelector::Index)).collect(), None)
        }
        None => slurm_claims(&env, config, &node, &job.cluster),
    };
    Ok(HookEvent {
        version: HookEvent::version_for(&claims),
        hook,
        stamp,
        boot_id: clock::boot_id(&config.host.proc_root),
        deadline_ms: clock::millis(config.hook_deadline),
        sluid: job.sluid.clone(),
        job,
        node,
        slurm_start: env.start_time(),
        cpus: env.cpus(),
        claims,
        mapping_problem,
        uses_mps: env.uses_mps(),
        refuses_dcgm: env.refuses_dcgm(),
    })
}

/// A gres.conf that cannot be read leaves AutoDetect's order as the best guess, and says so.
fn slurm_claims(
    env: &HookEnv,
    config: &Config,
    node: &str,
    cluster: &str,
) -> (Vec<GpuSelector>, Option<String>) {
    let names = env.gpus();
    let slurm_conf = env.slurm_conf();
    let path = config.gpu.gres_conf.clone().unwrap_or(slurm_conf.with_file_name("gres.conf"));
    let has_numbers = names.iter().any(|name| name.parse::<u32>().is_ok());
    let is_wanted = has_numbers && (config.gpu.gres_conf.is_some() || path.exists());
    let read = is_wanted.then(|| GresConf::read(&path, &slurm_conf, node, cluster)).transpose();
    let problem =
        read.as_ref().err().map(|error| format!("{error}; the GPUs were taken in the driver's order"));
    let gres = read.ok().flatten().unwrap_or_default();
    let mig_minors = || std::fs::read_to_string(config.host.proc_root.join("driver/nvidia-caps/mig-minors"));
    let mig_minors = if gres.has_slices() { mig_minors().unwrap_or_default() } else { String::new() };
    let claims = names.iter().map(|name| GpuSelector::parse(name, |index| gres.claim(index, &mig_minors)));
    (claims.collect(), problem)
}
