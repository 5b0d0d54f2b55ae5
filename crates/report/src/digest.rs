//! The mails of `digest`: a user's losses, and the admins' totals and sick cards.

use analysis::digest::{Cause, Digest, LossyJob, UserLosses};
use analysis::health::{Card, Health, Verdict};
use config::Config;
use model::TimeClass;
use model::metrics::human::{count, gpu_time, percent};
use model::text::plain;

use crate::findings::WordedFinding;
use crate::letter::{Letter, WIDTH, fill, site_text};
use crate::overview::period_in_words;
use crate::table::{self, Column, cut};
use crate::text::budget::meaning;
use crate::vendor::short_model;

/// The admins' mail names this many users and cards at most.
const MAX_USERS: usize = 10;
const MAX_CARDS: usize = 20;

fn hours(seconds: f64) -> Option<String> {
    Some(format!("{:.1}", seconds / 3600.0))
}

fn name(cause: Cause) -> String {
    match cause {
        Cause::Finding(code) => code.name(),
        Cause::Class(class) => format!("{} time", class.metric().label.to_lowercase()),
    }
}

fn table(title: &str, columns: Vec<Column>) -> String {
    let (headings, rows) = table::render(columns, WIDTH - 2);
    headings.iter().chain(&rows).fold(title.to_owned(), |text, line| format!("{text}\n  {line}"))
}

pub fn to_user(digest: &Digest, user: &str, losses: &UserLosses, config: &Config) -> Letter {
    let (lost, period) = (gpu_time(losses.lost), period_in_words(digest.period));
    let opening = format!(
        "Your {} held {} {period}. Of those, {lost} ({}) were lost: the GPUs were yours, but did no work. \
         Sound jobs, and jobs that a node's fault held back, are not counted as losses.",
        count(losses.jobs as usize, "job"),
        gpu_time(losses.allocated),
        percent(losses.lost / losses.allocated),
    );
    let each = |cell: fn(&LossyJob) -> Option<String>| losses.worst.iter().map(cell);
    let worst = vec![
        Column::left("Job", each(|it| Some(it.job.display_id()))),
        Column::left("Name", each(|it| Some(cut(&plain(it.job.name.as_ref()?), 20)))).expendable(1),
        Column::right("GPU-hours", "held", each(|it| hours(it.allocated))),
        Column::right("", "lost", each(|it| hours(it.lost))),
        Column::left("Cause", each(|it| Some(name(it.cause)))),
    ];
    let mut paragraphs = vec![fill("", &opening), table("The jobs that lost most:", worst)];
    if let Some(total) = losses.commonest_cause() {
        let (job, id) = (&total.example, total.example.info.display_id());
        let (cause, jobs) = (name(total.cause), count(total.jobs as usize, "job"));
        let sum = format!("The commonest cause was {cause}, which cost {} in {jobs}.", gpu_time(total.lost));
        match total.cause {
            Cause::Class(class) => {
                paragraphs.push(fill("", &format!("{sum} That is time {}.", class_in_words(class))))
            }
            Cause::Finding(code) => {
                paragraphs.push(fill("", &format!("{sum} From the report of job {id}:")));
                let finding = job.findings.iter().find(|finding| finding.code == code);
                if let Some(words) = finding.map(|finding| WordedFinding::new(job, finding)) {
                    let action = format!("What to do: {}.", words.action);
                    let message = format!("In short, {}. {}", words.headline, words.message);
                    let parts = [Some(&*message), Some(&action), words.link];
                    paragraphs.extend(parts.into_iter().flatten().map(|text| fill("  ", text)));
                }
            }
        }
    }
    let help = config.advice.contact.as_ref().map(|contact| format!(" For help, write to {contact}."));
    let next = "`gpuacct JOB` shows where a job's time went, and what to try.";
    paragraphs.push(fill("", &format!("{next}{}", help.unwrap_or_default())));
    paragraphs.push(site_text(config.digest.text.as_deref(), &[("user", user)]));
    Letter::new(&format!("Your jobs lost {lost} {}", days(digest)), paragraphs)
}

/// Continues "That is time".
fn class_in_words(class: TimeClass) -> String {
    let preposition = if matches!(class, TimeClass::Starved | TimeClass::Paused) { "in " } else { "" };
    format!("{preposition}{}", meaning(class))
}

