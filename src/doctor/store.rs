//! The node's store, and the records that wait in it.

use std::time::Duration;

use model::Record;
use model::metrics::human;
use node::RuntimeDir;
use serde::de::IgnoredAny;
use storage::sqlite::{DatabaseError, StorageError};
use storage::store::{self, Store};

use super::CheckContext;
use super::access::files_named;
use super::context::Age;
use super::finding::{fault, note, ok, reaching, warning};

/// A record that is younger than this is merely under way.
const USUAL_DELAY: Duration = Duration::from_mins(2);
/// Counting further would only take time.
const MOST_COUNTED: usize = 1000;

pub fn check(context: &CheckContext) {
    let (dir, path) = (&context.config.state_dir, store::path(&context.config.state_dir));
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
        files_named(&RuntimeDir::new(&context.config.runtime_dir).spill(), |name| !name.starts_with('.'));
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
    if context.may_check("the store")
        && let Err(error) = read_store(context)
    {
        fault(&error, mend_for(&error));
    }
}

fn read_store(context: &CheckContext) -> Result<(), DatabaseError> {
    let Some(store) = Store::read(&context.config.state_dir)? else {
        return Ok(());
    };
    let damaged = |problem| warning(problem, "Check the disk. Only that run is lost");
    let open = store.open_runs::<IgnoredAny>(damaged)?.len();
    let is_archived = check_backlog(context, &store.outbox(damaged)?, "the node's archive", "archive");
    if check_backlog(context, &store.outbound(MOST_COUNTED, damaged)?, "`cluster.deliver_to`", "delivery")
        && is_archived
    {
        ok(format!("the store has {}, and no backlog", human::count(open, "open run")));
    }
    Ok(())
}

fn check_backlog(context: &CheckContext, records: &[Record], destination: &str, its_check: &str) -> bool {
    let oldest = records.iter().map(|record| record.end).min().map(Age::of);
    let Some(age) = oldest.filter(|age| age.0 >= USUAL_DELAY.min(context.limits.max_delay)) else {
        return true;
    };
    let more = if records.len() == MOST_COUNTED { " or more" } else { "" };
    let say = if age.0 >= context.limits.max_delay { fault } else { warning };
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
        StorageError::Newer { .. } => "Upgrade gpuacct on this host",
        StorageError::Server(_) => {
            "Check the server, its pg_hba.conf, the role ($PGUSER) and `cluster.password_file`"
        }
        _ if error.is_corruption() => {
            "Check the disk. On a node, the next sampler sets the file aside; elsewhere, move it away and run `gpuacct collect`"
        }
        _ if error.is_busy() => "End the process that keeps it locked; `fuser` names it",
        _ => "Check the file's mode, and its disk",
    }
}
