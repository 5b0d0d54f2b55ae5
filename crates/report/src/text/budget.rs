//! Where the GPU time of a job, or of several, went.

use model::metrics::human::{count, duration, gpu_time, percent};
use model::{GpuTime, Job, Source, TimeClass};

use super::bars::picture;
use super::{BOLD, CYAN, DIM, GREEN, Lines, YELLOW, paint};
use crate::table::{WIDTH, cut};

/// A class with a smaller share of the allocation than this gets no row. Working always has one.
const LEAST_SHARE: f64 = 0.005;

pub struct Row {
    pub class: TimeClass,
    pub ratio: f64,
    /// In the unit of the title.
    pub amount: String,
    pub remark: String,
}

/// `None` without any GPU time.
pub fn title(time: &GpuTime) -> Option<String> {
    let estimated = if time.source == Source::Estimated { ", estimated from timelines" } else { "" };
    (time.total() > 0.0).then(|| format!("Where the {} went{estimated}", gpu_time(time.total())))
}

pub fn rows(job: &Job) -> Vec<Row> {
    rows_of(&job.gpu_time, |class| remark(job, class))
}

/// Working, and then the other classes from the largest.
pub fn rows_of(time: &GpuTime, remark: impl Fn(TimeClass) -> String) -> Vec<Row> {
    let total = time.total();
    let mut classes = TimeClass::ALL.to_vec();
    classes.retain(|class| *class == TimeClass::Working || time[*class] >= LEAST_SHARE * total);
    classes[1..].sort_by(|a, b| time[*b].total_cmp(&time[*a]));
    let (unit, name) = match total {
        ..60.0 => (1.0, "s"),
        ..1800.0 => (60.0, "min"),
        _ => (3600.0, "h"),
    };
    let decimals = if total < 10.0 * unit { 2 } else { 1 };
    let row = |class| Row {
        class,
        ratio: time[class] / total,
        amount: format!("{:.decimals$} {name}", time[class] / unit),
        remark: remark(class),
    };
    classes.into_iter().map(row).collect()
}

pub fn meaning(class: TimeClass) -> &'static str {
    match class {
        TimeClass::Working => "kernels at work",
        TimeClass::Starved => "gaps between kernels",
        TimeClass::Waiting => "spinning on a peer",
        TimeClass::Throttled => "from a lowered clock",
        TimeClass::Startup => "before the first work",
        TimeClass::Paused => "pauses in the work",
        TimeClass::Tail => "after the last work",
        TimeClass::Unused => "on GPUs that never worked",
        TimeClass::Suspended => "not held against the job",
        TimeClass::Unmeasured => "without a reading",
    }
}

fn remark(job: &Job, class: TimeClass) -> String {
    let worst = job.gpus.iter().max_by(|a, b| a.gpu_time[class].total_cmp(&b.gpu_time[class]));
    let Some(pauses) = worst.map(|gpu| &gpu.activity.pauses).filter(|_| class == TimeClass::Paused) else {
        return meaning(class).to_owned();
    };
    let longest = pauses.iter().map(|group| group.longest_seconds).fold(0.0, f64::max);
    match pauses.iter().map(|group| group.count as usize).sum() {
        1 => format!("1 pause of {}", duration(longest)),
        pauses => format!("{}, longest {}", count(pauses, "pause"), duration(longest)),
    }
}

pub(super) fn lines(job: &Job) -> Lines {
    lines_of(&job.gpu_time, |class| remark(job, class))
}

pub(crate) fn lines_of(time: &GpuTime, remark: impl Fn(TimeClass) -> String) -> Lines {
    let Some(title) = title(time) else { return Lines::new() };
    let rows = rows_of(time, remark);
    let width = rows.iter().map(|row| row.amount.len()).max().unwrap_or(0);
    let line = |Row { class, ratio, amount, remark }: &Row| {
        let style = match class {
            TimeClass::Working => GREEN,
            _ if class.is_loss() => YELLOW,
            _ => CYAN,
        };
        let (label, share) = (class.metric().label, percent(*ratio));
        let start = format!("  {label:<11} {} {share:>4}  {amount:>width$}  ", picture(*ratio, style));
        let room = WIDTH - textwrap::core::display_width(&start);
        start + &paint(DIM, &cut(remark, room))
    };
    std::iter::once(paint(BOLD, &title)).chain(rows.iter().map(line)).collect()
}
