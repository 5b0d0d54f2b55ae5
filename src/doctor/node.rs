//! The node's recording: its sampler, its store and its log.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::de::IgnoredAny;

use super::Exam;
use super::access::files_named;
use super::exam::Age;
use super::finding::{fault, note, ok, reaching, warning};
use crate::config::Config;
use crate::database::{DatabaseError, Fault};
use crate::log;
use crate::metrics::human;
use crate::sampler::{self, Ring, RuntimeDir};
use crate::store::{self, Store};
use crate::summary::Record;

const START: &str = "Run `systemctl enable --now gpuacct-sampler`, and see gpuacct.log for why none runs";
/// A record that is younger than this is merely under way.
const USUAL_DELAY: Duration = Duration::from_mins(2);
/// Counting further would only take time.
const MOST_COUNTED: usize = 1000;
const RECENT: SignedDuration = SignedDuration::from_hours(24);
const MESSAGES_SHOWN: usize = 5;

pub fn check_sampler(exam: &Exam) {
    let (config, runtime) = (&exam.config, RuntimeDir::new(&exam.config.runtime_dir));
    if !exam.may_run_jobs() {
        return note("only compute nodes need a sampler");
    }
    if Config::off_switch(config.path.as_deref()).exists() {
        return note("no sampler runs while the hooks are switched off");
    }
    if !exam.may_check("the sampler") {
        return;
    }
    let needs_unit = exam.slurm().is_some_and(|slurm| slurm.lists("PrologFlags", "RunInJob"));
    let until = Instant::now() + exam.limits.timeout / 2;
    let answer = loop {
        reaching("the sampler");
        let unattended = match sampler::ring(&runtime, Ring::Notice, until) {
            Ok(answer) => break answer,
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                let mend = format!(
                    "Kill the process in {}; another takes up its jobs",
                    runtime.pid_file().display()
                );
                return fault("the sampler runs, but does not answer", mend);
            }
            Err(_) => runtime.notices().len() + open_runs(exam),
        };
        match unattended {
            0 if needs_unit => {
                return fault("no sampler runs, and under RunInJob a hook's would die with its job", START);
            }
            0 => return ok("no sampler runs, and no job needs one; the next prolog starts it"),
            _ if Instant::now() > until => {
                return fault("no sampler runs, though jobs are waiting for one", START);
            }
            // One may be starting, or have been restarted.
            _ => std::thread::sleep(Duration::from_millis(200)),
        }
    };
    if answer.stuck_driver_calls > 0 {
        let calls = human::count(answer.stuck_driver_calls, "call");
        fault(
            format!("the sampler has {calls} stuck in the driver"),
            "See `dmesg`; drain the node, and reset the GPUs or reboot",
        );
    } else {
        ok("the sampler answers");
    }
    let ages = config.path.as_deref().and_then(Age::of_file).zip(Age::of_file(&runtime.pid_file()));
    if ages.is_some_and(|(settings, sampler)| settings.0 + Duration::from_secs(1) < sampler.0) {
        let mend =
            format!("Send SIGTERM to the process in {}; its jobs carry on", runtime.pid_file().display());
        warning("the configuration has changed since the sampler started", mend);
    }
}

/// A store that cannot be read is the next check's business.
fn open_runs(exam: &Exam) -> usize {
    reaching(store::path(&exam.config.state_dir).display());
    let store = Store::read(&exam.config.state_dir).ok().flatten();
    store.and_then(|store| store.open_runs::<IgnoredAny>(drop).ok()).map_or(0, |runs| runs.len())
}

