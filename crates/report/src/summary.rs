//! Many jobs as one.

use analysis::Period;
use analysis::measure::{self, Measure};
use analysis::summary::{Member, Odd, Oddity, Spread, Summary};
use anstyle::Style;
use model::metrics::human::{self, count, duration, percent};
use model::text::json_text;
use model::{Code, TimeClass};
use serde_json::{Value, json};

use crate::findings::next_time;
use crate::overview::{
    BOLD, DIM, Fields, Lines, csv_table, fields, number, object, page, period_in_words, wrapped,
};
use crate::table::{Column, Table, WIDTH};
use crate::text::{budget, lay_out, verdict};
use crate::{TableFormat, paint};

/// Text names so many of the jobs that are odd in one way, and counts the rest.
const ODD_NAMED: usize = 5;

/// `full` names every odd job in text, as JSON always does.
pub fn render(summary: &Summary, format: TableFormat, full: bool, colour: bool) -> String {
    match format {
        TableFormat::Text => text(summary, full, colour),
        TableFormat::Json => json_text(&json(summary)),
        TableFormat::Csv => {
            csv_table(&spread_fields(None), summary.spreads.iter().map(|spread| spread_fields(Some(spread))))
        }
    }
}

/// The text that leads the report of an array, and says how to see any one task.
pub fn before_reports(summary: &Summary, is_followed: bool, full: bool, colour: bool) -> String {
    let example = &summary.members[summary.odd.first().map_or(0, |odd| odd.member)].id;
    let hint =
        wrapped(Style::new(), "More    ", &format!("gpuacct report {example}      (or any other task)"));
    let rule = Vec::from_iter(is_followed.then(|| paint(DIM, &"=".repeat(WIDTH)) + "\n"));
    text(summary, full, colour) + "\n" + &page(vec![hint, rule], colour)
}

fn noun(summary: &Summary) -> &'static str {
    if summary.families.iter().all(|family| family.array.is_some()) { "task" } else { "job" }
}

/// Without a spread they have no values, which serves for a heading.
fn spread_fields(spread: Option<&Spread>) -> Fields {
    fields([
        ("name", json!(spread.map(|spread| spread.measure.name))),
        ("statistic", json!(spread.map(|spread| spread.measure.statistic))),
        ("jobs", json!(spread.map(|spread| spread.jobs))),
        ("min", number(spread.map(|spread| spread.min))),
        ("median", number(spread.map(|spread| spread.median))),
        ("max", number(spread.map(|spread| spread.max))),
    ])
}

fn json(summary: &Summary) -> Value {
    let oddity = |oddity: &Oddity| match oddity {
        Oddity::Ending => json!({"name": "state"}),
        Oddity::Outlier { measure, value, median } => {
            json!({"name": measure.name, "value": number(Some(*value)), "median": number(Some(*median))})
        }
        Oddity::Finding(code) => json!({"name": "finding", "value": code}),
    };
    let odd = |odd: &Odd| {
        let member = &summary.members[odd.member];
        json!({"job_id": member.id, "reason": reason(summary, odd), "state": member.state,
               "node_list": member.nodes, "oddities": Vec::from_iter(odd.oddities.iter().map(oddity))})
    };
    let findings = findings(summary).into_iter().map(|(code, jobs, lost)| {
        object(fields([("code", json!(code)), ("jobs", json!(jobs)), ("lost_gpu_seconds", number(lost))]))
    });
    object(fields([
        ("version", json!(1)),
        ("jobs", json!(summary.members.len())),
        ("attempts", json!(summary.attempts)),
        ("attempts_missing_nodes", json!(summary.attempts_missing_nodes)),
        ("array_job_id", json!(summary.array())),
        ("name", json!(summary.name)),
        ("start", json!(summary.span.map(|span| span.from))),
        ("end", json!(summary.span.map(|span| span.to))),
        ("states", summary.states().into_iter().collect()),
        ("gpu_seconds", number(Some(summary.gpu_time.total()))),
        ("gpu_energy_joules", number(summary.joules)),
        ("gpu_energy_coverage_ratio", number(energy_coverage(summary))),
        ("gpu_time", json!(summary.gpu_time)),
        ("spread", summary.spreads.iter().map(|spread| object(spread_fields(Some(spread)))).collect()),
        ("findings", findings.collect()),
        ("odd", odd_by_kind(summary).into_iter().flatten().map(odd).collect()),
        ("next_time", json!(next_time::options(&summary.requests))),
    ]))
}

fn energy_coverage(summary: &Summary) -> Option<f64> {
    let held = summary.gpu_time.total();
    (held > 0.0).then(|| summary.metered_gpu_seconds / held)
}

