//! Properties of the fold and the merge.

use jiff::Timestamp;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::metrics::{self, Kind, Metric, Scope, Unit, Values};

const START_MS: i64 = 1_800_000_000_123;
const MAX_GAP_MS: i64 = 10_000;

/// Of every kind, with the inputs that change how they are folded.
const NODE_METRICS: [&Metric; 7] = [
    metrics::SUSPENDED,
    metrics::CPU_TIME,
    metrics::MEMORY,
    metrics::CPU_ENERGY,
    metrics::INTERRUPTED,
    metrics::MEMORY_PEAK,
    metrics::COUNTERS_DEFERRED,
];
const GPU_METRICS: [&Metric; 11] = [
    metrics::UTILIZATION,
    metrics::POWER,
    metrics::ENERGY,
    metrics::SM_ACTIVE,
    metrics::POWER_CAP,
    metrics::XID_ERRORS,
    metrics::UTILIZATION_PEAK,
    metrics::CLOCK_REASONS,
    metrics::ENERGY_SHARE,
    metrics::PCIE_RECEIVE_RATE,
    metrics::READING_AGE,
];
/// Enough for the merge, whose cases hold several runs each.
const FEW_METRICS: [&Metric; 3] = [metrics::UTILIZATION, metrics::POWER, metrics::ENERGY];

/// Any of these metrics, each with any value of its unit.
fn row(metrics: &'static [&'static Metric]) -> impl Strategy<Value = Values> {
    let value = |(metric, (chance, number)): (&&Metric, (u8, u32))| {
        let most = match metric.unit {
            Unit::Permille | Unit::Count => 1000,
            Unit::Milliseconds => 3000,
            _ => 1_000_000,
        };
        let is_rare = metric.kind == Kind::Input;
        (is_rare == (chance < 64)).then_some((metric.id, i64::from(number % (most + 1))))
    };
    vec(any::<(u8, u32)>(), metrics.len())
        .prop_map(move |draws| metrics.iter().zip(draws).filter_map(value).collect())
}

/// Readings of the node and two GPUs, with pauses, failures, restarts and counter resets.
fn frames_of(node: &'static [&Metric], gpu: &'static [&Metric]) -> impl Strategy<Value = Vec<Frame>> {
    vec((1..12_000i64, row(node), row(gpu), row(gpu)), 1..16).prop_map(|steps| {
        let mut at_ms = 0;
        let frame = |(pause_ms, node, first, second): (i64, _, _, _)| {
            at_ms += pause_ms;
            Frame {
                at_ms,
                rows: [(Subject::Node, node), (Subject::Gpu(0), first), (Subject::Gpu(1), second)].into(),
            }
        };
        steps.into_iter().map(frame).collect()
    })
}

fn frames() -> impl Strategy<Value = Vec<Frame>> {
    frames_of(&[], &FEW_METRICS)
}

/// A run without faults, as each reading's pause, utilisation, power and increase of the counters.
/// Each also says whether it may defer those.
fn steady_steps() -> impl Strategy<Value = Vec<(i64, i64, i64, i64, bool)>> {
    vec((1..MAX_GAP_MS, 0..=1000i64, 0..700_000i64, 0..1000i64, any::<bool>()), 3..60)
}

fn steady_frames(steps: &[(i64, i64, i64, i64, bool)], defers: bool) -> Vec<Frame> {
    let (mut at_ms, mut count, mut counted) = (-steps[0].0, 0, 0);
    let frame = |(position, &(pause_ms, busy, power, increase, may_defer))| {
        (at_ms, count) = (at_ms + pause_ms, count + increase);
        let mut gpu = Values::from_iter([(metrics::UTILIZATION.id, busy), (metrics::POWER.id, power)]);
        let mut node = Values::default();
        if defers && may_defer && (1..steps.len() - 1).contains(&position) {
            node.set(metrics::COUNTERS_DEFERRED, 1);
        } else {
            gpu.extend([metrics::ENERGY, metrics::ECC_CORRECTED].map(|metric| (metric.id, count)));
            node.set(metrics::CPU_ENERGY, count - std::mem::replace(&mut counted, count));
        }
        Frame { at_ms, rows: [(Subject::Node, node), (Subject::Gpu(0), gpu)].into() }
    };
    steps.iter().enumerate().map(frame).collect()
}