pub fn check_store(exam: &Exam) {
    let (dir, path) = (&exam.config.state_dir, store::path(&exam.config.state_dir));
    reaching(path.display());
    let is_aside =
        |name: &str| name.contains(".corrupt-") && !name.ends_with("-wal") && !name.ends_with("-shm");
    for aside in files_named(dir, is_aside) {
        warning(
            format!("a corrupt database was set aside as {}", aside.display()),
            "Check the disk, then move or remove the file",
        );
    }
    let unsaved =
        files_named(&RuntimeDir::new(&exam.config.runtime_dir).shelter(), |name| !name.starts_with('.'));
    if !unsaved.is_empty() {
        let message = format!(
            "the store has not taken {}, which a reboot would lose",
            human::count(unsaved.len(), "run")
        );
        warning(message, "See the checks `directories` and `log`. The sampler tries again");
    }
    if !path.exists() {
        return note("no job has been recorded on this host");
    }
    if exam.may_check("the store")
        && let Err(error) = read_store(exam)
    {
        fault(&error, mend_for(&error));
    }
}

fn read_store(exam: &Exam) -> Result<(), DatabaseError> {
    let Some(store) = Store::read(&exam.config.state_dir)? else {
        return Ok(());
    };
    let damaged = |problem| warning(problem, "Check the disk. Only that run is lost");
    let open = store.open_runs::<IgnoredAny>(damaged)?.len();
    let is_archived = check_backlog(exam, &store.outbox(damaged)?, "the node's archive", "archive");
    if check_backlog(exam, &store.outbound(MOST_COUNTED, damaged)?, "`cluster.deliver_to`", "delivery")
        && is_archived
    {
        ok(format!("the store has {}, and no backlog", human::count(open, "open run")));
    }
    Ok(())
}

fn check_backlog(exam: &Exam, records: &[Record], destination: &str, its_check: &str) -> bool {
    let oldest = records.iter().map(|record| record.end).min().map(Age::of);
    let Some(age) = oldest.filter(|age| age.0 >= USUAL_DELAY.min(exam.limits.max_delay)) else {
        return true;
    };
    let more = if records.len() == MOST_COUNTED { " or more" } else { "" };
    let say = if age.0 >= exam.limits.max_delay { fault } else { warning };
    say(
        format!(
            "the backlog for {destination} is {}{more}, the oldest from {age} ago",
            human::count(records.len(), "record")
        ),
        format!(
            "See the checks `{its_check}` and `log`. The records are kept, and a running sampler tries again"
        ),
    );
    false
}

pub fn mend_for(error: &DatabaseError) -> &'static str {
    match error.fault {
        Fault::Newer { .. } => "Upgrade gpuacct on this host",
        Fault::Server(_) => {
            "Check the server, its pg_hba.conf, the role ($PGUSER) and `cluster.password_file`"
        }
        _ if error.is_corruption() => {
            "Check the disk. On a node, the next sampler sets the file aside; elsewhere, move it away and run `gpuacct collect`"
        }
        _ if error.is_busy() => "End the process that keeps it locked; `fuser` names it",
        _ => "Check the file's mode, and its disk",
    }
}

/// Never a fault, because what is logged may long be over.
pub fn check_log(exam: &Exam) {
    let dir = &exam.config.state_dir;
    reaching(dir.display());
    if !exam.may_check("the log") {
        return;
    }
    let mend = format!("See gpuacct.log in {}, and syslog under the tag gpuacct", dir.display());
    match log::written_since(dir, Timestamp::now() - RECENT) {
        Err(error) => warning(format!("cannot read the log: {error}"), mend),
        Ok(lines) if lines.is_empty() => ok("hooks and the sampler have logged nothing in the last day"),
        Ok(lines) => {
            let mut newest: Vec<&(Timestamp, String)> = Vec::new();
            for line in lines.iter().rev() {
                if newest.len() < MESSAGES_SHOWN && newest.iter().all(|(_, shown)| *shown != line.1) {
                    newest.push(line);
                }
            }
            let shown: String =
                newest.iter().map(|(time, text)| format!("\n{} ago, {text}", Age::of(*time))).collect();
            warning(
                format!("the last day has {}; the newest:{shown}", human::count(lines.len(), "logged error")),
                mend,
            );
        }
    }
}
