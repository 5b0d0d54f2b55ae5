//! One attempt of a job across its nodes. Its JSON is what `report --format json` prints.

use std::collections::HashMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::accounting::Accounting;
use super::combine::{Part, combine};
use super::figure::{Figure, Figures, coverage};
use super::findings::{Finding, Severity};
use super::inside::{self, Instrumented, JobProfile};
use super::parallel;
use super::record::{GpuRecord, RECORD_VERSION, RankRecord, Record, Status};
use super::reduce::{self, Launch, Reduction};
use super::run::{JobInfo, Note, NoteCode};
use crate::metrics::{self, Metric, Scope};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Job {
    pub version: u32,
    #[serde(flatten)]
    pub info: JobInfo,
    pub start: Timestamp,
    /// While the job runs, how far the figures reach.
    pub end: Timestamp,
    pub elapsed_seconds: f64,
    pub status: Status,
    pub qos: Option<String>,
    pub time_limit_seconds: Option<u64>,
    /// sacct's own row, once a collector has asked for it.
    #[serde(skip)]
    pub accounting: Option<Accounting>,
    /// Allocated GPU time; a slice or a shared GPU counts by its share.
    pub gpu_seconds: f64,
    pub cost: Option<Cost>,
    pub nodes_missing: Vec<String>,
    pub metrics: Figures,
    pub nodes: Vec<JobNode>,
    pub gpus: Vec<JobGpu>,
    pub ranks: Vec<JobRank>,
    pub launches: Vec<Launch>,
    /// The profiles reduced across the ranks of each launch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instrumented: Vec<Instrumented>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<JobProfile>,
    /// Why the job gets no advice: it was too short, or not measured well enough.
    pub not_judged: Option<String>,
    pub findings: Vec<Finding>,
    /// By node, so that nothing need search all of a large job.
    #[serde(skip)]
    places: HashMap<String, Places>,
}

/// One node's positions among a job's nodes, GPUs and ranks.
#[derive(Clone, Debug, Default, PartialEq)]
struct Places {
    node: Option<usize>,
    gpus: Range<usize>,
    ranks: Vec<usize>,
}

