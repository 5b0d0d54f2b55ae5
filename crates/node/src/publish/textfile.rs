//! What node_exporter's textfile holds: running jobs, recently finished ones, and a heartbeat.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use config::PrometheusConfig;
use jiff::Timestamp;
use model::prometheus::{self, Exposition, Sample};
use model::{Job, Record, Status};

/// The sampler's own state, for alerts.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct SamplerStatus {
    pub is_running: bool,
    pub open_runs: usize,
    pub stuck_driver_calls: usize,
}

struct Entry {
    /// A reused job ID replaces the older job, whose series would be the same.
    key: (String, String, u32),
    /// The job's own exposition, rendered once. Empty for a finished job that found no room.
    text: String,
    series: usize,
    /// `None` while the job runs.
    expires: Option<Instant>,
}

pub struct Textfile {
    config: PrometheusConfig,
    /// Running jobs first, and within each kind oldest first.
    entries: Vec<Entry>,
}

impl Textfile {
    pub fn new(config: &PrometheusConfig) -> Self {
        Self { config: config.clone(), entries: Vec::new() }
    }

    /// `shown_for` is how long a finished job has been in the file already.
    pub fn update(&mut self, record: &Record, shown_for: Duration) {
        let key = (record.job.job_id.clone(), record.node.clone(), record.job.attempt);
        let place = self.entries.iter().position(|entry| entry.key == key);
        if let Some(place) = place {
            self.entries.remove(place);
        }
        let mut entry = Entry { key, text: String::new(), series: 0, expires: None };
        let fill = |entry: &mut Entry| {
            let job = Job::from_records(vec![record.clone()]);
            let samples = prometheus::job_samples(&job, &self.config.labels, self.config.ranks);
            (entry.series, entry.text) = (samples.len(), exposition(samples));
        };
        if record.status == Status::Running {
            fill(&mut entry);
            let first_finished = self.entries.partition_point(|entry| entry.expires.is_none());
            self.entries.insert(place.unwrap_or(first_finished).min(first_finished), entry);
        } else if !record.gpus.is_empty() {
            // Those already shown keep their place, so that each is there for its whole time.
            let finished = self.entries.iter().filter(|entry| entry.expires.is_some());
            if finished.map(|entry| entry.series).sum::<usize>() < self.config.max_series {
                fill(&mut entry);
            }
            entry.expires = Some(Instant::now() + self.config.keep_finished.saturating_sub(shown_for));
            self.entries.push(entry);
        }
    }

    /// Returns whether any job has left the file.
    pub fn expire(&mut self) -> bool {
        let (now, before) = (Instant::now(), self.entries.len());
        self.entries.retain(|entry| entry.expires.is_none_or(|expires| expires > now));
        self.entries.len() < before
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.entries.iter().filter_map(|entry| entry.expires).min()
    }

    /// A job is shown whole or not at all.
    pub fn render(&self, pulse: SamplerStatus, last_gpu_reading: Option<Timestamp>) -> String {
        let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
        let own = |left_out: usize| {
            [
                (
                    "sampler_heartbeat_timestamp_seconds",
                    "When the sampler last wrote this file.",
                    Some(seconds(Timestamp::now())),
                ),
                (
                    "sampler_last_gpu_reading_timestamp_seconds",
                    "When a GPU last answered.",
                    last_gpu_reading.map(seconds),
                ),
                (
                    "sampler_running",
                    "0 after the sampler has exited in good order.",
                    Some(u8::from(pulse.is_running).into()),
                ),
                ("sampler_open_runs", "Jobs that are being recorded.", Some(pulse.open_runs as f64)),
                (
                    "sampler_stuck_driver_calls",
                    "Calls to the GPU driver that have not returned.",
                    Some(pulse.stuck_driver_calls as f64),
                ),
                (
                    "textfile_jobs_left_out",
                    "Jobs that max_series keeps out of this file.",
                    Some(left_out as f64),
                ),
            ]
        };
        let mut room = self.config.max_series.saturating_sub(own(0).len());
        let (mut texts, mut left_out) = (Vec::new(), 0);
        for entry in &self.entries {
            match room.checked_sub(entry.series).filter(|_| entry.series > 0) {
                Some(rest) => {
                    room = rest;
                    texts.push(entry.text.as_str());
                }
                None => left_out += 1,
            }
        }
        let own = own(left_out)
            .into_iter()
            .filter_map(|(name, help, value)| Some(Sample::new(name, help, "", value?)));
        joined(texts.into_iter().chain([exposition(own).as_str()]))
    }
}

fn exposition(samples: impl IntoIterator<Item = Sample>) -> String {
    let mut exposition = Exposition::default();
    exposition.extend(samples);
    let mut text = exposition.render(true);
    text.shrink_to_fit();
    text
}

/// One exposition of several that have no series in common: a name's series must stand together,
/// under one pair of comments. A label holds no raw line break, so it cannot pass for a comment.
fn joined<'a>(texts: impl Iterator<Item = &'a str>) -> String {
    let mut families: BTreeMap<&str, (&str, Vec<&str>)> = BTreeMap::new();
    for family in texts.flat_map(|text| text.trim_start_matches("# HELP ").trim_end().split("\n# HELP ")) {
        if let [help, kind, series] = family.splitn(3, '\n').collect::<Vec<_>>()[..] {
            families.entry(kind).or_insert((help, Vec::new())).1.push(series);
        }
    }
    let mut text = String::new();
    for (kind, (help, mut series)) in families {
        series.sort_unstable();
        text.push_str("# HELP ");
        text.extend([help, kind].into_iter().chain(series).flat_map(|lines| [lines, "\n"]));
    }
    text
}
