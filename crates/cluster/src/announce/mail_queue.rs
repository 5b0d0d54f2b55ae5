//! The directory in which mails wait for their jobs' reports, a file each.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use config::Config;
use model::{Job, JobSelector};
use nix::unistd::Uid;
use storage::archive::Query;
use sys::clock::age;
use sys::files;
use sys::log::Log;

use super::error::{AnnounceError, Result, cannot};
use super::mail::Mail;
use super::{GIVE_UP_AFTER, due, report_text};
use crate::JobRepository;

pub const WAITING: &str = "mail";
pub const SET_ASIDE: &str = "unsent";
/// The longest that a hung disk holds up one of slurmctld's mail threads.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILE_BYTES: u64 = 1 << 20;
/// An array can have thousands of tasks.
const MAX_REPORTS_PER_MAIL: usize = 10;

/// Writes a mail to the queue, in a thread so that a hung disk ends in a timeout.
pub(super) fn add(dir: &Path, mail: &Mail) -> Result<()> {
    let path = dir.join(format!("{}-{}.{WAITING}", mail.time.as_nanosecond(), std::process::id()));
    let contents = serde_json::to_vec(mail).map_err(io::Error::from)?;
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // Never create the directory: if it is missing, as when unmounted, no collector would read it.
        let is_there = fs::metadata(path.with_file_name("."));
        sender.send(is_there.and_then(|_| files::replace_durably(&path, &contents, 0o600)))
    })?;
    let written = outcome.recv_timeout(WRITE_TIMEOUT).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    written.map_err(cannot("queue mail in", dir))
}

/// Sends the mails that are due, and returns their number.
pub(super) fn drain(dir: &Path, config: &Config, jobs: Option<&JobRepository>, log: &Log) -> usize {
    let mut paths: Vec<PathBuf> = match fs::read_dir(dir) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) => {
            log.warn(format!("cannot read the mail queue {}: {error}", dir.display()));
            return 0;
        }
    };
    paths.retain(|path| path.extension().is_some_and(|extension| extension == WAITING));
    paths.sort();
    let began = Instant::now();
    let mut sent = 0;
    for path in paths {
        match send_if_due(&path, config, jobs, log) {
            Ok(false) => continue,
            Ok(true) => sent += 1,
            Err(error) => log.warn(error),
        }
        if began.elapsed() > config.announce.budget {
            break;
        }
    }
    sent
}

/// Sends one queued mail if it is due, and returns whether it did. The file is removed only
/// afterwards, so a crash may repeat a mail but never loses one.
fn send_if_due(path: &Path, config: &Config, jobs: Option<&JobRepository>, log: &Log) -> Result<bool> {
    let Some(file) = lock(path).map_err(cannot("read", path))? else {
        return Ok(false);
    };
    let set_aside = |why| {
        let aside = path.with_extension(SET_ASIDE);
        fs::rename(path, &aside).map_err(cannot("set aside", path))?;
        Err(AnnounceError::SetAside { path: aside, why })
    };
    let mail: Mail = match serde_json::from_reader(BufReader::new((&file).take(MAX_FILE_BYTES))) {
        Ok(mail) => mail,
        Err(error) if error.is_io() => return Err(cannot("read", path)(error.into())),
        Err(damage) => return set_aside(damage.into()),
    };
    let is_overdue = age(mail.time) >= config.announce.wait;
    let report = match (mail.ended_job(), jobs) {
        (None, _) => Some(String::new()),
        (Some(id), Some(jobs)) => {
            body(&mail, id, jobs, config, is_overdue).inspect_err(|error| log.warn(error)).unwrap_or_default()
        }
        (Some(_), None) => None,
    };
    let Some(body) = report.or(is_overdue.then(String::new)) else {
        return Ok(false);
    };
    match mail.send(config, &body, Some(Uid::from_raw(file.metadata()?.uid()))) {
        Ok(()) => fs::remove_file(path).map(|()| true).map_err(cannot("remove", path)),
        Err(error) if age(mail.time) > GIVE_UP_AFTER => set_aside(error.into()),
        Err(error) => Err(AnnounceError::StaysQueued(error.into())),
    }
}

/// Opens and locks a mail's file. Returns `None` if another `collect` has locked or sent it.
fn lock(path: &Path) -> io::Result<Option<File>> {
    // Over NFS, only a writer can lock.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = match OpenOptions::new().read(true).write(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    Ok((!is_taken && path.exists()).then_some(file))
}

/// Renders the reports for the mail of a job's end. Returns `None` while they are not due.
fn body(
    mail: &Mail,
    id: &str,
    jobs: &JobRepository,
    config: &Config,
    is_overdue: bool,
) -> Result<Option<String>> {
    let cluster = mail.variable("SLURM_CLUSTER_NAME");
    let last_attempt = |id: &str| -> Result<Option<Job>> {
        let mut attempts = due::reachable_attempts(jobs, id)?.into_iter();
        let last = attempts.rfind(|job| cluster.is_none_or(|name| name == job.info.cluster));
        // The ID may have been another job's.
        let is_owners = |job: &Job| {
            let uid = mail.variable("SLURM_JOB_UID").and_then(|uid| uid.parse().ok());
            uid.is_none() || uid == job.info.uid
        };
        Ok(last.filter(is_owners))
    };
    let array =
        mail.variable("SLURM_ARRAY_JOB_ID").filter(|_| mail.subject.starts_with("Slurm Array Summary"));
    let Some(leader) = array.or(mail.variable("SLURM_HET_JOB_ID")) else {
        let restarts = mail.variable("SLURM_JOB_RESTART_COUNT").and_then(|count| count.parse().ok());
        let is_meant = |job: &Job| job.info.attempt >= restarts.unwrap_or(0) && age(job.end) < GIVE_UP_AFTER;
        let job = last_attempt(id)?.filter(is_meant).filter(|job| is_overdue || due::is_due(job, config));
        return Ok(job.map(|job| report_text(&jobs.conclude(job))));
    };
    // This mail is about several jobs and does not say how many, so wait the full time for them.
    if !is_overdue {
        return Ok(None);
    }
    let clusters = cluster.map(str::to_owned).into_iter().collect();
    let query = Query { jobs: vec![JobSelector::Id(leader.to_owned())], clusters, ..Query::default() };
    let ids = jobs.ids(&query)?;
    let mut parts = Vec::new();
    for id in ids.iter().take(MAX_REPORTS_PER_MAIL) {
        parts.extend(last_attempt(id)?.map(|job| report_text(&jobs.conclude(job))));
    }
    if ids.len() > MAX_REPORTS_PER_MAIL {
        parts.push(format!("`gpuacct list -j {leader}` shows all {} jobs.\n", ids.len()));
    }
    Ok(Some(parts.join("\n")))
}
