//! A job's timelines as CSV, with a row for each GPU or node in each stretch of time.

use jiff::Timestamp;
use model::metrics::{FINE_BUCKETS, Metric, Scope};
use model::{Figures, Job};

use crate::csv::{line, number, optional_text, text};

fn metrics() -> impl Iterator<Item = &'static Metric> {
    Metric::reported().filter(|metric| metric.buckets > 0)
}

pub fn table(jobs: &[Job]) -> String {
    let named = [
        "cluster",
        "job_id",
        "attempt",
        "time",
        "elapsed_seconds",
        "seconds",
        "subject",
        "node",
        "gpu",
        "uuid",
    ];
    // A total's timeline is its rate.
    let heading =
        |metric: &Metric| format!("{}{}", metric.name, if metric.is_total() { "_per_second" } else { "" });
    let mut table = line(named.map(str::to_owned).into_iter().chain(metrics().map(heading)));
    for job in jobs {
        for node in &job.nodes {
            let (name, none) = (text(&node.name), String::new);
            let span = [node.start, node.end].map(|time| time.as_duration().as_secs_f64());
            for gpu in job.gpus_of(&node.name) {
                let own = [
                    "gpu".to_owned(),
                    name.clone(),
                    gpu.identity().label(),
                    optional_text(&gpu.identity().uuid),
                ];
                table.extend(rows(job, span, own, gpu.figures(), true));
            }
            table.extend(rows(job, span, ["node".to_owned(), name, none(), none()], &node.metrics, false));
        }
    }
    table
}

/// The rows of one GPU or node, whose run lasted between two Unix times. A gap has no row.
fn rows(job: &Job, [start, end]: [f64; 2], own: [String; 4], figures: &Figures, is_gpu: bool) -> Vec<String> {
    let timeline =
        |metric: &Metric| figures.timeline(metric).filter(|_| (metric.scope == Scope::Gpu) == is_gpu);
    let fine = metrics().filter(|metric| metric.buckets == FINE_BUCKETS).filter_map(timeline);
    let Some(step) = fine.map(|series| series.step.max(1)).max() else { return Vec::new() };
    let row = |edge: i64| {
        let (from, to) = ((edge as f64).max(start), ((edge + step) as f64).min(end));
        let values: Vec<_> = metrics().map(|metric| timeline(metric)?.mean_between(from, to)).collect();
        values.iter().flatten().next()?;
        let shared = [
            text(&job.info.cluster),
            text(&job.info.job_id),
            job.info.attempt.to_string(),
            format!("{:.3}", Timestamp::from_millisecond((from * 1e3).round() as i64).ok()?),
            number(Some(from - job.span().0)),
            number(Some(to - from)),
        ];
        Some(line(shared.into_iter().chain(own.clone()).chain(values.into_iter().map(number))))
    };
    ((start as i64).div_euclid(step) * step..end.ceil() as i64)
        .step_by(step as usize)
        .filter_map(row)
        .collect()
}