fn places(nodes: &[JobNode], gpus: &[JobGpu], ranks: &[JobRank]) -> HashMap<String, Places> {
    let mut places = HashMap::<_, Places>::new();
    for (position, node) in nodes.iter().enumerate() {
        places.entry(node.name.clone()).or_default().node = Some(position);
    }
    let mut first = 0;
    for own in gpus.chunk_by(|a, b| a.node == b.node) {
        places.entry(own[0].node.clone()).or_default().gpus = first..first + own.len();
        first += own.len();
    }
    for (position, rank) in ranks.iter().enumerate() {
        places.entry(rank.node.clone()).or_default().ranks.push(position);
    }
    places
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobNode {
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub elapsed_seconds: f64,
    pub status: Status,
    pub readings: u64,
    pub cpus: Option<u32>,
    pub memory_limit_bytes: Option<u64>,
    /// Whether other jobs ran here too, and so are part of the node-wide figures.
    pub shared: bool,
    pub notes: Vec<Note>,
    pub metrics: Figures,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobGpu {
    pub node: String,
    /// How long the job held it.
    pub elapsed_seconds: f64,
    #[serde(flatten)]
    pub record: GpuRecord,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobRank {
    pub node: String,
    #[serde(flatten)]
    pub record: RankRecord,
}

/// What the site pays for energy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tariff {
    pub price_per_kwh: Option<f64>,
    pub currency: Option<String>,
    pub co2_grams_per_kwh: Option<f64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cost {
    pub energy_joules: f64,
    /// The parts of the machine whose energy is counted.
    pub covers: Vec<&'static str>,
    pub price: Option<f64>,
    pub currency: Option<String>,
    pub co2_grams: Option<f64>,
}

impl Job {
    /// Joins the records, at least one, of an attempt's nodes.
    pub fn from_records(mut records: Vec<Record>) -> Self {
        // A node without a prolog knows least, so it speaks last.
        records.sort_by_key(|record| (record.has_note(NoteCode::NoBaseline), record.node.clone()));
        let mut info = records[0].job.clone();
        records.iter().for_each(|record| info.fill_from(&record.job));
        info.nodes_expected = info.nodes_expected.max(records.len() as u32);
        records.sort_by(|a, b| natord::compare(&a.node, &b.node));

        let (mut nodes, mut gpus, mut ranks) = (Vec::new(), Vec::new(), Vec::new());
        let mut profiles = Vec::new();
        for Record { node, profiles: own, .. } in &mut records {
            profiles.extend(own.drain(..).map(|profile| JobProfile { node: node.clone(), profile }));
        }
        for (node, own_gpus, own_ranks) in parallel::map(records, split) {
            nodes.push(node);
            gpus.extend(own_gpus);
            ranks.extend(own_ranks);
        }
        reduce::sort_by_launch(&mut ranks);

        let start = nodes.iter().map(|node| node.start).min().unwrap_or_default();
        let end = nodes.iter().map(|node| node.end).max().unwrap_or_default();
        let all_here = nodes.len() as u32 == info.nodes_expected;
        let least = if all_here { Status::Complete } else { Status::Partial };
        Self {
            version: RECORD_VERSION,
            start,
            end,
            elapsed_seconds: end.duration_since(start).as_secs_f64(),
            status: nodes.iter().map(|node| node.status).fold(least, Status::max),
            gpu_seconds: gpus.iter().fold(0.0, |sum, gpu| sum + gpu.gpu_seconds()),
            qos: None,
            time_limit_seconds: None,
            accounting: None,
            cost: None,
            nodes_missing: missing_nodes(&info, &nodes),
            metrics: job_figures(&nodes, &gpus, info.nodes_expected),
            launches: reduce::launches(&ranks, &gpus),
            instrumented: inside::reduce(&mut profiles),
            profiles,
            places: places(&nodes, &gpus, &ranks),
            info,
            nodes,
            gpus,
            ranks,
            not_judged: None,
            findings: Vec::new(),
        }
    }

    /// Slurm's word where we know it. To a node, success, a cancellation and a timeout look alike.
    pub fn state(&self) -> &str {
        let unknown = if self.status == Status::Running { "RUNNING" } else { "ENDED" };
        self.info.state.as_deref().unwrap_or(unknown)
    }

    /// Marks what is still provisional as all that there will be: its recorder has died.
    pub fn give_up_waiting(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.status == Status::Running) {
            let message = "its recorder fell silent before the end".to_owned();
            node.notes.push(Note { code: NoteCode::NoEpilog, message });
            (node.status, self.status) = (Status::Partial, Status::Partial);
        }
    }

    /// The verdict where no finding is one: nothing is wrong, or nothing could be told.
    pub fn calm_verdict(&self) -> Option<String> {
        if self.findings.iter().any(|finding| finding.severity != Severity::Note) {
            return None;
        }
        Some(match &self.not_judged {
            Some(why) => format!("NO ADVICE: {why}."),
            None => "OK: no sign of a fault in the code or the hardware.".to_owned(),
        })
    }

    pub fn busy(&self) -> Option<&Figure> {
        self.metrics.busy()
    }

    /// How much of the job was being read: its GPUs, or without any its CPUs.
    pub fn coverage(&self) -> f64 {
        if self.gpus.is_empty() {
            return self.metrics.get(metrics::CPU_TIME).map_or(0.0, |cpu| cpu.coverage);
        }
        let mean = self.gpus.iter().map(|gpu| gpu.record.coverage()).sum::<f64>() / self.gpus.len() as f64;
        mean * self.nodes.len() as f64 / f64::from(self.info.nodes_expected)
    }

    /// The ranks of each of `launches`.
    pub fn ranks_by_launch(&self) -> impl Iterator<Item = &[JobRank]> {
        reduce::by_launch(&self.ranks)
    }

    /// The spread of the main figures, each held by a position in `gpus`.
    pub fn across_gpus(&self) -> Vec<Reduction> {
        reduce::across_gpus(&self.gpus)
    }

    /// Allocated cores, if every node knows its own.
    pub fn cpus(&self) -> Option<u32> {
        self.nodes.iter().map(|node| node.cpus).sum()
    }

    pub fn memory_limit_bytes(&self) -> Option<u64> {
        self.nodes.iter().map(|node| node.memory_limit_bytes).sum()
    }

    /// Cores in use on average, over the time in which they were measured.
    pub fn mean_cores(&self) -> Option<f64> {
        self.nodes.iter().filter_map(JobNode::mean_cores).reduce(|a, b| a + b)
    }

    pub fn ranks_on<'a>(&'a self, gpu: &'a JobGpu) -> impl Iterator<Item = &'a JobRank> {
        self.ranks_of(&gpu.node).filter(|rank| rank.uses(gpu))
    }

    pub fn node(&self, name: &str) -> Option<&JobNode> {
        self.nodes.get(self.places.get(name)?.node?)
    }

    /// The positions of a node's GPUs.
    pub fn gpu_positions(&self, node: &str) -> Range<usize> {
        self.places.get(node).map_or(0..0, |places| places.gpus.clone())
    }

    pub fn gpus_of(&self, node: &str) -> &[JobGpu] {
        &self.gpus[self.gpu_positions(node)]
    }

    pub fn ranks_of<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a JobRank> + use<'a> {
        let positions = self.places.get(node).into_iter().flat_map(|places| &places.ranks);
        positions.map(|position| &self.ranks[*position])
    }

    /// Keeps the nodes and the ranks whose flag, in their order, is set.
    pub fn retain(&mut self, nodes: Vec<bool>, ranks: Vec<bool>) {
        let (mut nodes, mut ranks) = (nodes.into_iter(), ranks.into_iter());
        self.nodes.retain(|_| nodes.next() == Some(true));
        self.ranks.retain(|_| ranks.next() == Some(true));
        self.places = places(&self.nodes, &self.gpus, &self.ranks);
    }

    /// The start and end in Unix seconds, as timelines count.
    pub fn span(&self) -> (f64, f64) {
        (self.start.as_duration().as_secs_f64(), self.end.as_duration().as_secs_f64())
    }

    /// Prices the energy that is the job's own: that of a shared node's CPUs is not.
    pub fn apply_tariff(&mut self, tariff: &Tariff) {
        let mut meters = vec![("GPUs", metrics::ENERGY)];
        if !self.nodes.iter().any(|node| node.shared) {
            meters.extend([("CPUs", metrics::CPU_ENERGY), ("DRAM", metrics::DRAM_ENERGY)]);
        }
        let (covers, joules): (Vec<_>, Vec<_>) =
            meters.into_iter().filter_map(|(part, metric)| Some((part, self.metrics.total(metric)?))).unzip();
        let energy_joules: f64 = joules.iter().sum();
        let at = |per_kwh: Option<f64>| Some(per_kwh? * energy_joules / 3.6e6);
        let (price, co2_grams) = (at(tariff.price_per_kwh), at(tariff.co2_grams_per_kwh));
        self.cost = (!covers.is_empty() && price.or(co2_grams).is_some()).then(|| Cost {
            energy_joules,
            covers,
            price,
            currency: price.and(tariff.currency.clone()),
            co2_grams,
        });
    }

    /// Every figure at every level.
    pub fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figure> {
        std::iter::once(&mut self.metrics)
            .chain(self.nodes.iter_mut().map(|node| &mut node.metrics))
            .chain(self.gpus.iter_mut().map(|gpu| &mut gpu.record.metrics))
            .chain(self.ranks.iter_mut().map(|rank| &mut rank.record.metrics))
            .flat_map(Figures::each_mut)
    }
}

fn split(mut record: Record) -> (JobNode, Vec<JobGpu>, Vec<JobRank>) {
    let (node, elapsed_seconds) = (record.node.clone(), record.seconds());
    let gpus = record.gpus.drain(..).map(|record| JobGpu { node: node.clone(), elapsed_seconds, record });
    let gpus: Vec<_> = gpus.collect();
    let ranks = record.ranks.drain(..).map(|record| JobRank { node: node.clone(), record }).collect();
    (JobNode::new(record, &gpus), gpus, ranks)
}

fn mean_cores(figures: &Figures, seconds: f64) -> Option<f64> {
    let cpu = figures.get(metrics::CPU_TIME)?;
    let measured = seconds * cpu.coverage;
    cpu.total.filter(|_| measured > 0.0).map(|total| total / measured)
}

impl JobNode {
    fn new(record: Record, gpus: &[JobGpu]) -> Self {
        let elapsed_seconds = record.seconds();
        let mut figures = record.metrics;
        let parts: Vec<_> = gpus.iter().map(JobGpu::as_part).collect();
        for metric in Metric::reported().filter(|metric| metric.scope == Scope::Gpu) {
            let Some(mut joint) = combine(metric, &parts) else {
                continue;
            };
            // The node folded the sum itself, which makes these exact.
            if let Some(sum) = figures.get(metric) {
                (joint.min, joint.p50, joint.p95, joint.max) = (sum.min, sum.p50, sum.p95, sum.max);
                joint.timeline = sum.timeline.clone();
            }
            figures.insert(metric, joint);
        }
        Self {
            name: record.node,
            start: record.start,
            end: record.end,
            elapsed_seconds,
            status: record.status,
            readings: record.readings,
            cpus: record.cpus,
            memory_limit_bytes: record.memory_limit_bytes,
            shared: record.node_shared,
            notes: record.notes,
            metrics: figures,
        }
    }

    pub fn mean_cores(&self) -> Option<f64> {
        mean_cores(&self.metrics, self.elapsed_seconds)
    }
}

impl JobGpu {
    pub fn figures(&self) -> &Figures {
        &self.record.metrics
    }

    pub fn identity(&self) -> &super::GpuIdentity {
        &self.record.gpu.identity
    }

    /// `GPU 2 on gpu18`. An imported log names no node.
    pub fn name(&self) -> String {
        let place = if self.node.is_empty() { "" } else { " on " };
        format!("GPU {}{place}{}", self.identity().label(), self.node)
    }

    pub fn gpu_seconds(&self) -> f64 {
        self.elapsed_seconds * self.record.share
    }

    pub fn busy(&self) -> Option<&Figure> {
        self.figures().busy()
    }

    /// Seconds with clocks lowered by heat or power. The reasons overlap, so this is the longest.
    pub fn slowed_seconds(&self) -> Option<f64> {
        metrics::SLOWDOWNS.iter().filter_map(|reason| self.figures().total(reason)).reduce(f64::max)
    }

    fn as_part(&self) -> Part<'_> {
        Part { figures: self.figures(), seconds: self.elapsed_seconds, size: self.record.share }
    }
}

