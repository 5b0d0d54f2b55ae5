//! GPUs that rested: throughout, before or after their work, or between spells of it.

use std::collections::BTreeMap;

use model::activity::{HostUse, Pauses, Rest};
use model::evidence::{IdleGap, IdleGpus, IdlePhase, Meanwhile, PeriodicPause};
use model::{Finding, Severity, TimeClass};

use super::foreign::is_contended;
use super::losses::{AFFECTED_SHARE, Loss};
use super::{Context, Gpu};

/// Rests differ much in length if the shortest is under this share of the longest.
const STAGGERED_RATIO: f64 = 0.8;

/// Leaves out the GPUs that others waited for, and those that foreign processes may have kept the job off.
pub fn idle_gpus(cx: &Context) -> Option<Finding> {
    let awaited = cx.awaited_gpus();
    let is_excused = |gpu: &Gpu| is_contended(gpu) || awaited.contains(&gpu.position);
    let idle: Vec<Gpu> = cx.gpus().filter(|gpu| cx.is_idle(gpu) && !is_excused(gpu)).collect();
    let wasted_gpu_seconds =
        idle.iter().map(|gpu| gpu.gpu_seconds() - gpu.gpu_time[TimeClass::Suspended]).sum();
    let held = |gpu: &Gpu| gpu.figures().get(model::metrics::GPU_MEMORY)?.p50;
    let evidence = IdleGpus {
        busy_ratio: cx.mean_busy(&idle)?,
        idle_gpus: idle.len() as f64,
        wasted_gpu_seconds,
        held_bytes: idle.iter().filter_map(held).reduce(f64::max),
        crowded_gpu: cx.gpus().position(|gpu| !cx.is_idle(&gpu) && cx.job.rank_numbers(&gpu).len() > 1),
    };
    let meanwhile = cx.meanwhile(crate::interval::Interval::of(cx.job));
    let lost = idle.iter().map(|gpu| gpu.gpu_time.accountable() - gpu.gpu_time.busy()).sum();
    Some(cx.charge(Finding { meanwhile, ..evidence.finding().on(&idle) }, lost))
}

/// One kind of rest on the GPUs that it befell, the worst first.
struct Affected<'a> {
    gpus: Vec<(Gpu<'a>, Rest)>,
}

impl<'a> Affected<'a> {
    /// `rest` gives the sum of a GPU's rests of that kind. A GPU that others waited for counts only for
    /// as long as one of those rested too, because the finding on their waiting has the remainder.
    fn by(cx: &Context<'a>, rest: impl Fn(&Gpu) -> Option<Rest>) -> Option<Self> {
        let awaited = cx.awaited_gpus();
        let rests = cx.working_gpus()?.into_iter().filter_map(|gpu| Some((gpu, rest(&gpu)?)));
        let (waited_for, mut gpus): (Vec<_>, Vec<_>) =
            rests.partition(|(gpu, _)| awaited.contains(&gpu.position));
        let most = gpus.iter().map(|(_, rest)| rest.seconds).reduce(f64::max)?;
        gpus.extend(
            waited_for.into_iter().map(|(gpu, rest)| (gpu, Rest { seconds: rest.seconds.min(most), ..rest })),
        );
        gpus.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
        let worst = gpus.first().map(|(_, rest)| rest.seconds).filter(|seconds| *seconds > 0.0)?;
        gpus.retain(|(_, rest)| rest.seconds >= AFFECTED_SHARE * worst);
        Some(Self { gpus })
    }

    fn mean_seconds(&self) -> f64 {
        self.gpus.iter().map(|(_, rest)| rest.seconds).sum::<f64>() / self.gpus.len() as f64
    }

    fn gpu_seconds(&self) -> f64 {
        self.gpus.iter().map(|(gpu, rest)| rest.seconds * gpu.record.share).sum()
    }

    /// The job's use of its hosts during the rests. Each node counts once, by its worst GPU.
    fn meanwhile(&self) -> Meanwhile {
        let by_node: BTreeMap<_, _> = self.gpus.iter().rev().map(|(gpu, rest)| (&gpu.node, rest)).collect();
        let seconds = self.gpus[0].1.seconds;
        let add = |sum: HostUse, rest: &Rest| sum.plus(rest.host, seconds / rest.seconds);
        Meanwhile { seconds, host: by_node.into_values().fold(HostUse::default(), add) }
    }

    fn positions(&self) -> impl Iterator<Item = usize> {
        self.gpus.iter().map(|(gpu, _)| gpu.position)
    }

    /// Adds these GPUs to the finding's, and says what else went on where the records know that.
    fn describe(&self, cx: &Context, finding: Finding) -> Finding {
        let mut gpus: Vec<usize> = self.positions().chain(finding.gpus).collect();
        gpus.sort_unstable();
        gpus.dedup();
        let is_whole_job = gpus.len() == cx.job.gpus.len();
        let meanwhile = cx.knows_host_use().then(|| self.meanwhile());
        Finding { meanwhile, gpus: if is_whole_job { Vec::new() } else { gpus }, ..finding }
    }
}

