//! Ranks' events and a job's timelines on one clock, written one process at a time.

mod chrome;
mod csv;

use std::io::{self, Write};

use jiff::Timestamp;
use model::instrumentation::{TracedEvent, TracedProcess, nanoseconds};
use model::metrics::{Metric, Scope};
use model::{Event, Figures, Job, JobGpu};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum TraceFormat {
    /// Chrome's trace format, for Perfetto
    Json,
    Csv,
}

/// A node's or a GPU's timelines.
pub struct Device<'a> {
    node: &'a str,
    gpu: Option<&'a JobGpu>,
    timelines: Vec<(&'static Metric, Vec<Bucket>)>,
}

/// A stretch of a timeline. One in which nothing was read has no mean.
struct Bucket {
    start_ns: i64,
    end_ns: i64,
    /// In base units; for a total, its rate per second.
    mean: Option<f32>,
}

pub trait TraceWriter {
    fn device(&mut self, device: &Device) -> io::Result<()>;
    fn process(&mut self, process: &TracedProcess, events: Vec<TracedEvent>) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

/// Nothing that is written may lie before `origin_ns`.
pub fn writer<'a>(
    format: TraceFormat,
    origin_ns: i64,
    out: impl Write + 'a,
) -> io::Result<Box<dyn TraceWriter + 'a>> {
    Ok(match format {
        TraceFormat::Json => Box::new(chrome::Chrome::begin(out, origin_ns)?),
        TraceFormat::Csv => Box::new(csv::Csv::begin(out, origin_ns)?),
    })
}

fn timestamp(nanoseconds: i64) -> Timestamp {
    Timestamp::from_nanosecond(nanoseconds.into()).unwrap_or_default()
}

/// Each node, followed by its GPUs.
pub fn devices(job: &Job) -> Vec<Device<'_>> {
    let mut devices = Vec::new();
    for node in &job.nodes {
        let (from_ns, to_ns) = (nanoseconds(node.start), nanoseconds(node.end));
        let timelines = |figures: &Figures, of_gpu: bool| {
            let timeline = |metric: &'static Metric| {
                let series = figures.timeline(metric).filter(|_| (metric.scope == Scope::Gpu) == of_gpu)?;
                let edge = |index: i64| (series.start + index * series.step).saturating_mul(1_000_000_000);
                let buckets = (0..).zip(&series.mean).map(|(index, mean)| Bucket {
                    start_ns: edge(index).max(from_ns),
                    end_ns: edge(index + 1).min(to_ns),
                    mean: *mean,
                });
                Some((metric, buckets.filter(|bucket| bucket.start_ns < bucket.end_ns).collect()))
            };
            Metric::reported().filter_map(timeline).collect()
        };
        devices.push(Device { node: &node.name, gpu: None, timelines: timelines(&node.metrics, false) });
        for gpu in job.gpus_of(&node.name) {
            devices.push(Device {
                node: &node.name,
                gpu: Some(gpu),
                timelines: timelines(gpu.figures(), true),
            });
        }
    }
    devices.retain(|device| !device.timelines.is_empty() || !device.events().is_empty());
    devices
}

impl Device<'_> {
    fn events(&self) -> &[Event] {
        self.gpu.map_or(&[], |gpu| &gpu.record.gpu.events)
    }
}

fn counter_name(metric: &Metric) -> String {
    format!("{}{}", metric.name, if metric.is_total() { "_per_second" } else { "" })
}

fn event_name(event: &Event) -> String {
    event.code.map_or(event.meaning.clone(), |code| format!("XID {code}, {}", event.meaning))
}
