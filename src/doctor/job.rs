//! Submitting a short job, and following it to its report.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cluster::JobRepository;
use cluster::collect::CollectError;
use config::Config;
use jiff::{SignedDuration, Timestamp};
use model::metrics::{self, human};
use model::{Job, JobState, NoteCode, Status};
use scheduler::slurm::sacct::{self, SlurmError};
use storage::Destination;

use super::finding::{Message, fault, ok, reaching, tell, warning};
use super::{CheckContext, isolation};

/// A step, so that there is a rank, and long enough for several readings.
const SCRIPT: &str = "srun sleep 5";
/// Later options replace these. The job leaves no file, and needs no shared directory.
const OPTIONS: [&str; 6] = [
    "--parsable",
    "--job-name=gpuacct-doctor",
    "--time=2",
    "--no-requeue",
    "--output=/dev/null",
    "--chdir=/",
];
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A delivery's retry, and several passes of a collector.
const REPORT_WITHIN: Duration = Duration::from_mins(2);
const CLOCKS_DIFFER_BY: SignedDuration = SignedDuration::from_mins(2);

pub struct Trial<'a> {
    /// The caller's, for sbatch.
    pub options: &'a [String],
    /// For the job and its report together.
    pub wait: Duration,
}

pub(super) fn check(context: &CheckContext, trial: &Trial) {
    if !context.is_compute_node() && context.config.cluster.deliver_to.is_none() {
        let mend = "Run this on a compute node, or set `cluster.deliver_to`";
        return fault("no job was submitted, because the nodes' records do not reach this host", mend);
    }
    let (began, earliest) = (Instant::now(), Timestamp::now() - CLOCKS_DIFFER_BY);
    let id = match submit(context, trial.options) {
        Ok(id) => id,
        Err(error) => {
            return fault(
                error,
                "Give sbatch what the site asks for, as in `gpuacct doctor --job -- --partition=gpu --account=ops`",
            );
        }
    };
    tell(&Message::Progress(format!("Submitted job {id}; waiting for it and its report.")));
    if !wait_for_end(context, &id, || began.elapsed() >= trial.wait) {
        return;
    }
    let ended = Instant::now();
    reaching("the archive");
    loop {
        let is_last_look = ended.elapsed() >= REPORT_WITHIN || began.elapsed() >= trial.wait;
        // An older job may have had this ID.
        match newest_attempt(&context.config, &id).map(|job| job.filter(|job| job.start >= earliest)) {
            Ok(Some(job)) if is_last_look || is_whole(&job) => return judge(&job),
            Ok(None) if is_last_look => return explain_absence(&context.config, &id, earliest),
            Err(error) if is_last_look => return fault(error, "See the check `archive`"),
            _ => sleep(POLL_EVERY),
        }
    }
}

fn newest_attempt(config: &Config, id: &str) -> Result<Option<Job>, CollectError> {
    Ok(JobRepository::open(config)?.lineages(id)?.pop().and_then(|mut attempts| attempts.pop()))
}

fn ask(
    context: &CheckContext,
    name: &str,
    build: impl FnOnce(&mut Command) -> &mut Command,
) -> Result<String, SlurmError> {
    reaching(name);
    let mut command = sacct::command(context.config.cluster.slurm_bin_dir.as_deref(), name);
    sacct::output_within(build(command.env_remove(isolation::CHECK_VARIABLE)), context.limits.timeout)
}

fn submit(context: &CheckContext, options: &[String]) -> Result<String, SlurmError> {
    let node = Some(&context.node).filter(|_| context.is_compute_node());
    let on_any_node = || context.slurm().is_none_or(|slurm| slurm.lists("GresTypes", "gpu"));
    let has_gpus = node.and(context.expected_gpus()).map_or_else(on_any_node, |count| count > 0);
    let names_gpus =
        options.iter().any(|option| ["--gres", "--gpus", "-G"].iter().any(|start| option.starts_with(start)));
    let said = ask(context, "sbatch", |sbatch| {
        sbatch.args(OPTIONS).args(node.map(|node| format!("--nodelist={node}")));
        sbatch
            .args((has_gpus && !names_gpus).then_some("--gres=gpu:1"))
            .args(options)
            .args(["--wrap", SCRIPT])
    })?;
    // `42`, or `42;cluster`, after whatever the site's filters print.
    let id = said.lines().rev().find_map(|line| line.split(';').next()?.trim().parse::<u32>().ok());
    id.map(|id| id.to_string())
        .ok_or(SlurmError::Failed("sbatch".to_owned(), format!("no job ID in {said:?}")))
}

