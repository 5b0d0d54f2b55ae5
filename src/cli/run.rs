use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use config::Config;
use import::replay::Recording;
use import::{LogOptions, SmiLog};
use model::{JobInfo, JobState, Origin, Run};
use node::child::{Child, Exit};
use node::{CommandRun, Rendezvous, Role, TaskGroup};
use scheduler::slurm::hook_env::HookEnv;
use scheduler::slurm::step_env::StepEnv;
use sys::log::Log;

use super::site;
use super::style::{Output, Style};

pub const ID_PREFIX: &str = "run-";

/// Account for a command, without Slurm, root or configuration
#[derive(clap::Args)]
#[command(after_help = "The report goes to standard error, and the exit status is the command's.

Examples:\n  gpuacct run -- python train.py\n  srun gpuacct run -- ./app")]
pub struct Args {
    /// Take GPU readings from this nvidia-smi log, not from the driver
    #[arg(long, value_name = "LOG")]
    replay: Option<PathBuf>,
    /// Write the report here, not to standard error
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    style: Style,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    reading: LogOptions,
}

pub fn run(args: &Args, config: &Config) -> Result<ExitCode> {
    let log = Log::default();
    let mut run = describe(args);
    let opener = match &args.replay {
        Some(path) => {
            let mut smi_log = SmiLog::open(path, &args.reading)?;
            let recording = Recording::load(&mut smi_log)?;
            run.notes = smi_log.notes();
            recording.into_opener()
        }
        None => probes::gpu::opener(config),
    };
    let mut group = TaskGroup::default();
    if let Some(step) = StepEnv::current(&run.job) {
        run.job = step.job;
        run.id = run.job.run_id(&run.id);
        run.cpus = step.cpus;
        run.memory_limit_bytes = step.memory_limit_bytes;
        run.time_limit_seconds = step.time_limit_seconds;
        let name = format!("{}.{}/{}", run.job.job_id, run.job.step.as_deref().unwrap_or_default(), run.node);
        match (step.local_tasks > 1).then(|| Role::elect(&name)).flatten() {
            Some(Role::Leader(listener)) => {
                group = TaskGroup::gather(&listener, step.local_tasks as usize - 1)?
            }
            Some(Role::Follower(leader)) => {
                if let Some(follower) = node::follow(&leader, &opener) {
                    let ended = run_to_end(args, &follower.variables, || Duration::from_hours(1));
                    let exit = ended.as_ref().map_or_else(|failure| *failure, |(exit, _)| *exit);
                    let must_stop = || ended.as_ref().is_ok_and(|(_, child)| child.is_told_to_stop());
                    follower.leave((exit.status, exit.signal), must_stop);
                    return Ok(ExitCode::from(exit.shell_status()));
                }
            }
            None => {}
        }
    }
    // Opened before the command starts, so that a wrong path does not cost the report of a long run.
    let destination = Output::file_or(args.output.as_deref(), std::io::stderr())?;
    let rendezvous = join_other_nodes(&run, args.output.as_deref());
    if program(&args.command).ends_with("srun") {
        run.note_srun();
    }
    let mut recording = CommandRun::start(config, opener, site::own_location(config), run, group);
    let ended = run_to_end(args, &recording.variables.clone(), || {
        if recording.due_in().is_zero() {
            recording.read();
        }
        recording.due_in()
    });
    let (exit, child) = match ended {
        Ok(ended) => ended,
        Err(failure) => return Ok(ExitCode::from(failure.shell_status())),
    };
    let (record, is_archived) = recording.finish((exit.status, exit.signal), || child.is_told_to_stop());
    let job_id = record.job.job_id.clone();
    let has_failed = record.job.state == Some(JobState::Failed);
    let records = match rendezvous {
        Some(rendezvous) => rendezvous.finish(record),
        None => vec![record],
    };
    if records.is_empty() {
        // Slurm may now kill the node that would have printed the report.
        if has_failed && is_archived {
            log.warn(format!("the command failed here; if no report follows, see `gpuacct report {job_id}`"));
        }
    } else if let Err(error) =
        args.style.print(vec![cluster::job_from_records(records, config)], config, destination)
    {
        let kept = if is_archived { format!("; `gpuacct report {job_id}` has it") } else { String::new() };
        log.warn(format!("cannot write the report: {error}{kept}"));
    }
    Ok(ExitCode::from(exit.shell_status()))
}

/// Joins the other nodes of the step, so that they write one report. Only nodes that write to the same
/// place join: a shared file has one inode on every node, and files on local disks hardly ever do.
fn join_other_nodes(run: &Run, output: Option<&Path>) -> Option<Rendezvous> {
    let JobInfo { cluster, job_id, attempt, step, nodes_expected, .. } = &run.job;
    let step = step.as_ref().filter(|_| *nodes_expected > 1)?;
    let file = output.and_then(|path| path.metadata().ok()).filter(|file| file.is_file());
    let name = format!("{cluster},{job_id},{attempt},{step},{}", file.map_or(0, |file| file.ino()));
    Rendezvous::join(
        &cluster::personal::data_dir()?.join("steps"),
        &name,
        &run.node,
        *nodes_expected as usize,
    )
    .ok()
}

/// Runs the command to its end. `meanwhile` does what is due, and says when to call it again.
/// The error is a shell's status for a command that could not be started.
fn run_to_end(
    args: &Args,
    variables: &[(String, String)],
    mut meanwhile: impl FnMut() -> Duration,
) -> Result<(Exit, Child), Exit> {
    let mut child = Child::spawn(&args.command, variables).map_err(|error| {
        Log::default().warn(format!("cannot run {}: {error}", args.command[0].display()));
        Exit { status: if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }, signal: 0 }
    })?;
    loop {
        if let Some(exit) = child.wait(meanwhile()) {
            return Ok((exit, child));
        }
    }
}

/// The user's own program, also where `gpuacct exec` starts it.
fn program(command: &[OsString]) -> &Path {
    let is_attached =
        matches!(command, [first, second, ..] if Path::new(first).ends_with("gpuacct") && second == "exec");
    let attached = command.iter().skip_while(|word| *word != "--").nth(1).filter(|_| is_attached);
    Path::new(attached.unwrap_or(&command[0]))
}

/// Makes the header of a run outside Slurm.
fn describe(args: &Args) -> Run {
    let owner = cluster::caller();
    let random = RandomState::new().hash_one(std::process::id());
    let job_id = site::short_id(ID_PREFIX, random);
    let file_name = |path: &Path| path.file_name().map(|name| name.to_string_lossy().into_owned());
    Run {
        id: format!("{job_id}/{random:016x}"),
        job: JobInfo {
            job_id,
            origin: if args.replay.is_some() { Origin::Replay } else { Origin::Command },
            name: file_name(program(&args.command)),
            user: owner.name,
            uid: owner.uid,
            nodes_expected: 1,
            log: args.replay.as_deref().and_then(file_name),
            ..JobInfo::default()
        },
        node: HookEnv::current().node(),
        ..Run::default()
    }
}
