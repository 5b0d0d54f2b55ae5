//! The simulated cluster's jobs. Each user keeps to GPUs of their own, so no two jobs overlap.

use std::ops::Range;

use fastrand::Rng;

/// Monday, 2026-02-16 00:00 UTC.
const FIRST_SECOND: i64 = 1_771_200_000;
const HOUR: i64 = 3600;
/// It overheats in the last week.
pub const HOT_GPU: (&str, u32) = ("gpu03", 2);

#[derive(Clone, Copy)]
pub struct Owner {
    pub name: &'static str,
    pub uid: u32,
    pub account: &'static str,
}

/// What a job's GPUs do after its start-up.
#[derive(Clone, Copy, PartialEq)]
pub enum Course {
    Steady,
    /// All rest for a third of every half hour.
    Pausing,
    /// Work ends after 90 minutes, and the job stays.
    Forgotten,
    /// Only the first GPU works.
    OneGpu,
    /// The others wait for [`HOT_GPU`].
    Hot,
}

#[derive(Clone)]
pub struct PlannedJob {
    pub id: u32,
    /// Its array's ID, and its index there.
    pub task: Option<(u32, u32)>,
    pub name: &'static str,
    pub owner: Owner,
    pub nodes: &'static [&'static str],
    /// Their indexes on each node.
    pub gpus: Range<u32>,
    /// In Unix seconds.
    pub submit: i64,
    pub start: i64,
    pub seconds: i64,
    pub limit_hours: i64,
    pub course: Course,
    /// The utilisation at work.
    pub busy: f64,
    pub gpu_gib: f64,
    pub has_failed: bool,
}

pub fn jobs(rng: &mut Rng) -> Vec<PlannedJob> {
    let [alice, bob, carol, dave] = [
        ("alice", 61001, "physics"),
        ("bob", 61002, "biology"),
        ("carol", 61003, "biology"),
        ("dave", 61004, "physics"),
    ]
    .map(|(name, uid, account)| Owner { name, uid, account });
    let mut jobs = Vec::new();
    for day in (0..28).filter(|day| day % 7 < 5 || day % 7 == 5 && *day > 14) {
        let (start, first_id) = (FIRST_SECOND + (24 * day + 6) * HOUR, 1000 + 10 * day as u32);
        let training = PlannedJob {
            id: first_id,
            task: None,
            name: "llama-ft",
            owner: alice,
            nodes: &["gpu01", "gpu02"],
            gpus: 0..4,
            submit: start - rng.i64(0..6 * HOUR),
            start,
            seconds: if day >= 25 { 21 * HOUR } else { 14 * HOUR + 60 * rng.i64(0..20) },
            limit_hours: 24,
            course: if day >= 25 { Course::Pausing } else { Course::Steady },
            busy: 0.96,
            gpu_gib: 62.0,
            has_failed: false,
        };
        let folding = PlannedJob {
            id: first_id + 1,
            name: "fold",
            owner: carol,
            nodes: &["gpu03"],
            submit: start - rng.i64(0..HOUR),
            seconds: 60 * rng.i64(720..1200),
            course: match day {
                9 | 16 => Course::OneGpu,
                22.. => Course::Hot,
                _ => Course::Steady,
            },
            busy: 0.93,
            gpu_gib: 29.0,
            ..training.clone()
        };
        let notebook = PlannedJob {
            id: first_id + 2,
            name: "jupyter",
            owner: bob,
            nodes: &["gpu04"],
            gpus: 0..2,
            submit: start + 3 * HOUR,
            start: start + 3 * HOUR,
            seconds: 60 * rng.i64(480..1380),
            course: Course::Forgotten,
            busy: 0.4,
            gpu_gib: 6.0,
            ..training.clone()
        };
        jobs.extend([training, folding].into_iter().chain((day % 2 == 0).then_some(notebook)));
    }
    // Slurm gives an array's own ID to its last task. The tasks take turns on two GPUs.
    let submit = FIRST_SECOND + (24 * 22 + 8) * HOUR;
    let mut free_from = [submit; 2];
    for task in 1..=20 {
        let seconds = match task {
            7 => 180,
            13 => 3 * HOUR,
            _ => 60 * rng.i64(84..96),
        };
        let gpu = usize::from(free_from[1] < free_from[0]);
        jobs.push(PlannedJob {
            id: 2000 + task % 20,
            task: Some((2000, task)),
            name: "sweep",
            owner: dave,
            nodes: &["gpu04"],
            gpus: 2 + gpu as u32..3 + gpu as u32,
            submit,
            start: free_from[gpu],
            seconds,
            limit_hours: 12,
            course: Course::Steady,
            busy: if task == 13 { 0.4 } else { 0.85 },
            gpu_gib: 5.0,
            has_failed: task == 7,
        });
        free_from[gpu] += seconds;
    }
    jobs
}
