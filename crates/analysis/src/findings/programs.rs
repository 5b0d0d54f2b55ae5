//! Which GPUs of a log can have run one program. A log names no processes, and is often of a whole node.

use model::{Origin, metrics};

use super::{Case, Gpu};

/// Uneven work takes uneven memory, but seldom twice as much.
const LEAST_MEMORY_RATIO: f64 = 0.5;
/// Below this share of its peak, a GPU's memory is not the program's.
const HELD: f64 = 0.1;
/// How far apart one program takes its GPUs or lets go of them: a share of the log, and at least so long.
const TOGETHER: (f64, f64) = (0.05, 120.0);

/// A GPU's peak memory, and from when to when it held much.
#[derive(Clone, Copy)]
struct Footprint {
    peak: f64,
    from: f64,
    to: f64,
}

impl Footprint {
    fn of(gpu: &Gpu) -> Option<Self> {
        let memory = gpu.figures().get(metrics::GPU_MEMORY)?;
        let peak = memory.max?;
        let mut held = memory.timeline.as_ref()?.buckets().filter(|(.., bytes)| *bytes >= HELD * peak);
        let (from, to, _) = held.next()?;
        Some(Self { peak, from, to: held.last().map_or(to, |(_, to, _)| to) })
    }

    fn resembles(self, other: Self, slack: f64) -> bool {
        self.peak.min(other.peak) >= LEAST_MEMORY_RATIO * self.peak.max(other.peak)
            && (self.from - other.from).abs() <= slack
            && (self.to - other.to).abs() <= slack
    }
}

impl<'a> Case<'a> {
    fn is_log(&self) -> bool {
        matches!(self.job.info.origin, Origin::Import | Origin::Replay)
    }

    /// Parts a log's GPUs where their memory shows that they ran different things.
    pub(super) fn programs(&self, gpus: Vec<Gpu<'a>>) -> Vec<Vec<Gpu<'a>>> {
        if !self.is_log() {
            return vec![gpus];
        }
        let slack = (TOGETHER.0 * self.job.elapsed_seconds).max(TOGETHER.1);
        let mut programs: Vec<(Option<Footprint>, Vec<Gpu>)> = Vec::new();
        for gpu in gpus {
            let own = Footprint::of(&gpu);
            let fits = |first: Option<Footprint>| {
                own.zip(first).is_none_or(|(own, first)| own.resembles(first, slack))
            };
            match programs.iter_mut().find(|(first, _)| fits(*first)) {
                Some((_, members)) => members.push(gpu),
                None => programs.push((own, vec![gpu])),
            }
        }
        programs.into_iter().map(|(_, members)| members).collect()
    }

    /// Ends a finding that sets GPUs against each other. Programs that look alike cannot be told apart.
    pub(super) fn one_program_caveat(&self) -> &'static str {
        if self.is_log() {
            " This assumes that they ran one program; if not, choose with --only-gpus."
        } else {
            ""
        }
    }
}