/// The figure of the GPU or the node, from the first of these frames to the last.
fn figure_of(frames: &[Frame], metric: &Metric) -> Figure {
    let subject = if metric.scope == Scope::Gpu { Subject::Gpu(0) } else { Subject::Node };
    let figures = fold(frames).figures(subject, frames[0].at_ms, frames[frames.len() - 1].at_ms, false);
    figures.get(metric).expect(metric.name).clone()
}

fn fold(frames: &[Frame]) -> Summary {
    let mut summary = Summary::new(START_MS, MAX_GAP_MS);
    frames.iter().for_each(|frame| summary.add(frame));
    summary
}

fn record(node: usize, attempt: u32, frames: &[Frame]) -> Record {
    let run = Run {
        id: format!("{node}/{attempt}"),
        job: JobInfo { job_id: "1".into(), attempt, nodes_expected: 3, ..JobInfo::default() },
        node: format!("n{node}"),
        start: Timestamp::from_millisecond(START_MS + i64::from(attempt) * 1_000_000).unwrap(),
        gpus: vec![RunGpu::default(); 2],
        ..Run::default()
    };
    Record::finished(&run, &fold(frames), frames[frames.len() - 1].at_ms)
}

proptest! {
    #![proptest_config(testkit::seeded_cases())]

    #[test]
    fn checkpoints_anywhere_change_nothing(frames in frames_of(&NODE_METRICS, &GPU_METRICS), between in 4..12usize) {
        let mut resumed = fold(&[]);
        for part in frames.chunks(between) {
            resumed = serde_json::from_str(&serde_json::to_string(&resumed).unwrap()).unwrap();
            part.iter().for_each(|frame| resumed.add(frame));
        }
        prop_assert_eq!(resumed, fold(&frames));
    }

    #[test]
    fn a_run_that_is_split_at_a_reading_adds_up(steps in steady_steps(), cut: prop::sample::Index) {
        let (whole, cut) = (steady_frames(&steps, false), 1 + cut.index(steps.len() - 2));
        let parts = [&whole[..=cut], &whole[cut..]];
        let integral = |frames: &[Frame], metric| {
            let (figure, length) = (figure_of(frames, metric), frames[frames.len() - 1].at_ms - frames[0].at_ms);
            figure.total.unwrap_or_else(|| figure.mean.unwrap() * length as f64)
        };
        for metric in [metrics::ENERGY, metrics::ECC_CORRECTED, metrics::CPU_ENERGY, metrics::POWER, metrics::UTILIZATION] {
            let (sum, expected) = (integral(parts[0], metric) + integral(parts[1], metric), integral(&whole, metric));
            prop_assert!((sum - expected).abs() <= 1e-9 * expected, "{}: {sum} and {expected}", metric.name);
        }
        let [first, second] = parts.map(|part| figure_of(part, metrics::POWER).max.unwrap());
        prop_assert_eq!(Some(first.max(second)), figure_of(&whole, metrics::POWER).max);
    }

    #[test]
    fn deferring_counters_changes_no_total_and_no_coverage(steps in steady_steps()) {
        let increase: i64 = steps[1..].iter().map(|step| step.3).sum();
        for metric in [metrics::ENERGY, metrics::ECC_CORRECTED, metrics::CPU_ENERGY] {
            let figure = figure_of(&steady_frames(&steps, true), metric);
            prop_assert_eq!((figure.total, figure.coverage), (Some(metric.unit.to_base(increase as f64)), 1.0));
        }
    }

    #[test]
    fn a_timeline_is_short_and_holds_the_mean(steps in steady_steps()) {
        let frames = steady_frames(&steps, false);
        let figure = figure_of(&frames, metrics::POWER);
        let series = figure.timeline.unwrap();
        let [from, to] = [0, frames[frames.len() - 1].at_ms].map(|at_ms| (START_MS + at_ms) as f64 / 1e3);
        prop_assert!(series.mean.len() <= 128 && series.start % series.step == 0);
        prop_assert!((series.mean_between(from, to).unwrap() - figure.mean.unwrap()).abs() < 0.01);
    }

    #[test]
    fn the_classes_of_the_budget_add_up_to_the_allocation(
        nodes in vec(frames_of(&NODE_METRICS, &GPU_METRICS), 2),
        rests in vec(any::<bool>(), 16),
        (share, has_activity, has_timelines, late_ms) in (0.1..1.5f64, any::<bool>(), any::<bool>(), -5000..20_000i64),
    ) {
        let record = |(node, mut frames): (usize, Vec<Frame>)| {
            for (frame, _) in frames.iter_mut().zip(&rests).filter(|(_, rests)| **rests) {
                frame.rows.entry(Subject::Gpu(node as u32)).or_default().set(metrics::UTILIZATION, 0);
            }
            let mut record = record(node, 0, &frames);
            record.end = (record.end + jiff::SignedDuration::from_millis(late_ms)).max(record.start);
            (record.gpus[0].share, record.gpus[0].gpu.shared) = (share.min(1.0), share < 1.0);
            record.gpus[1].activity.take_if(|_| !has_activity);
            if !has_timelines {
                record.gpus[1].metrics.drop_timeline(metrics::UTILIZATION);
            }
            record
        };
        let job = Job::from_records(nodes.into_iter().enumerate().map(record).collect());
        let held = |gpus: &[JobGpu]| gpus.iter().map(|gpu| gpu.elapsed_seconds * gpu.record.share).sum::<f64>();
        let of_gpus = job.gpus.iter().map(|gpu| (gpu.gpu_time, held(std::slice::from_ref(gpu))));
        let of_nodes = job.nodes.iter().map(|node| (node.gpu_time, held(job.gpus_of(&node.name))));
        for (time, allocated) in of_gpus.chain(of_nodes).chain([(job.gpu_time, job.gpu_seconds)]) {
            prop_assert!((time.total() - allocated).abs() < 1e-6, "{time:?} of {allocated}");
            prop_assert!(TimeClass::ALL.iter().all(|class| time[*class] >= 0.0), "{time:?}");
        }
    }

    #[test]
    fn a_record_survives_its_json(frames in frames()) {
        let record = record(1, 0, &frames);
        prop_assert_eq!(serde_json::from_str::<Record>(&serde_json::to_string(&record).unwrap()).unwrap(), record);
    }

    #[test]
    fn the_order_of_records_changes_nothing(
        nodes in vec(frames(), 3),
        order in Just(Vec::from_iter(0..7usize)).prop_shuffle(),
    ) {
        let mut records: Vec<Record> = (0..6).map(|at| record(at % 3, at as u32 / 3, &nodes[at % 3])).collect();
        let outdated = Record { revision: 1, status: Status::Running, ..records[0].clone() };
        let expected = merge(records.clone(), &crate::Sequential);
        records.push(outdated);
        prop_assert_eq!(expected.iter().map(|job| job.iter().map(|attempt| attempt.nodes.len()).collect()).collect::<Vec<Vec<_>>>(), [[3, 3]]);
        prop_assert_eq!(merge(order.into_iter().map(|at| records[at].clone()).collect(), &crate::Sequential), expected);
    }

    #[test]
    fn a_jobs_figures_keep_within_their_parts(nodes in vec(frames(), 3)) {
        let job = Job::from_records(nodes.iter().enumerate().map(|(node, frames)| record(node, 0, frames)).collect());
        let energy: f64 = job.gpus.iter().filter_map(|gpu| gpu.figures().total(metrics::ENERGY)).sum();
        prop_assert!((job.metrics.total(metrics::ENERGY).unwrap_or(0.0) - energy).abs() < 1e-6);
        if let Some(busy) = job.metrics.get(metrics::UTILIZATION) {
            let ordered = [busy.min, busy.p50, busy.p95, busy.max].into_iter().flatten();
            prop_assert!(ordered.is_sorted() && busy.min <= busy.mean && busy.mean <= busy.max, "{busy:?}");
            prop_assert!((0.0..=1.0).contains(&busy.coverage));
        }
        let peaks = || job.nodes.iter().filter_map(|node| node.metrics.max(metrics::POWER));
        let peak = job.metrics.max(metrics::POWER).unwrap_or(0.0);
        prop_assert!(peaks().all(|part| part <= peak) && peak <= peaks().sum::<f64>() + 1e-6);
    }
}

#[test]
fn a_weeks_summary_is_no_larger_than_a_days() {
    let mut summary = Summary::new(START_MS, 100_000);
    let mut sizes = Vec::new();
    for step in 0..7 * 1440 {
        let noisy = [
            (metrics::POWER.id, step * 7919 % 700_000),
            (metrics::GPU_MEMORY.id, (step * 104_729 % 80_000) << 20),
        ];
        summary.add(&Frame {
            at_ms: step * 60_000,
            rows: [(Subject::Gpu(0), noisy.into_iter().collect())].into(),
        });
        if (step + 1) % 1440 == 0 {
            sizes.push(serde_json::to_vec(&summary).unwrap().len());
        }
    }
    // A timeline holds from 64 to 128 buckets, depending on when it last doubled their width.
    assert!(sizes[6] < 2 * sizes[0], "{sizes:?}");
}
