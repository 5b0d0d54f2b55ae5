//! Whether reports can reach their jobs' owners.

use std::path::Path;

use cluster::announce::mail_queue::{SET_ASIDE, WAITING};
use model::metrics::human;
use sys::dirs::files_named;

use super::context::Age;
use super::finding::{fault, note, ok, reaching, warning};
use super::{CheckContext, access};

const DEFAULT_MIN_JOB_AGE: u64 = 300;

pub fn check(context: &CheckContext) {
    let settings = &context.config.announce;
    if !settings.output_file && !settings.admin_comment && settings.mail_queue.is_none() {
        return note("no way of announcing reports is switched on");
    }
    let Some(collector) = &settings.collector else {
        return warning(
            "nothing is announced, because `announce.collector` is not set",
            "Set it to one collector's name",
        );
    };
    let kept = context.slurm().map(|slurm| {
        slurm.value("MinJobAge").and_then(|age| age.parse().ok()).unwrap_or(DEFAULT_MIN_JOB_AGE)
    });
    if let Some(seconds) =
        kept.filter(|seconds| settings.output_file && (1..=settings.wait.as_secs()).contains(seconds))
    {
        warning(
            format!(
                "Slurm forgets a job's output file after {seconds} s, which `announce.wait` does not stay below"
            ),
            "Lower `announce.wait`, or raise MinJobAge",
        );
    }
    if context.config.cluster.collector_name() != *collector {
        return note(format!("the collector `{collector}` announces reports; check there"));
    }
    if settings.mail_queue.as_ref().is_none_or(|queue| check_mail(context, queue)) {
        ok("this host's collector announces reports");
    }
}

fn check_mail(context: &CheckContext, queue: &Path) -> bool {
    let (name, program) = (queue.display(), &context.config.announce.mail_program);
    reaching(&name);
    let with_ending = |ending: &str| files_named(queue, |file| file.ends_with(&format!(".{ending}")));
    let allowed = context.config.announce.wait.saturating_add(context.limits.max_delay);
    let overdue = with_ending(WAITING)
        .iter()
        .filter_map(|mail| Age::of_file(mail))
        .filter(|age| age.0 >= allowed)
        .count();
    let unsent = with_ending(SET_ASIDE).len();
    if !queue.is_dir() {
        fault(format!("the mail queue {name} does not exist"), format!("install -d -o slurm -m 700 {name}"));
    } else if access::mode(queue).is_some_and(|mode| mode & 0o002 != 0) {
        fault(format!("any user can write to the mail queue {name}"), format!("chmod 700 {name}"));
    } else if !program.is_file() {
        fault(
            format!("there is no {}", program.display()),
            "Install a mail program, or correct `announce.mail_program`",
        );
    } else if overdue > 0 {
        fault(
            format!("{name} holds {}", human::count(overdue, "overdue mail")),
            "See whether gpuacct-collect runs, and its journal",
        );
    } else if unsent > 0 {
        let mend = format!(
            "See gpuacct-collect's journal. Renaming *.{SET_ASIDE} to *.{WAITING} gives each one more try"
        );
        warning(format!("{name} holds {}", human::count(unsent, "unsent mail")), mend);
    } else {
        return true;
    }
    false
}