impl JobRank {
    pub fn figures(&self) -> &Figures {
        &self.record.metrics
    }

    pub fn identity(&self) -> &super::RankIdentity {
        &self.record.identity
    }

    pub fn seconds(&self) -> f64 {
        self.record.end.duration_since(self.record.start).as_secs_f64()
    }

    pub fn mean_cores(&self) -> Option<f64> {
        mean_cores(self.figures(), self.seconds())
    }

    pub fn uses(&self, gpu: &JobGpu) -> bool {
        let uuid = gpu.identity().uuid.as_ref();
        self.node == gpu.node && uuid.is_some_and(|uuid| self.identity().gpus.contains(uuid))
    }
}

fn job_figures(nodes: &[JobNode], gpus: &[JobGpu], nodes_expected: u32) -> Figures {
    let parts = |keep: &dyn Fn(&JobNode) -> bool| -> Vec<Part> {
        let kept = nodes.iter().filter(|node| keep(node));
        kept.map(|node| Part { figures: &node.metrics, seconds: node.elapsed_seconds, size: 1.0 }).collect()
    };
    let with_gpus: std::collections::HashSet<_> = gpus.iter().map(|gpu| &gpu.node).collect();
    let (all_nodes, gpu_nodes) = (parts(&|_| true), parts(&|node| with_gpus.contains(&node.name)));
    let all_gpus: Vec<_> = gpus.iter().map(JobGpu::as_part).collect();

    let of_job = |metric: &'static Metric| {
        let parts = match metric.scope {
            Scope::Gpu if metric.adds_up() && !metric.is_total() => &gpu_nodes,
            Scope::Gpu => &all_gpus,
            Scope::Host | Scope::NodeWide => &all_nodes,
        };
        let mut joint = combine(metric, parts)?;
        joint.coverage = coverage(joint.coverage * nodes.len() as f64, nodes_expected.into());
        Some((metric, joint))
    };
    let mut figures = Figures::default();
    for (metric, joint) in
        parallel::map_for(nodes.len(), Metric::reported().collect(), of_job).into_iter().flatten()
    {
        figures.insert(metric, joint);
    }
    figures
}

fn missing_nodes(info: &JobInfo, nodes: &[JobNode]) -> Vec<String> {
    let present: std::collections::HashSet<_> = nodes.iter().map(|node| &node.name).collect();
    let listed = info.node_list.as_deref().filter(|_| info.nodes_expected as usize > nodes.len());
    let mut expected = listed.and_then(|list| crate::hostlist::expand(list).ok()).unwrap_or_default();
    expected.retain(|name| !present.contains(name));
    expected
}
