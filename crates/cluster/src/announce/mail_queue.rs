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
use sys::files;
use sys::log::Log;

use super::error::{AnnounceError, Result, cannot};
use super::mail::Mail;
use super::{GIVE_UP_AFTER, Shelf, age, shelf};

pub const WAITING: &str = "mail";
pub const SET_ASIDE: &str = "unsent";
/// The longest that a hung disk holds up one of slurmctld's mail threads.
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_FILE_BYTES: u64 = 1 << 20;
/// An array can have thousands of tasks.
const REPORTS_A_MAIL: usize = 10;

pub(super) fn add(dir: &Path, mail: &Mail) -> Result<()> {
    let path = dir.join(format!("{}-{}.{WAITING}", mail.time.as_nanosecond(), std::process::id()));
    let (contents, (sender, outcome)) = (serde_json::to_vec(mail).map_err(io::Error::from)?, mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        // A queue that is not there, such as an unmounted one, is one that no collector reads.
        let is_there = fs::metadata(path.with_file_name("."));
        sender.send(is_there.and_then(|_| files::replace_durably(&path, &contents, 0o600)))
    })?;
    let written = outcome.recv_timeout(WRITE_TIMEOUT).unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    written.map_err(cannot("queue mail in", dir))
}

/// Sends the mails that are due, and returns their number.
pub(super) fn drain(dir: &Path, config: &Config, shelf: Option<&Shelf>, log: &Log) -> usize {
    let mut paths: Vec<PathBuf> = match fs::read_dir(dir) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(error) => {
            log.warn(format!("cannot read the mail queue {}: {error}", dir.display()));
            return 0;
        }
    };
    paths.retain(|path| path.extension().is_some_and(|extension| extension == WAITING));
    paths.sort();
    let (began, mut sent) = (Instant::now(), 0);
    for path in paths {
        match send_if_due(&path, config, shelf, log) {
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

/// The file goes only once its mail has: a crash may repeat a mail, but never loses one.
fn send_if_due(path: &Path, config: &Config, shelf: Option<&Shelf>, log: &Log) -> Result<bool> {
    let Some(file) = claim(path).map_err(cannot("read", path))? else {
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
    let report = match (mail.ended_job(), shelf) {
        (None, _) => Some(String::new()),
        (Some(id), Some(shelf)) => {
            report(&mail, id, shelf, is_overdue).inspect_err(|error| log.warn(error)).unwrap_or_default()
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

/// None if a second `collect` has the mail in hand, or has sent it.
fn claim(path: &Path) -> io::Result<Option<File>> {
    // Over NFS, only a writer can lock.
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = match OpenOptions::new().read(true).write(true).custom_flags(flags).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    let is_taken = matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock));
    Ok((!is_taken && path.exists()).then_some(file))
}

/// What the mail should carry, or none while it is worth waiting.
fn report(mail: &Mail, id: &str, shelf: &Shelf, is_overdue: bool) -> Result<Option<String>> {
    let cluster = mail.variable("SLURM_CLUSTER_NAME");
    let last_attempt = |id: &str| -> Result<Option<Job>> {
        let mut attempts = shelf.attempts(id)?.into_iter();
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
        let job = last_attempt(id)?.filter(is_meant).filter(|job| is_overdue || shelf.is_due(job));
        return Ok(job.map(|job| shelf::text(&shelf.conclude(job))));
    };
    // One mail for several jobs, and nothing says how many: give them all the time there is.
    if !is_overdue {
        return Ok(None);
    }
    let clusters = cluster.map(str::to_owned).into_iter().collect();
    let query = Query { jobs: vec![JobSelector::Id(leader.to_owned())], clusters, ..Query::default() };
    let mut ids = shelf.archive.job_ids(&query)?;
    ids.sort_by(|a, b| natord::compare(a, b));
    let mut parts = Vec::new();
    for id in ids.iter().take(REPORTS_A_MAIL) {
        parts.extend(last_attempt(id)?.map(|job| shelf::text(&shelf.conclude(job))));
    }
    if ids.len() > REPORTS_A_MAIL {
        parts.push(format!("`gpuacct list -j {leader}` shows all {} jobs.\n", ids.len()));
    }
    Ok(Some(parts.join("\n")))
}
