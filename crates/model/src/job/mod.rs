//! One attempt of a job across its nodes. With its findings, its JSON is what `report --format json` prints.

pub mod budget;
pub mod combine;
pub mod cost;
pub mod merge;
pub mod oom;
pub mod parts;
pub mod present;
pub mod reduce;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use combine::{Part, combine};
use cost::Cost;
use jiff::Timestamp;
use parts::{JobGpu, JobNode, JobRank, split};
use present::Present;
use reduce::{Launch, Reduction};
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::figure::{Figure, Figures, coverage};
use crate::instrumentation::{self, Instrumented, JobProfile};
use crate::metrics::{self, Metric, Scope};
use crate::record::{RECORD_VERSION, Record, Status};
use crate::run::{JobInfo, Note, NoteCode, Origin};
use crate::{Act, ExitStatus, Finding, GpuTime, JobFacts, JobState, Mapper, NotJudged, Sequential};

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
    /// The scheduler's facts, once a collector has asked for them.
    #[serde(skip)]
    pub accounting: Option<JobFacts>,
    /// The same, as a row for each size that the job had.
    #[serde(skip)]
    pub accounted_sizes: Vec<JobFacts>,
    /// Allocated GPU time; a slice or a shared GPU counts by its share.
    pub gpu_seconds: f64,
    pub gpu_time: GpuTime,
    /// While it runs, once [`Self::set_present`] has been called. Its nodes and GPUs have one too.
    pub now: Option<Present>,
    /// What `enforce` has done about it, oldest first. They are loaded only where they are shown.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub acts: Vec<Act>,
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
    /// Why the job gets no advice. The `report` crate words this and the findings, for JSON too.
    #[serde(skip)]
    pub not_judged: Option<NotJudged>,
    #[serde(skip)]
    pub findings: Vec<Finding>,
    /// Whether too small a share of its GPU time was work for the job to be called OK.
    #[serde(skip)]
    pub worked_little: bool,
    /// Whom the site's users should tell of a node's fault.
    #[serde(skip)]
    pub contact: Option<String>,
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

impl Job {
    /// Joins the records, at least one, of an attempt's nodes.
    pub fn from_records(records: Vec<Record>) -> Self {
        Self::from_records_with(records, &Sequential)
    }

    pub fn from_records_with(mut records: Vec<Record>, mapper: &impl Mapper) -> Self {
        // The first record's facts stand. A node without a prolog knows least, and one that the job
        // gave back early never saw how the job ended.
        records.sort_by_key(|record| {
            (record.has_note(NoteCode::NoBaseline), Reverse(record.end), record.node.clone())
        });
        let mut info = records[0].job.clone();
        records.iter().for_each(|record| info.fill_from(&record.job));
        info.nodes_expected = info.nodes_expected.max(records.len() as u32);
        let time_limit_seconds = records.iter().find_map(|record| record.time_limit_seconds);
        records.sort_by(|a, b| natord::compare(&a.node, &b.node));

        let (mut nodes, mut gpus, mut ranks) = (Vec::new(), Vec::new(), Vec::new());
        let mut profiles = Vec::new();
        for Record { node, profiles: own, .. } in &mut records {
            profiles.extend(own.drain(..).map(|profile| JobProfile { node: node.clone(), profile }));
        }
        for (node, own_gpus, own_ranks) in mapper.map(records.len(), records, split) {
            nodes.push(node);
            gpus.extend(own_gpus);
            ranks.extend(own_ranks);
        }
        reduce::sort_by_launch(&mut ranks);

        let start = nodes.iter().map(|node| node.start).min().unwrap_or_default();
        let end = nodes.iter().map(|node| node.end).max().unwrap_or_default();
        let all_here = nodes.len() as u32 == info.nodes_expected;
        let least = if all_here { Status::Complete } else { Status::Partial };
        let mut job = Self {
            version: RECORD_VERSION,
            start,
            end,
            elapsed_seconds: end.duration_since(start).as_secs_f64(),
            status: nodes.iter().map(|node| node.status).fold(least, Status::max),
            gpu_seconds: gpus.iter().fold(0.0, |sum, gpu| sum + gpu.gpu_seconds()),
            gpu_time: GpuTime::default(),
            qos: None,
            time_limit_seconds,
            accounting: None,
            accounted_sizes: Vec::new(),
            now: None,
            acts: Vec::new(),
            cost: None,
            nodes_missing: missing_nodes(&info, &nodes),
            metrics: job_figures(&nodes, &gpus, info.nodes_expected, mapper),
            launches: reduce::launches(&ranks, &gpus),
            instrumented: instrumentation::reduce(&mut profiles, &ranks),
            profiles,
            places: places(&nodes, &gpus, &ranks),
            info,
            nodes,
            gpus,
            ranks,
            not_judged: None,
            findings: Vec::new(),
            worked_little: false,
            contact: None,
        };
        job.book_gpu_time();
        job
    }