pub fn idle_phase(cx: &Context) -> Option<Finding> {
    let phase = |class: TimeClass, rest: fn(&Gpu) -> Option<Rest>| {
        // The budget has the length, without any readings from after the job's end.
        let own = |gpu: &Gpu| Some(Rest { seconds: gpu.gpu_time[class] / gpu.record.share, ..rest(gpu)? });
        Affected::by(cx, own).filter(|phase| phase.mean_seconds() >= cx.min_seconds())
    };
    let mut start = phase(TimeClass::Startup, |gpu| Some(gpu.activity.startup));
    let mut tail = phase(TimeClass::Tail, |gpu| gpu.activity.last_rest);
    let lost = |phase: &Option<Affected>| phase.as_ref().map_or(0.0, Affected::gpu_seconds);
    let least = AFFECTED_SHARE * lost(&start).max(lost(&tail));
    start.take_if(|phase| phase.gpu_seconds() < least);
    tail.take_if(|phase| phase.gpu_seconds() < least);

    let [idle_start_seconds, idle_tail_seconds] =
        [&start, &tail].map(|phase| phase.as_ref().map(Affected::mean_seconds));
    let wasted_gpu_seconds = lost(&start) + lost(&tail);
    let gpus = [&start, &tail].map(|phase| phase.as_ref().map_or(0, |phase| phase.gpus.len()));
    let is_staggered = start.iter().chain(&tail).any(|Affected { gpus }| {
        gpus.iter().any(|(_, rest)| rest.seconds < STAGGERED_RATIO * gpus[0].1.seconds)
    });
    let evidence =
        IdlePhase { idle_start_seconds, idle_tail_seconds, wasted_gpu_seconds, gpus, is_staggered };
    let of_either = start.iter().chain(&tail).flat_map(Affected::positions).collect();
    let longer = if idle_start_seconds >= idle_tail_seconds { start } else { tail }?;
    let finding = longer.describe(cx, Finding { gpus: of_either, ..evidence.finding() });
    if cx.is_ordinary_start_up(&finding) {
        let is_notable = cx.share(wasted_gpu_seconds) >= cx.advice.idle_phase_share;
        return is_notable
            .then(|| Finding { severity: Severity::Note, ..cx.charge(finding, wasted_gpu_seconds) });
    }
    cx.weigh(finding, wasted_gpu_seconds, Loss::OneOff, cx.advice.idle_phase_share)
}

/// A GPU's groups of pauses that are regular, or those that are not.
fn groups<'a>(gpu: &Gpu<'a>, are_regular: bool) -> impl Iterator<Item = &'a Pauses> + use<'a> {
    gpu.activity.pauses.iter().filter(move |group| group.period().is_some() == are_regular)
}

fn paused<'a>(cx: &Context<'a>, are_regular: bool) -> Option<Affected<'a>> {
    let add = |a: Rest, b: Rest| Rest { seconds: a.seconds + b.seconds, host: a.host.plus(b.host, 1.0), ..a };
    Affected::by(cx, |gpu| groups(gpu, are_regular).map(|group| group.all).reduce(add))
}

/// The regular pauses that took most of a GPU's time.
pub fn main_rhythm<'a>(gpu: &Gpu<'a>) -> Option<&'a Pauses> {
    groups(gpu, true).max_by(|a, b| a.all.seconds.total_cmp(&b.all.seconds))
}

pub fn periodic_pause(cx: &Context) -> Option<Finding> {
    let affected = paused(cx, true)?;
    let (worst, _) = &affected.gpus[0];
    let main = main_rhythm(worst)?;
    let evidence = PeriodicPause {
        pauses: main.count as f64,
        pause_seconds: main.mean_seconds(),
        period_seconds: main.period()?,
        since: cx.time_on(worst, main.all.start),
        other_pauses: groups(worst, true).map(|group| group.count).sum::<u64>() - main.count,
    };
    let finding = affected.describe(cx, evidence.finding());
    cx.weigh(finding, affected.gpu_seconds(), Loss::Recurrent, cx.advice.loss_share)
}

pub fn idle_gap(cx: &Context) -> Option<Finding> {
    /// More pauses than this are a habit of the job, although they keep no time.
    const FEW: u64 = 3;
    let affected = paused(cx, false)?;
    let (worst, all) = &affected.gpus[0];
    let longest = groups(worst, false).max_by(|a, b| a.longest_seconds.total_cmp(&b.longest_seconds))?;
    let evidence = IdleGap {
        pauses: groups(worst, false).map(|group| group.count).sum::<u64>() as f64,
        paused_seconds: all.seconds,
        longest_seconds: longest.longest_seconds,
        since: cx.time_on(worst, longest.longest_start),
    };
    let is_one_off = longest.count <= FEW && longest.all.seconds >= all.seconds / 2.0;
    let kind = if is_one_off { Loss::OneOff } else { Loss::Recurrent };
    cx.weigh(affected.describe(cx, evidence.finding()), affected.gpu_seconds(), kind, cx.advice.loss_share)
}
