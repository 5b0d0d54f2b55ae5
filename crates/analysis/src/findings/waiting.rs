//! GPUs that spun, or ranks that sat in MPI, while they waited for a peer.

use model::evidence::{MpiWait, Rhythm, WaitingForPeer};
use model::instrumentation::Instrumented;
use model::{Finding, Severity, TimeClass};

use super::context::mean_over;
use super::losses::Loss;
use super::{Context, Gpu, foreign, rests};
use crate::interval::Interval;

/// A GPU is among those that waited if it spun for this share of the time that the worst did.
const WAITED_SHARE: f64 = 0.33;

fn idle_seconds(gpu: &Gpu) -> f64 {
    gpu.gpu_time.resting() + gpu.gpu_time[TimeClass::Starved]
}

/// The GPUs that did not spin are the ones that the others waited for.
pub fn for_peer(cx: &Context) -> Option<Finding> {
    let gpus: Vec<Gpu> = cx.gpus().filter(|gpu| gpu.is_whole() && cx.busy(gpu).is_some()).collect();
    let spun = |gpu: &Gpu| gpu.gpu_time[TimeClass::Waiting];
    let longest = gpus.iter().max_by(|a, b| spun(a).total_cmp(&spun(b))).filter(|gpu| spun(gpu) > 0.0)?;
    // The awaited GPU may itself have spun with the others at another time, as in a final hang.
    let is_awaited = |gpu: &&Gpu| {
        let less = spun(longest) - spun(gpu);
        !cx.is_idle(gpu)
            && less >= WAITED_SHARE * spun(longest)
            && idle_seconds(gpu) - idle_seconds(longest) >= less / 2.0
    };
    let together = gpus.iter().filter(is_awaited).map(spun).reduce(f64::min).unwrap_or(0.0);
    let waited = |gpu: &Gpu| (spun(gpu) - together).max(0.0);
    let most = waited(longest);
    let (waiting, mut awaited): (Vec<Gpu>, Vec<Gpu>) =
        gpus.iter().partition(|gpu| waited(gpu) >= WAITED_SHARE * most);
    // Beside a GPU that took part, one that never worked is only spare.
    if awaited.iter().any(|gpu| !cx.is_idle(gpu)) {
        awaited.retain(|gpu| !cx.is_idle(gpu));
    }
    let waiting_seconds = mean_over(&waiting, |gpu| Some(waited(gpu)))?;
    let usual_idle = mean_over(&waiting, |gpu| Some(idle_seconds(gpu)))?;
    let rested = |gpu: &Gpu| (idle_seconds(gpu) - usual_idle).clamp(0.0, waiting_seconds);
    // One that rested explains the wait better than one that worked on.
    let is_resting = awaited.iter().any(|gpu| rested(gpu) >= waiting_seconds / 2.0);
    awaited.retain(|gpu| !is_resting || rested(gpu) >= waiting_seconds / 2.0);

    let pauses =
        awaited.first().and_then(rests::main_rhythm).filter(|main| main.all.seconds >= waiting_seconds / 2.0);
    let evidence = WaitingForPeer {
        waiting_seconds,
        waiting_gpus: waiting.len() as f64,
        power_watts: mean_over(&waiting, |gpu| {
            gpu.spinning().1.or(gpu.figures().mean(model::metrics::POWER))
        }),
        working_watts: mean_over(&waiting, |gpu| gpu.spinning().1.and(gpu.working_watts())),
        is_resting,
        rhythm: pauses.and_then(|main| {
            let since = cx.time_on(&awaited[0], main.all.start);
            Some(Rhythm { count: main.count, seconds: main.mean_seconds(), period: main.period()?, since })
        }),
    };
    let meanwhile = match pauses.filter(|_| cx.knows_host_use()) {
        Some(main) => Some(model::evidence::Meanwhile { seconds: main.all.seconds, host: main.all.host }),
        None => cx.meanwhile(Interval::of(cx.job)),
    };
    let lost = gpus.iter().map(waited).chain(awaited.iter().map(rested)).sum();
    cx.weigh(
        Finding { meanwhile, ..evidence.finding().on(&awaited) },
        lost,
        Loss::Recurrent,
        cx.advice.loss_share,
    )
}

/// The rank that spends least time in MPI is the one that the others wait for. This needs no GPU figures.
pub fn in_mpi(cx: &Context) -> Option<Finding> {
    let job = cx.job;
    if job.active_seconds() < cx.min_seconds() || foreign::may_explain_waiting(cx) {
        return None;
    }
    let wait = |launch: &Instrumented| {
        let mpi = launch.mpi.as_ref()?;
        let rank = mpi.awaited_rank()?;
        let own_mpi_ratio = mpi.ratio.min.value;
        let waiting_seconds = mpi.others_seconds() - mpi.seconds.min.value;
        Some(MpiWait {
            mpi_ratio: mpi.others_ratio(),
            own_mpi_ratio,
            waiting_seconds,
            rank,
            ranks: mpi.ranks,
        })
    };
    let waits = job.instrumented.iter().filter_map(|launch| Some((launch, wait(launch)?)));
    let (launch, evidence) =
        waits.max_by(|(_, a), (_, b)| a.waiting_seconds.total_cmp(&b.waiting_seconds))?;
    if evidence.waiting_seconds < cx.advice.loss_share * job.active_seconds() {
        return None;
    }
    let gpus = cx.gpus_of_rank(&launch.launch, evidence.rank);
    // An upper bound, as some GPUs may have had work queued while their ranks waited.
    let waiting_share = (evidence.ranks - 1) as f64 / evidence.ranks as f64;
    let lost = evidence.waiting_seconds * waiting_share * job.gpu_seconds / job.elapsed_seconds;
    let lost = lost.min(job.gpu_time.accountable() - job.gpu_time[TimeClass::Working]);
    let finding = Finding { ranks: vec![evidence.rank], ..evidence.finding().on(&gpus) };
    Some(match cx.working_gpus() {
        None => finding,
        Some(_) if cx.share(lost) < cx.advice.loss_share / 2.0 => {
            Finding { severity: Severity::Note, ..cx.charge(finding, lost) }
        }
        Some(_) => cx.charge(finding, lost),
    })
}
