//! Plans jobs that are sound, and jobs with one known loss.

use std::ops::Range;

use fastrand::Rng;
use model::TimeClass::{Paused, Startup, Suspended, Tail, Unused};
use model::{Code, JobState};

use crate::simulator::State::{self, Hot, Resting, Spinning};
use crate::simulator::{CARDS, Course, Plan, working};

/// Its name, the fewest GPUs that it needs, the finding that should lead, and what it does to a sound plan.
pub type Scenario = (&'static str, usize, Option<Code>, fn(&mut Planner));

pub const SCENARIOS: [Scenario; 20] = [
    ("plain", 1, None, |_| {}),
    ("short evaluations", 1, None, |job| {
        let period = job.part(0.05..0.2);
        let evaluating =
            State::Working { busy: job.draw(0.4..1.0), effort: job.draw(0.4..0.7), is_capped: false };
        let length = period * job.draw(0.02..0.1);
        job.repeat(period, length, |_| evaluating);
    }),
    ("short checkpoints", 1, None, |job| {
        let period = job.part(0.1..0.3);
        let length = (period * job.draw(0.02..0.06)).max(12.0);
        job.repeat(period, length, |_| Resting(Paused));
    }),
    ("pipeline stages", 2, None, |job| {
        let stages: Vec<f64> = (0..job.gpus()).map(|_| job.draw(0.68..0.98)).collect();
        job.set(job.started, job.plan.seconds, |gpu| working(stages[gpu]));
    }),
    ("steady low power", 1, None, |job| {
        let light =
            State::Working { busy: job.draw(0.92..1.0), effort: job.draw(0.08..0.3), is_capped: false };
        job.set(job.started, job.plan.seconds, |_| light);
    }),
    ("routine power cap", 1, None, |job| {
        job.set(job.started, job.plan.seconds, |_| State::Working {
            busy: 0.98,
            effort: 1.0,
            is_capped: true,
        });
    }),
    ("suspension", 1, None, |job| {
        let (from, length) = (job.moment(0.1..0.3), job.part(0.3..0.55));
        job.set(from, from + length, |_| Resting(Suspended));
    }),
    ("long start-up", 1, Some(Code::IdlePhase), |job| {
        let until = job.part(0.35..0.7);
        job.set(0.0, until, |_| Resting(Startup));
    }),
    ("dead tail", 1, Some(Code::IdlePhase), |job| {
        let from = job.moment(0.2..0.65);
        job.set(from, job.plan.seconds, |_| Resting(Tail));
    }),
    ("one gap", 1, Some(Code::IdleGap), |job| {
        let (from, length) = (job.moment(0.05..0.3), job.part(0.3..0.55));
        job.set(from, from + length, |_| Resting(Paused));
    }),
    ("regular pauses", 1, Some(Code::PeriodicPause), |job| {
        let period = job.part(0.02..0.15).max(8.0 * job.plan.interval).max(50.0);
        let length = period * job.draw(0.3..0.6);
        job.repeat(period, length, |_| Resting(Paused));
    }),
    ("slowdown", 1, Some(Code::Slowdown), |job| {
        let (from, busy) = (job.moment(0.25..0.5), job.draw(0.15..0.4));
        job.set(from, job.plan.seconds, |_| working(busy));
    }),
    ("starved", 1, Some(Code::LowGpuUse), |job| {
        let busy = job.draw(0.1..0.55);
        job.set(job.started, job.plan.seconds, |_| working(busy));
    }),
    ("unused GPUs", 2, Some(Code::IdleGpu), |job| {
        let used = job.rng.usize(1..job.gpus());
        job.plan.courses[used..].fill(Course(vec![(0.0, Resting(Unused))]));
    }),
    ("uneven GPUs", 4, Some(Code::UnevenGpus), |job| {
        let (half, busy, little) = (job.gpus() / 2, job.busy, job.draw(0.05..0.3));
        job.set(job.started, job.plan.seconds, |gpu| working(if gpu < half { busy } else { little }));
    }),
    ("waiting for checkpoints", 2, Some(Code::WaitingForPeer), |job| {
        let period = job.part(0.01..0.1).max(4.0 * job.plan.interval).max(40.0);
        let (length, odd) = (period * job.draw(0.35..0.7), job.rng.usize(..job.gpus()));
        job.repeat(period, length, |gpu| if gpu == odd { Resting(Paused) } else { Spinning });
    }),
    ("waiting for a slow rank", 4, Some(Code::WaitingForPeer), |job| {
        let period = job.part(0.02..0.1).max(8.0 * job.plan.interval);
        let (length, odd, busy) = (period * job.draw(0.4..0.6), job.rng.usize(..job.gpus()), job.busy);
        job.repeat(period, length, |gpu| if gpu == odd { working(busy) } else { Spinning });
    }),
    ("hang until the limit", 1, Some(Code::PossibleStall), |job| {
        let from = job.moment(0.2..0.65);
        job.set(from, job.plan.seconds, |_| Spinning);
        job.plan.state = JobState::Timeout;
    }),
    ("hang after a rank died", 4, Some(Code::PossibleStall), |job| {
        let (from, odd) = (job.moment(0.2..0.65), job.rng.usize(..job.gpus()));
        job.set(from, job.plan.seconds, |gpu| if gpu == odd { Resting(Tail) } else { Spinning });
        job.plan.state = JobState::Cancelled;
    }),
    ("overheating", 1, Some(Code::ThermalThrottled), |job| {
        let (from, hot) = (job.moment(0.1..0.6), Hot { busy: job.busy, speed: job.draw(0.4..0.8) });
        job.set(from, job.plan.seconds, |_| hot);
    }),
];

pub struct Planner<'a> {
    pub plan: Plan,
    rng: &'a mut Rng,
    /// The end of the start-up.
    started: f64,
    busy: f64,
}

