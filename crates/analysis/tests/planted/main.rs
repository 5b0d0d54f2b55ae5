//! Simulated jobs with known losses, from their readings to their verdicts.
//!
//! `GPUACCT_PLANTED_SEED` draws other jobs, and `--nocapture` shows the scores.

mod scenarios;
mod simulator;

use fastrand::Rng;
use gpuacct_analysis::findings::judge;
use model::evidence::Evidence;
use model::{Advice, Code, GpuTime, Job, JobState, Severity, Source, Tariff, TimeClass};
use scenarios::{Planner, SCENARIOS};
use simulator::State::{Resting, Spinning};
use simulator::{CARDS, Course, Plan, working};

fn judged(mut job: Job) -> Job {
    judge(&mut job, &Advice::default(), &Tariff::default());
    job
}

/// The class that is furthest off, and by what share of the allocation.
fn worst_error(found: GpuTime, planted: GpuTime) -> (TimeClass, f64) {
    let errors = TimeClass::ALL.map(|class| (class, (found[class] - planted[class]).abs() / planted.total()));
    errors.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

#[test]
fn five_hundred_jobs_get_their_planted_budgets_and_verdicts() {
    const JOBS: usize = 500;
    let seed = std::env::var("GPUACCT_PLANTED_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed);
    let (mut sound, mut warned, mut missed, mut worst) = (0, 0, 0, 0.0_f64);
    for (number, (name, least_gpus, expected, plant)) in SCENARIOS.into_iter().cycle().take(JOBS).enumerate()
    {
        let mut planner = Planner::new(&mut rng, least_gpus);
        plant(&mut planner);
        let plan = planner.plan;
        let job = judged(plan.job(&mut rng));
        let (class, error) = worst_error(job.gpu_time, plan.truth());
        let leading =
            job.findings.first().filter(|first| first.severity != Severity::Note).map(|first| first.code);
        if leading != expected || error > 0.03 {
            let Plan { card, seconds, interval, has_windows, has_sm_activity, has_limit, .. } = plan;
            println!(
                "job {number}, {name}: {leading:?} leads, and {class:?} is off by {error:.3}; {} x {}, {seconds} s read \
                 every {interval}, windows {has_windows}, SM {has_sm_activity}, limit {has_limit}",
                job.gpus.len(),
                card.name,
            );
        }
        worst = worst.max(error);
        sound += usize::from(expected.is_none());
        warned += usize::from(expected.is_none() && leading.is_some());
        missed += usize::from(expected.is_some() && leading != expected);
    }
    let faulty = JOBS - sound;
    println!(
        "worst class off by {worst:.4}; {missed} of {faulty} wrongly led; {warned} of {sound} sound ones warned"
    );
    assert!(worst <= 0.03);
    assert!(20 * missed <= faulty);
    assert!(100 * warned <= sound);
}

/// H100s that are read as under hooks.
fn plan(seconds: f64, interval: f64, courses: Vec<Course>) -> Plan {
    let (has_windows, has_sm_activity, has_limit) = (true, false, true);
    let state = JobState::Completed;
    Plan {
        card: CARDS[4],
        seconds,
        interval,
        has_windows,
        has_sm_activity,
        has_limit,
        gpus_per_node: 8,
        state,
        courses,
    }
}

/// Work, with a rest of `length` seconds at the end of every `period`.
fn with_pauses(seconds: f64, period: f64, length: f64) -> Course {
    let starts = (0..(seconds / period) as u32).map(|count| f64::from(count) * period + 1.7);
    let states = starts
        .flat_map(|start| [(start, working(0.95)), (start + period - length, Resting(TimeClass::Paused))]);
    let mut course = Course([(0.0, working(0.95))].into_iter().chain(states).collect());
    course.0.pop();
    course
}

#[test]
fn a_week_with_pauses_of_seconds_keeps_them_all_in_a_record_of_the_usual_size() {
    let record_of = |seconds| {
        let plan = plan(seconds, 5.0, vec![with_pauses(seconds, 60.0, 18.0)]);
        let records = plan.records(&mut Rng::with_seed(1));
        (plan.truth(), serde_json::to_string(&records[0].gpus[0].activity).unwrap().len(), records)
    };
    let ((_, hour_bytes, _), (truth, week_bytes, records)) = (record_of(3600.0), record_of(604_800.0));
    assert!(week_bytes < 2 * hour_bytes, "{week_bytes} against {hour_bytes}");
    let job = judged(Job::from_records(records));
    assert!(worst_error(job.gpu_time, truth).1 < 0.005, "{:?}", job.gpu_time);
    let Evidence::PeriodicPause(pause) = &job.findings[0].evidence else { panic!("{:?}", job.findings) };
    assert_eq!(
        [pause.pauses, pause.pause_seconds.round(), pause.period_seconds.round()],
        [10_079.0, 18.0, 60.0]
    );
}

#[test]
fn a_record_without_activity_gets_an_estimate_from_its_timelines() {
    let course = |last| {
        let states =
            [Resting(TimeClass::Startup), working(0.9), Resting(TimeClass::Paused), working(0.9), last];
        Course([0.0, 3000.0, 9000.0, 15_000.0, 24_000.0].into_iter().zip(states).collect())
    };
    let mut plan =
        plan(36_000.0, 30.0, vec![course(Resting(TimeClass::Tail)), course(Spinning), course(Spinning)]);
    plan.state = JobState::Cancelled;
    let mut records = plan.records(&mut Rng::with_seed(1));
    records[0].gpus.iter_mut().for_each(|gpu| gpu.activity = None);
    let job = judged(Job::from_records(records));
    assert_eq!(job.gpu_time.source, Source::Estimated);
    assert!(worst_error(job.gpu_time, plan.truth()).1 < 0.02, "{:?}", job.gpu_time);
    assert_eq!((job.findings[0].code, &job.findings[0].gpus[..]), (Code::PossibleStall, &[0][..]));
}
