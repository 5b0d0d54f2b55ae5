//! Turns a planned course of each GPU into the readings that a sampler would have taken of it.

use fastrand::Rng;
use jiff::Timestamp;
use model::metrics::{self, Values};
use model::{
    Frame, GpuIdentity, GpuTime, Job, JobInfo, JobState, Record, Run, RunGpu, Snapshot, Subject, Summary,
    TimeClass,
};

const START_MS: i64 = 1_800_000_000_123;
const GIB: f64 = (1u64 << 30) as f64;
const POWER_CAP: i64 = 0x4;
const THERMAL: i64 = 0x20;

/// A card's size, and what it draws in watts.
#[derive(Clone, Copy, Debug)]
pub struct Card {
    pub name: &'static str,
    gib: f64,
    limit: f64,
    /// At rest without a context, and with one.
    empty: f64,
    loaded: f64,
    spinning: f64,
    working: f64,
}

const fn card(name: &'static str, [gib, limit, empty, loaded, spinning, working]: [f64; 6]) -> Card {
    Card { name, gib, limit, empty, loaded, spinning, working }
}

/// The levels are typical ones, and were not measured for this test.
pub const CARDS: [Card; 6] = [
    card("T4", [15.0, 70.0, 10.0, 27.0, 31.0, 66.0]),
    card("V100", [32.0, 300.0, 40.0, 56.0, 70.0, 260.0]),
    card("L40S", [45.0, 350.0, 35.0, 80.0, 95.0, 310.0]),
    card("A100", [80.0, 400.0, 55.0, 70.0, 88.0, 350.0]),
    card("H100", [80.0, 700.0, 70.0, 115.0, 150.0, 600.0]),
    card("B200", [180.0, 1000.0, 140.0, 190.0, 245.0, 880.0]),
];

/// What a GPU does for a while.
#[derive(Clone, Copy, Debug)]
pub enum State {
    /// `effort` is its power above rest as a share of the card's at full work, while a kernel runs.
    Working {
        busy: f64,
        effort: f64,
        is_capped: bool,
    },
    /// `speed` is its clock as a share of the usual.
    Hot {
        busy: f64,
        speed: f64,
    },
    Spinning,
    /// The class is the one that this time belongs to.
    Resting(TimeClass),
}

pub fn working(busy: f64) -> State {
    State::Working { busy, effort: 1.0, is_capped: false }
}

/// A GPU's states, each with the second at which it begins. The first begins at 0.
#[derive(Clone)]
pub struct Course(pub Vec<(f64, State)>);

impl Course {
    fn at(&self, time: f64) -> State {
        self.0[self.0.partition_point(|(start, _)| *start <= time) - 1].1
    }

    /// Puts a state in the place of whatever was planned between two times.
    pub fn set(&mut self, from: f64, to: f64, state: State) {
        let after = self.at(to);
        let replaced = self.0.partition_point(|(start, _)| *start < from)
            ..self.0.partition_point(|(start, _)| *start <= to);
        self.0.splice(replaced, [(from, state), (to, after)]);
    }

    /// Each state between two times, with its seconds.
    fn between(&self, from: f64, to: f64) -> impl Iterator<Item = (State, f64)> {
        let first = self.0.partition_point(|(start, _)| *start <= from) - 1;
        (first..self.0.len()).take_while(move |index| self.0[*index].0 < to).map(move |index| {
            let end = self.0.get(index + 1).map_or(to, |(start, _)| start.min(to));
            (self.0[index].1, end - self.0[index].0.max(from))
        })
    }
}

impl State {
    fn busy(self) -> f64 {
        match self {
            Self::Working { busy, .. } | Self::Hot { busy, .. } => busy,
            Self::Spinning => 1.0,
            Self::Resting(_) => 0.0,
        }
    }

    fn sm_active(self) -> f64 {
        match self {
            Self::Working { busy, effort, .. } => busy * (0.3 + 0.5 * effort),
            Self::Spinning => 0.08,
            _ => 0.8 * self.busy(),
        }
    }

    fn has_context(self) -> bool {
        !matches!(self, Self::Resting(TimeClass::Startup | TimeClass::Unused))
    }

    fn watts(self, card: Card) -> f64 {
        let above_rest = |share: f64| card.loaded + share * (card.working - card.loaded);
        match self {
            Self::Working { is_capped: true, .. } => 0.97 * card.limit,
            Self::Working { busy, effort, .. } => above_rest(busy * effort),
            Self::Hot { busy, speed } => above_rest(busy * speed * speed),
            Self::Spinning => card.spinning,
            Self::Resting(_) if self.has_context() => card.loaded,
            Self::Resting(_) => card.empty,
        }
    }
}

pub struct Plan {
    pub card: Card,
    pub seconds: f64,
    pub interval: f64,
    /// Whether utilisation is the mean since the last reading, as under hooks, or a moment's, as in a log.
    pub has_windows: bool,
    pub has_sm_activity: bool,
    pub has_limit: bool,
    pub gpus_per_node: usize,
    pub state: JobState,
    pub courses: Vec<Course>,
}