/// Each fault and warning with its number of jobs and the GPU time that it cost, the costliest first.
fn findings(summary: &Summary) -> Vec<(Code, usize, Option<f64>)> {
    let mut all = Vec::from_iter(
        summary.findings.iter().map(|(code, found)| (*code, found.jobs, found.lost_gpu_seconds)),
    );
    all.sort_by(|a, b| b.2.unwrap_or(0.0).total_cmp(&a.2.unwrap_or(0.0)).then(b.1.cmp(&a.1)));
    all
}

/// Groups the jobs that are odd in the same way. The rarest way comes first, so that a thousand cancelled
/// tasks do not hide the one that was slow.
fn odd_by_kind(summary: &Summary) -> Vec<Vec<&Odd>> {
    let kind = |odd: &Odd| match odd.oddities[0] {
        Oddity::Ending => summary.members[odd.member].state.to_string(),
        Oddity::Outlier { measure, value, median } => format!("{} {}", measure.name, value > median),
        Oddity::Finding(code) => code.name(),
    };
    let mut kinds: Vec<(String, Vec<&Odd>)> = Vec::new();
    for (name, odd) in summary.odd.iter().map(|odd| (kind(odd), odd)) {
        match kinds.iter_mut().find(|(known, _)| *known == name) {
            Some((_, jobs)) => jobs.push(odd),
            None => kinds.push((name, vec![odd])),
        }
    }
    kinds.sort_by_key(|(_, jobs)| jobs.len());
    kinds.into_iter().map(|(_, jobs)| jobs).collect()
}

/// Words a figure that is far from what is usual. An odd ending has told the elapsed time already.
fn outlier(member: &Member, measure: &Measure, value: f64, median: f64) -> String {
    let [own, usual] = [value, median].map(measure.show);
    let longer = format!("{:.1} times the usual {usual}", value / median);
    match measure {
        _ if *measure == measure::BUSY => format!("was {own} busy against the usual {usual}"),
        _ if *measure == measure::GPU_MEMORY => format!("used {own} of GPU memory against the usual {usual}"),
        _ if *measure == measure::HOST_MEMORY => {
            format!("used {own} of host memory against the usual {usual}")
        }
        _ if value < median => format!("took only {own} against the usual {usual}"),
        _ if member.is_sound() => format!("took {own}, {longer}"),
        _ if member.state.is_over() => longer,
        _ => format!("has run for {own}, {longer}"),
    }
}

/// Says what is odd about a job, and then where it ran.
fn reason(summary: &Summary, odd: &Odd) -> String {
    let member = &summary.members[odd.member];
    let (mut clauses, mut finding) = (Vec::new(), String::new());
    for oddity in &odd.oddities {
        match *oddity {
            Oddity::Ending => clauses.push(format!("{} after {}", member.state, duration(member.seconds))),
            Oddity::Outlier { measure, value, median } => {
                clauses.push(outlier(member, measure, value, median))
            }
            Oddity::Finding(code) if clauses.is_empty() => {
                clauses.push(format!("has the finding {}", code.name()))
            }
            Oddity::Finding(code) => finding = format!(" [{}]", code.name()),
        }
    }
    let models = member.models.as_deref().filter(|_| member.models != summary.usual_models);
    let place = [
        (member.attempt > 0).then(|| format!(", in attempt {}", member.attempt)),
        (!member.nodes.is_empty()).then(|| format!(", on {}", member.nodes)),
        models.map(|models| format!(" ({})", crate::vendor::short_model(models))),
    ];
    clauses.join(", ") + &String::from_iter(place.into_iter().flatten()) + &finding
}

fn heading(summary: &Summary) -> Lines {
    let users = std::collections::BTreeSet::from_iter(summary.families.iter().map(|family| &family.user));
    let owner = match Vec::from_iter(users)[..] {
        [only] => only.clone(),
        ref all => Some(count(all.len(), "user")),
    };
    let title = [summary.array().map(|id| format!("Array {id}")), summary.name.clone(), owner];
    let title = Vec::from_iter(title.into_iter().flatten()).join("  ");
    let states = summary.states().into_iter().map(|(state, jobs)| format!(", {jobs} {state}"));
    let jobs = count(summary.members.len(), noun(summary)) + &String::from_iter(states);
    let first = if title.is_empty() { jobs } else { format!("{title}: {jobs}") };

    let period =
        Period { since: summary.span.map(|span| span.from), until: summary.span.map(|span| span.to) };
    let rough = if summary.is_energy_rough { "~" } else { "" };
    let energy = summary.joules.map(|joules| format!(", {rough}{} (GPUs),", human::energy(joules)));
    let used = match summary.gpu_time.total() {
        0.0 => "No GPU time".to_owned(),
        seconds => human::gpu_time(seconds) + &energy.unwrap_or_default(),
    };
    [wrapped(BOLD, "", &first), wrapped(Style::new(), "", &format!("{used} {}", period_in_words(period)))]
        .concat()
}