    /// Slurm's word where we know it. To a node, success, a cancellation and a timeout look alike.
    pub fn state(&self) -> JobState {
        let unknown = if self.status == Status::Running { JobState::Running } else { JobState::Ended };
        self.info.state.clone().unwrap_or(unknown)
    }

    /// The state, with what the nodes saw filled in where the scheduler has not been asked. An exit code
    /// shows a failure. A signal does not, because cancelling a job sends one.
    pub fn outcome(&self) -> JobState {
        match (self.state(), &self.info.exit_code) {
            (JobState::Ended, Some(ExitStatus::Known { code: 1.., signal: 0 })) => JobState::Failed,
            (JobState::Ended, _) if self.ran_out_of_memory() => JobState::OutOfMemory,
            (state, _) => state,
        }
    }

    pub fn has_all_nodes(&self) -> bool {
        self.nodes.len() >= self.info.nodes_expected as usize
    }

    /// The scheduler's list of its nodes, or failing that the nodes that sent a record.
    pub fn node_names(&self) -> String {
        let recorded = || Vec::from_iter(self.nodes.iter().map(|node| &*node.name)).join(",");
        self.info.node_list.clone().unwrap_or_else(recorded)
    }

    /// The models of its GPUs, each once, with commas between them.
    pub fn models(&self) -> Option<String> {
        let models = BTreeSet::from_iter(self.gpus.iter().filter_map(|gpu| gpu.identity().model.as_deref()));
        (!models.is_empty()).then(|| Vec::from_iter(models).join(","))
    }

    /// Marks what is still provisional as all that there will be: its recorder has died.
    pub fn give_up_waiting(&mut self) {
        for node in self.nodes.iter_mut().filter(|node| node.status == Status::Running) {
            let message = "its recorder fell silent before the end".to_owned();
            node.notes.push(Note { code: NoteCode::NoEpilog, message });
            (node.status, self.status) = (Status::Partial, Status::Partial);
            node.now = None;
        }
        self.now = None;
        self.gpus.iter_mut().for_each(|gpu| gpu.now = None);
    }

    pub fn busy(&self) -> Option<&Figure> {
        self.metrics.busy()
    }

    /// The elapsed time, less any for which the job was suspended.
    pub fn active_seconds(&self) -> f64 {
        let suspended = self.nodes.iter().filter_map(|node| node.metrics.total(metrics::SUSPENDED));
        (self.elapsed_seconds - suspended.fold(0.0, f64::max)).max(0.0)
    }

    /// The same, but by the scheduler's word where the records stop short of the job's end.
    pub fn whole_seconds(&self) -> f64 {
        let facts =
            self.accounting.as_ref().filter(|facts| facts.is_over() && self.status != Status::Complete);
        self.active_seconds().max(facts.and_then(|facts| facts.elapsed_seconds).unwrap_or(0) as f64)
    }

    /// The share of [`Self::whole_seconds`] that the records reach over.
    pub fn recorded_share(&self) -> f64 {
        if self.whole_seconds() > 0.0 { self.active_seconds() / self.whole_seconds() } else { 1.0 }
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

    /// The numbers of the ranks that used a GPU, in order and without repeats.
    pub fn rank_numbers(&self, gpu: &JobGpu) -> Vec<u32> {
        Vec::from_iter(BTreeSet::from_iter(self.ranks_on(gpu).filter_map(|rank| rank.identity().rank)))
    }

    /// Whether the figures come from a log, which names no processes and may be of a whole node.
    pub fn is_from_log(&self) -> bool {
        matches!(self.info.origin, Origin::Import | Origin::Replay)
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

    /// Every figure at every level.
    pub fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figure> {
        std::iter::once(&mut self.metrics)
            .chain(self.nodes.iter_mut().map(|node| &mut node.metrics))
            .chain(self.gpus.iter_mut().map(|gpu| &mut gpu.record.metrics))
            .chain(self.ranks.iter_mut().map(|rank| &mut rank.record.metrics))
            .flat_map(Figures::each_mut)
    }
}

fn job_figures(nodes: &[JobNode], gpus: &[JobGpu], nodes_expected: u32, mapper: &impl Mapper) -> Figures {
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
    for (metric, joint) in mapper.map(nodes.len(), Metric::reported().collect(), of_job).into_iter().flatten()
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