impl Plan {
    /// The budget that was planted.
    pub fn truth(&self) -> GpuTime {
        let mut time = GpuTime::default();
        for (state, seconds) in self.courses.iter().flat_map(|course| course.between(0.0, self.seconds)) {
            let (class, speed) = match state {
                State::Resting(class) => (class, 1.0),
                State::Hot { speed, .. } => (TimeClass::Starved, speed),
                _ => (TimeClass::Starved, 1.0),
            };
            let kernels = if let State::Spinning = state { TimeClass::Waiting } else { TimeClass::Working };
            time[class] += seconds * (1.0 - state.busy());
            time[kernels] += seconds * state.busy() * speed;
            time[TimeClass::Throttled] += seconds * state.busy() * (1.0 - speed);
        }
        time
    }

    pub fn records(&self, rng: &mut Rng) -> Vec<Record> {
        let nodes = self.courses.chunks(self.gpus_per_node).enumerate();
        nodes.map(|(node, courses)| self.record(node, courses, rng)).collect()
    }

    pub fn job(&self, rng: &mut Rng) -> Job {
        Job::from_records(self.records(rng))
    }

    fn record(&self, node: usize, courses: &[Course], rng: &mut Rng) -> Record {
        let gpu = |index| RunGpu {
            identity: GpuIdentity {
                index: Some(index as u32),
                model: Some(self.card.name.to_owned()),
                memory_total_bytes: Some((self.card.gib * GIB) as u64),
                max_sm_clock_hertz: Some(1.5e9),
                ..GpuIdentity::default()
            },
            start_snapshot: Some(Snapshot {
                power_limit_watts: self.has_limit.then_some(self.card.limit),
                ..Snapshot::default()
            }),
            ..RunGpu::default()
        };
        let nodes_expected = self.courses.len().div_ceil(self.gpus_per_node) as u32;
        let run = Run {
            id: node.to_string(),
            job: JobInfo {
                job_id: "1".into(),
                nodes_expected,
                state: Some(self.state.clone()),
                ..JobInfo::default()
            },
            node: format!("n{node}"),
            start: Timestamp::from_millisecond(START_MS).unwrap(),
            gpus: (0..courses.len()).map(gpu).collect(),
            ..Run::default()
        };
        let mut summary = Summary::new(START_MS, (3e3 * self.interval) as i64);
        let (mut previous, mut time) = (0.0, 0.0);
        while previous < self.seconds {
            let row = |(index, course)| (Subject::Gpu(index), self.reading(course, previous, time, rng));
            let mut frame = Frame { at_ms: (time * 1e3) as i64, rows: (0..).zip(courses).map(row).collect() };
            let suspended = courses[0].between(previous, time);
            let suspended =
                suspended.filter(|(state, _)| matches!(state, State::Resting(TimeClass::Suspended)));
            if let Some(seconds) = suspended.map(|(_, seconds)| seconds).reduce(|a, b| a + b) {
                frame.rows.insert(
                    Subject::Node,
                    Values::from_iter([(metrics::SUSPENDED.id, (seconds * 1e3) as i64)]),
                );
            }
            summary.add(&frame);
            (previous, time) = (time, (time + self.interval * noise(rng, 0.03)).min(self.seconds));
        }
        Record::finished(&run, &summary, (self.seconds * 1e3) as i64)
    }

    fn reading(&self, course: &Course, previous: f64, time: f64, rng: &mut Rng) -> Values {
        let now = course.at(time);
        let mean = |value: fn(State) -> f64| match time - previous {
            0.0 => value(now),
            window => {
                course.between(previous, time).map(|(state, seconds)| value(state) * seconds).sum::<f64>()
                    / window
            }
        };
        // Noise shrinks towards both ends of the scale, so that it does not move the mean.
        let mut percent =
            |busy: f64| (100.0 * (busy + busy.min(1.0 - busy) * (noise(rng, 0.3) - 1.0))).round() as i64 * 10;
        let mut values = Values::default();
        values.set(
            metrics::UTILIZATION,
            percent(if self.has_windows { mean(State::busy) } else { now.busy() }),
        );
        if self.has_windows {
            let peak =
                course.between(previous, time).map(|(state, _)| 1.3 * state.busy()).fold(0.0, f64::max);
            values.set(metrics::UTILIZATION_PEAK, (1e3 * peak.min(1.0)) as i64);
        }
        values.put(metrics::SM_ACTIVE, self.has_sm_activity.then(|| percent(mean(State::sm_active))));
        values.set(metrics::POWER, (1e3 * now.watts(self.card) * noise(rng, 0.05)) as i64);
        values
            .set(metrics::GPU_MEMORY, if now.has_context() { (0.6 * self.card.gib * GIB) as i64 } else { 0 });
        let (speed, reasons, celsius) = match now {
            State::Hot { speed, .. } => (speed, THERMAL, 89),
            State::Working { is_capped: true, .. } => (0.9, POWER_CAP, 72),
            _ => (1.0, 0, 60),
        };
        values.set(metrics::SM_CLOCK, (1500.0 * speed * noise(rng, 0.02)) as i64);
        values.set(metrics::CLOCK_REASONS, reasons);
        values.set(metrics::TEMPERATURE, celsius);
        values
    }
}

/// A factor that lies within `spread` of 1.
fn noise(rng: &mut Rng, spread: f64) -> f64 {
    1.0 + spread * (2.0 * rng.f64() - 1.0)
}