fn spreads(summary: &Summary) -> Lines {
    let over = summary.members.iter().filter(|member| member.state.is_over()).count();
    let shown = Vec::from_iter(summary.spreads.iter().filter(|spread| spread.max > 0.0));
    let cells =
        |cell: &dyn Fn(&Spread) -> String| Vec::from_iter(shown.iter().map(|spread| Some(cell(spread))));
    let remark = |spread: &Spread| match spread.jobs {
        jobs if jobs < over => format!("of {}", count(jobs, noun(summary))),
        _ => String::new(),
    };
    let columns = vec![
        Column::left("", cells(&|spread| spread.measure.label.to_owned())),
        Column::right("", "least", cells(&|spread| (spread.measure.show)(spread.min))),
        Column::right("", "median", cells(&|spread| (spread.measure.show)(spread.median))),
        Column::right("", "most", cells(&|spread| (spread.measure.show)(spread.max))),
        Column::left("", cells(&remark)),
    ];
    if shown.is_empty() { Lines::new() } else { lay_out(Table::new("", columns)) }
}

fn odd_jobs(summary: &Summary, full: bool) -> Lines {
    let noun = noun(summary);
    if summary.odd.is_empty() {
        let verdict = match summary.has_peers {
            true => format!("No {noun} stands out."),
            false => format!("Too few similar {noun}s have ended to tell whether one stands out."),
        };
        return wrapped(BOLD, "", &verdict);
    }
    let width = summary.odd.iter().map(|odd| summary.members[odd.member].id.len()).max().unwrap_or(0);
    let mut lines = wrapped(BOLD, "", &format!("Odd {noun}s"));
    for jobs in odd_by_kind(summary) {
        let named = if full { jobs.len() } else { jobs.len().min(ODD_NAMED) };
        for odd in &jobs[..named] {
            let label = format!("  {:width$}  ", model::text::plain(&summary.members[odd.member].id));
            lines.extend(wrapped(Style::new(), &label, &reason(summary, odd)));
        }
        let more = jobs.len() - named;
        lines.extend((more > 0).then(|| format!("  ... and {more} more like these, which --full shows")));
    }
    lines
}

fn findings_table(summary: &Summary) -> Lines {
    let all = findings(summary);
    let columns = vec![
        Column::left("Finding", all.iter().map(|(code, ..)| Some(code.name()))),
        Column::right(
            "",
            &format!("{}s", noun(summary)),
            all.iter().map(|(_, jobs, _)| Some(jobs.to_string())),
        ),
        Column::right("", "lost", all.iter().map(|(.., lost)| lost.map(human::gpu_time))).expendable(1),
    ];
    if all.is_empty() { Lines::new() } else { lay_out(Table::new("Faults and warnings", columns)) }
}

/// What a reader needs to know to trust the figures.
fn notes(summary: &Summary) -> Lines {
    let running = summary.members.iter().filter(|member| !member.state.is_over()).count();
    let counted = |number: usize, noun: &str, what: &str| {
        (number > 0).then(|| format!("{what}: {}.", count(number, noun)))
    };
    let coverage = energy_coverage(summary).filter(|share| summary.joules.is_some() && *share < 0.995);
    let notes = [
        counted(running, noun(summary), "Still running, and counted in the totals but not in the spread"),
        counted(
            summary.attempts - summary.members.len(),
            "attempt",
            "Requeued, and counted only in the totals",
        ),
        counted(summary.attempts_missing_nodes, "attempt", "Counted without a node that sent no record"),
        summary
            .may_lack_tasks
            .then(|| "The filters may leave out tasks; -j alone shows a whole array.".to_owned()),
        coverage.map(|share| format!("The energy covers {} of the GPU time.", percent(share))),
    ];
    notes.iter().flatten().flat_map(|note| wrapped(Style::new(), "", note)).collect()
}

fn advice(summary: &Summary) -> Lines {
    let options = next_time::options(&summary.requests);
    let mut lines = Lines::new();
    if !options.is_empty() {
        lines.extend(verdict::next_time(&format!("#SBATCH {}", options.join(" "))));
    }
    let busy = summary.spreads.iter().find(|spread| *spread.measure == measure::BUSY);
    let smaller =
        summary.requests.gpu.and_then(|gpu| next_time::smaller_gpu(gpu, busy.map(|busy| busy.median)));
    lines.extend(smaller.iter().flat_map(|sentence| wrapped(Style::new(), "", sentence)));
    lines
}

fn text(summary: &Summary, full: bool, colour: bool) -> String {
    if summary.members.is_empty() {
        return "No such job is recorded.\n".to_owned();
    }
    let budget = budget::lines_of(&summary.gpu_time, |class: TimeClass| budget::meaning(class).to_owned());
    let sections = vec![
        heading(summary),
        spreads(summary),
        odd_jobs(summary, full),
        budget,
        findings_table(summary),
        notes(summary),
        advice(summary),
    ];
    page(sections, colour)
}
