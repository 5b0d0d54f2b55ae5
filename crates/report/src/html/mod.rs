//! The report as one file that needs no network and no script, to attach to a ticket.
//!
//! Its words and figures are the text report's; only the charts are its own. The template
//! escapes every value, and what it writes is also well-formed XML.

mod band;
mod chart;
mod heat;
mod overlay;
mod time_axis;

use askama::Template;
use chart::Timelines;
use heat::HeatMap;
use jiff::tz::TimeZone;
use model::metrics::human;
use model::text::plain;
use model::{Job, Severity, TimeClass};
pub use overlay::comparison;

use crate::findings::{Verdicts, WordedFinding};
use crate::table::{Align, DASH, Table};
use crate::text::bars::{self, Bar};
use crate::text::heading::{self, Heading};
use crate::text::{budget, footer, full, instrumentation, sparklines, tables};

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    title: String,
    attempts: Vec<Attempt<'a>>,
    sum_of_attempts: Option<String>,
}

struct Attempt<'a> {
    job: &'a Job,
    heading: Heading,
    verdicts: Verdicts<'a>,
    budget: Option<(String, Vec<budget::Row>)>,
    bars: Vec<Bar>,
    timelines: Option<Timelines>,
    heat_map: Option<HeatMap>,
    tables: Vec<Table>,
    instrumentation: Vec<Table>,
    /// Further tables that start folded away, each lot under its label.
    folded: Vec<(&'static str, Vec<Table>)>,
    topics: Vec<(&'static str, Vec<String>)>,
}

impl<'a> Attempt<'a> {
    fn new(job: &'a Job, all: &[Job], full: bool) -> Self {
        let all_fit = tables::all_fit(job);
        let every_row = (!all_fit).then(|| ("Every row", tables::of(job, true)));
        let every_region = (!instrumentation::all_fit(job))
            .then(|| ("Every region and statistic", instrumentation::tables(job, true)));
        let every_figure = full.then(|| ("Every figure, with its source and coverage", full::tables(job)));
        let has_timelines = sparklines::has_enough_readings(job);
        Self {
            job,
            heading: Heading::of(job, all),
            verdicts: Verdicts::of(job),
            budget: budget::title(&job.gpu_time).map(|title| (title, budget::rows(job))),
            bars: bars::of(job),
            timelines: has_timelines.then(|| Timelines::of(job)).flatten(),
            heat_map: has_timelines.then(|| HeatMap::of(job)).flatten(),
            tables: tables::of(job, all_fit),
            instrumentation: instrumentation::tables(job, false),
            folded: every_row.into_iter().chain(every_region).chain(every_figure).collect(),
            topics: footer::topics(job, full),
        }
    }

    /// A ticket's reader may be in another time zone than its writer.
    fn zone(&self) -> String {
        self.job.start.to_zoned_datetime(TimeZone::system()).strftime("UTC%:z").to_string()
    }
}

pub fn severity_class(finding: &WordedFinding) -> &'static str {
    match finding.severity {
        Severity::Fault => "fault",
        Severity::Warning => "warning",
        Severity::Note => "note",
    }
}

/// The style sheet's class for the colour of a class of time.
pub fn time_class(class: &TimeClass) -> &'static str {
    class.key().trim_end_matches("_seconds")
}

pub fn report(jobs: &[Job], full: bool) -> String {
    let attempts: Vec<_> = jobs.iter().map(|job| Attempt::new(job, jobs, full)).collect();
    let title = attempts.last().map(|attempt| attempt.heading.title.join(" ")).unwrap_or_default();
    let page = Page { title, attempts, sum_of_attempts: heading::sum_of_attempts(jobs) };
    without_controls(&page)
}

/// Renders a page. A template's escaping leaves control characters and changes of direction alone.
pub fn without_controls(page: &impl ToString) -> String {
    page.to_string().split('\n').map(|line| plain(line) + "\n").collect()
}