impl<'a> Planner<'a> {
    /// A sound job of 45 minutes to two days, with up to five minutes of start-up.
    pub fn new(rng: &'a mut Rng, least_gpus: usize) -> Self {
        let interval = rng.choice([2.0, 5.0, 5.0, 10.0, 30.0, 60.0, 120.0]).unwrap();
        let seconds = (interval * f64::from(rng.u32(500..1440))).max(2700.0);
        let gpus = rng.choice([1, 1, 2, 4, 4, 8]).unwrap().max(least_gpus);
        let (started, busy) = (15.0 + 285.0 * rng.f64(), 0.88 + 0.11 * rng.f64());
        let plan = Plan {
            card: rng.choice(CARDS).unwrap(),
            seconds,
            interval,
            has_windows: rng.bool(),
            has_sm_activity: rng.u8(..3) == 0,
            has_limit: rng.u8(..4) > 0,
            gpus_per_node: rng.choice([2, 4, 8]).unwrap(),
            state: JobState::Completed,
            courses: vec![Course(vec![(0.0, Resting(Startup)), (started, working(busy))]); gpus],
        };
        Self { plan, rng, started, busy }
    }

    fn gpus(&self) -> usize {
        self.plan.courses.len()
    }

    fn draw(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.rng.f64()
    }

    /// The seconds in a share of the job.
    fn part(&mut self, shares: Range<f64>) -> f64 {
        self.plan.seconds * self.draw(shares)
    }

    /// A time at a share of the way from the start-up's end to the job's.
    fn moment(&mut self, shares: Range<f64>) -> f64 {
        self.started + (self.plan.seconds - self.started) * self.draw(shares)
    }

    /// `state` takes a GPU's position. What lasts to the job's end is still there at its last reading.
    fn set(&mut self, from: f64, to: f64, state: impl Fn(usize) -> State) {
        let to = if to < self.plan.seconds { to } else { f64::INFINITY };
        for (gpu, course) in self.plan.courses.iter_mut().enumerate() {
            course.set(from, to, state(gpu));
        }
    }

    /// Sets the state for about `length` seconds in about every `period`, and leaves work at the end.
    fn repeat(&mut self, period: f64, length: f64, state: impl Fn(usize) -> State) {
        let mut from = self.started + period - length;
        while from + 1.1 * length + 2.0 * self.plan.interval < self.plan.seconds {
            let to = from + length * self.draw(0.9..1.1);
            self.set(from, to, &state);
            from += period * self.draw(0.95..1.05);
        }
    }
}
