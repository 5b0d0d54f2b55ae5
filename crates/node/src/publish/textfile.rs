//! What node_exporter's textfile holds: running jobs, recently finished ones, and a heartbeat.

use std::time::{Duration, Instant};

use config::PrometheusConfig;
use jiff::Timestamp;
use model::prometheus::{self, Exposition, Family, Sample};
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
    /// The job's series, rendered once. Empty for a finished job that found no room.
    families: Vec<Family>,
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

    /// Adds or replaces a job's series. `shown_for` is how long a finished job has been in the file already.
    pub fn update(&mut self, record: &Record, shown_for: Duration) {
        let key = (record.job.job_id.clone(), record.node.clone(), record.job.attempt);
        let place = self.entries.iter().position(|entry| entry.key == key);
        if let Some(place) = place {
            self.entries.remove(place);
        }
        let mut entry = Entry { key, families: Vec::new(), series: 0, expires: None };
        let fill = |entry: &mut Entry| {
            let job = Job::from_records(vec![record.clone()]);
            let samples = prometheus::job_samples(&job, &self.config.labels, self.config.ranks);
            entry.series = samples.len();
            entry.families = families(samples);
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

    /// Drops the finished jobs whose time is up. Returns whether there were any.
    pub fn expire(&mut self) -> bool {
        let before = self.entries.len();
        self.entries.retain(|entry| entry.expires.is_none_or(|expires| expires > Instant::now()));
        self.entries.len() < before
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.entries.iter().filter_map(|entry| entry.expires).min()
    }

    /// The file's text. Under `max_series`, a job is shown whole or not at all.
    pub fn render(&self, status: SamplerStatus, last_gpu_reading: Option<Timestamp>) -> String {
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
                    Some(u8::from(status.is_running).into()),
                ),
                ("sampler_open_runs", "Jobs that are being recorded.", Some(status.open_runs as f64)),
                (
                    "sampler_stuck_driver_calls",
                    "Calls to the GPU driver that have not returned.",
                    Some(status.stuck_driver_calls as f64),
                ),
                (
                    "textfile_jobs_left_out",
                    "Jobs that max_series keeps out of this file.",
                    Some(left_out as f64),
                ),
            ]
        };
        let mut room = self.config.max_series.saturating_sub(own(0).len());
        let mut shown = Vec::new();
        let mut left_out = 0;
        for entry in &self.entries {
            match room.checked_sub(entry.series).filter(|_| entry.series > 0) {
                Some(rest) => {
                    room = rest;
                    shown.extend(&entry.families);
                }
                None => left_out += 1,
            }
        }
        let own = own(left_out)
            .into_iter()
            .filter_map(|(name, help, value)| Some(Sample::new(name, help, "", value?)));
        joined(shown.into_iter().chain(&families(own)).collect())
    }
}

fn families(samples: impl IntoIterator<Item = Sample>) -> Vec<Family> {
    let mut exposition = Exposition::default();
    exposition.extend(samples);
    exposition.families().collect()
}

/// Joins the families of several jobs. All series of a name must stand together, under one pair of comments.
fn joined(mut families: Vec<&Family>) -> String {
    families.sort_unstable_by_key(|family| (&family.name, &family.lines));
    let mut text = String::new();
    for of_one_name in families.chunk_by(|a, b| a.name == b.name) {
        text.push_str(&of_one_name[0].comments);
        text.extend(of_one_name.iter().map(|family| family.lines.as_str()));
    }
    text
}