/// `from 2026-03-02 to 2026-03-08`, which is short enough for a subject.
fn days(digest: &Digest) -> String {
    let day = |time: jiff::Timestamp| time.to_zoned_datetime(jiff::tz::TimeZone::system()).date();
    // A period that ends at midnight has the day before as its last.
    let last = digest.period.until.map(|until| day(until - std::time::Duration::from_millis(1)));
    let ends = digest.period.since.map(day).zip(last);
    ends.map(
        |(first, last)| if first == last { format!("on {first}") } else { format!("from {first} to {last}") },
    )
    .unwrap_or_default()
}

/// `over_floor` is the number of users who get a digest of their own.
pub fn to_admins(digest: &Digest, health: &Health, over_floor: usize, config: &Config) -> Letter {
    let (time, period) = (digest.time, period_in_words(digest.period));
    let jobs = digest.users.values().map(|losses| losses.jobs as usize).sum();
    let lost = digest.users.values().fold(0.0, |sum, losses| sum + losses.lost);
    let opening = format!(
        "{} of {} held {} {period}. Jobs that were not sound lost {}, and {} a digest for losing over {}.",
        count(jobs, "job"),
        count(digest.users.len(), "user"),
        gpu_time(time.total()),
        gpu_time(lost),
        count(over_floor, "user") + if over_floor == 1 { " gets" } else { " get" },
        gpu_time(config.digest.min_lost_gpu_hours * 3600.0),
    );
    let mut paragraphs = vec![fill("", &opening)];
    let classes = Vec::from_iter(TimeClass::ALL.into_iter().filter(|class| time[*class] > 0.0));
    if !classes.is_empty() {
        let columns = vec![
            Column::left("", classes.iter().map(|class| Some(class.metric().label.to_owned()))),
            Column::right("", "GPU-hours", classes.iter().map(|class| hours(time[*class]))),
            Column::right(
                "",
                "Share",
                classes.iter().map(|class| Some(percent(time[*class] / time.total()))),
            ),
            Column::left("", classes.iter().map(|class| Some(meaning(*class).to_owned()))),
        ];
        paragraphs.push(table("Where the time went:", columns));
    }
    let mut users = Vec::from_iter(digest.users.iter().filter(|(_, losses)| losses.lost > 0.0));
    users.sort_by(|(_, a), (_, b)| b.lost.total_cmp(&a.lost));
    users.truncate(MAX_USERS);
    if !users.is_empty() {
        let each =
            |cell: fn(&UserLosses) -> Option<String>| users.iter().map(move |(_, losses)| cell(losses));
        let columns = vec![
            Column::left("User", users.iter().map(|(user, _)| Some((*user).clone()))),
            Column::right("", "Jobs", each(|it| Some(it.jobs.to_string()))),
            Column::right("GPU-hours", "held", each(|it| hours(it.allocated))),
            Column::right("", "lost", each(|it| hours(it.lost))),
            Column::left("Commonest cause", each(|it| Some(name(it.commonest_cause()?.cause)))),
        ];
        paragraphs.push(table("The users who lost most:", columns));
    }
    let sick = Vec::from_iter(health.cards.iter().filter(|card| card.verdict <= Verdict::Suspect));
    let seen = count(health.cards.len(), "card");
    paragraphs.push(match sick.len() {
        0 => format!("None of the {seen} that jobs held is faulty or suspect."),
        sick => format!("Faulty or suspect, of the {seen} that jobs held: {sick}."),
    });
    paragraphs.extend(sick.iter().take(MAX_CARDS).map(|card| sick_card(card)));
    paragraphs.push(fill("", "`gpuacct usage -a` and `gpuacct health` have the rest; give them -S and -E."));
    let subject =
        format!("GPU digest {}: {} lost, {}", days(digest), gpu_time(lost), count(sick.len(), "sick card"));
    Letter::new(&subject, paragraphs)
}

fn sick_card(card: &Card) -> String {
    let model = card.identity.model.as_deref().map(|model| format!(" ({})", short_model(model)));
    let name = format!("GPU {} on {}{}", card.identity.label(), card.node, model.unwrap_or_default());
    let reasons = card.reasons.iter().map(|reason| fill("    ", &reason.message));
    [fill("  ", &format!("{name}: {}", card.verdict.name()))]
        .into_iter()
        .chain(reasons)
        .collect::<Vec<_>>()
        .join("\n")
}