/// Returns whether the job has run. One that has not ended in time is cancelled.
fn wait_for_end(context: &CheckContext, id: &str, is_late: impl Fn() -> bool) -> bool {
    loop {
        let seen = ask(context, "squeue", |squeue| {
            squeue.args(["--noheader", "--states=all", "--format=%T %R", "--jobs", id])
        });
        let seen = match seen {
            Err(SlurmError::Failed(_, why)) if why.contains("Invalid job id") => return true,
            Err(error) => format!("PENDING or running: {error}"),
            Ok(lines) => lines.lines().next().unwrap_or("COMPLETED").to_owned(),
        };
        let state = JobState::from_first_word(&seen);
        if state.is_over() {
            if state != JobState::Completed {
                fault(
                    format!("job {id} ended as {seen}"),
                    format!("See `scontrol show job {id}`, and slurmd's log on its node"),
                );
            }
            return state == JobState::Completed;
        }
        if is_late() {
            let cancelled = ask(context, "scancel", |scancel| scancel.arg(id));
            let fate =
                cancelled.map_or_else(|error| error.to_string(), |_| "it has been cancelled".to_owned());
            fault(
                format!("job {id} was still {seen}; {fate}"),
                "Name a free partition or node after `--`, or raise --wait",
            );
            return false;
        }
        sleep(POLL_EVERY);
    }
}

fn is_whole(job: &Job) -> bool {
    job.status != Status::Running && job.nodes.len() >= job.info.nodes_expected as usize
}

fn explain_absence(config: &Config, id: &str, since: Timestamp) {
    let destination = Destination::of(config);
    // Its folder is named after an earlier time.
    let since = since - SignedDuration::from_hours(1);
    if destination
        .as_ref()
        .and_then(Destination::spool)
        .is_some_and(|spool| spool.holds(id, since).unwrap_or(false))
    {
        let mend = "Run `systemctl enable --now gpuacct-collect` on this host";
        fault(format!("job {id} has reached the spool, but no collector has brought it here"), mend);
    } else {
        let mend = "Run `gpuacct doctor` on its node. After a change to slurm.conf, restart slurmd";
        fault(format!("job {id} has run, but no record of it has arrived"), mend);
    }
}

fn judge(job: &Job) {
    const ON_NODE: &str = "Run `gpuacct doctor` on that node";
    let (id, mut is_sound) = (&job.info.job_id, is_whole(job));
    if !is_sound {
        let ended = job.nodes.iter().filter(|node| node.status != Status::Running).count();
        let message = format!(
            "only {ended} of job {id}'s {} recorded its end",
            human::count(job.info.nodes_expected as usize, "node")
        );
        fault(message, "Run `gpuacct doctor` on its nodes, and look at their Epilog");
    }
    for node in &job.nodes {
        for note in &node.notes {
            let is_fault = [NoteCode::NoBaseline, NoteCode::NoEpilog, NoteCode::GpuMapping]
                .contains(&note.code)
                || (note.code == NoteCode::NoDriver && !job.gpus.is_empty());
            let say = if is_fault { fault } else { warning };
            say(format!("job {id} on {}: {}", node.name, note.message), ON_NODE);
            is_sound &= !is_fault;
        }
    }
    for gpu in job.gpus.iter().filter(|gpu| is_sound && gpu.record.coverage() == 0.0) {
        fault(format!("job {id} has no readings of {}", gpu.name()), ON_NODE);
    }
    if is_sound && job.gpus.iter().all(|gpu| gpu.record.coverage() > 0.0) {
        let nodes: Vec<_> = job.nodes.iter().map(|node| node.name.clone()).collect();
        let energy = job.metrics.total(metrics::ENERGY).map(|joules| format!(", {}", human::energy(joules)));
        let [gpus, ranks] = [(job.gpus.len(), "GPU"), (job.ranks.len(), "rank")]
            .map(|(count, noun)| human::count(count, noun));
        ok(format!(
            "job {id} ran on {}: {gpus}, {ranks}{}. `gpuacct {id}` shows its report",
            human::list(nodes, 4),
            energy.unwrap_or_default()
        ));
        if job.ranks.is_empty() {
            warning(
                format!("job {id}'s task was not seen, so its cgroup was not found"),
                "See the check `cgroups` on its node",
            );
        }
    }
}
