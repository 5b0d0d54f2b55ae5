//! Turns what the rules found into what is reported: links effects to their causes, drops what
//! another finding explains, and sorts the rest.

use model::evidence::Evidence;
use model::{Advice, Code, Finding, Job, Owner, Severity};

pub fn rank(mut found: Vec<Finding>, job: &Job, advice: &Advice) -> Vec<Finding> {
    link_straggler_to_throttling(&mut found);
    let is_reported = |finding: &&Finding| !found.iter().any(|other| suppresses(other, finding, job, advice));
    let mut findings: Vec<Finding> = found.iter().filter(is_reported).cloned().collect();
    link_effects(&mut findings, job);
    let mut keys =
        Vec::from_iter(findings.iter().map(|finding| order(finding, &findings)).zip(findings.clone()));
    keys.sort_by_key(|(key, _)| *key);
    keys.into_iter().map(|(_, finding)| finding).collect()
}

/// Verdicts come by severity. Events and flaws in the data lead, and the rest come by the time lost.
/// An effect follows its cause.
fn order(finding: &Finding, all: &[Finding]) -> impl Ord + Copy + use<> {
    let is_cause = |other: &&Finding| Some(other.code) == finding.caused_by && other.caused_by.is_none();
    let cause = all.iter().find(is_cause).unwrap_or(finding);
    let lost_ms = std::cmp::Reverse((cause.lost_gpu_seconds.unwrap_or(0.0) * 1e3) as u64);
    (
        cause.severity,
        cause.code.min(Code::PossibleStall),
        lost_ms,
        cause.code,
        finding.caused_by,
        finding.code,
    )
}

fn share_a_gpu(one: &Finding, other: &Finding) -> bool {
    one.gpus.iter().any(|gpu| other.gpus.contains(gpu))
}

/// Whether `other` accounts for at least half of the time that `finding` says was lost.
fn covers(other: &Finding, finding: &Finding) -> bool {
    other.lost_gpu_seconds >= finding.lost_gpu_seconds.map(|lost| lost / 2.0)
}

/// Whether `other` explains what `finding` would report.
fn suppresses(other: &Finding, finding: &Finding, job: &Job, advice: &Advice) -> bool {
    use Evidence::*;
    let is_long_throttling = matches!(&other.evidence, Throttled(throttled)
        if throttled.throttled_seconds >= advice.straggler_share * job.elapsed_seconds);
    let has_odd_gpu = matches!(other.evidence, Stall(_)) && !other.gpus.is_empty();
    let is_slow_gpu = other.code == Code::Straggler && other.owner == Owner::Node;
    match (&finding.evidence, &other.evidence) {
        (Straggler(_), _) => has_odd_gpu,
        (RoutineCapping(_), _) => other.code == Code::PowerCapped && other.owner == Owner::Node,
        (WaitingForPeer(_), Stall(stall)) => {
            (finding.gpus.is_empty() || (stall.is_hang && share_a_gpu(finding, other)))
                && covers(other, finding)
        }
        (WaitingForPeer(_), MpiWait(_)) => finding.gpus.is_empty(),
        (WaitingForPeer(_), _) => (is_long_throttling || is_slow_gpu) && share_a_gpu(finding, other),
        (MpiWait(_), WaitingForPeer(_) | Stall(_)) => !other.gpus.is_empty(),
        (MpiWait(wait), SlowRegion(slow)) => wait.rank == slow.rank,
        (MpiWait(_), Throttled(_) | Straggler(_)) => share_a_gpu(finding, other),
        (GpuMemoryFull(full), GpuMemoryGrowing(_)) => !full.has_failed,
        // GPUs that wait for another look underused.
        (
            LowGpuUse(_) | UnevenGpus(_) | Slowdown(_) | ShallowGpuUse(_) | OversizedGpu(_) | CpuBound(_),
            _,
        ) => {
            let names_a_peer = has_odd_gpu || matches!(other.code, Code::Straggler | Code::WaitingForPeer);
            (names_a_peer && other.severity <= finding.severity.max(Severity::Warning))
                || (is_long_throttling && other.gpus.len() < job.gpus.len())
        }
        _ => false,
    }
}

/// Whether `effect` is best told as a part of the verdict of `cause`.
fn follows_from(effect: &Finding, cause: &Finding, job: &Job) -> bool {
    use Evidence::*;
    let is_job_wide = cause.gpus.is_empty();
    match (&effect.evidence, &cause.evidence) {
        (SlowRegion(_), Throttled(_) | Straggler(_)) | (Stall(_) | Straggler(_), WaitingForPeer(_)) => {
            share_a_gpu(effect, cause)
        }
        (Timeout(_) | Failed(_), Stall(stall)) => stall.is_hang,
        // More time would not have helped a job whose GPUs had stopped, or never started.
        (Timeout(_), IdlePhase(phase)) => phase.idle_tail_seconds >= phase.idle_start_seconds && is_job_wide,
        (Timeout(_), IdleGpus(_)) => cause.gpus.len() == job.gpus.len(),
        (Failed(_), GpuMemoryFull(_)) | (GpuMemoryFull(_), GpuMemoryGrowing(_)) => true,
        (LowGpuUse(_), IdlePhase(_) | IdleGap(_) | PeriodicPause(_) | Slowdown(_) | UnevenGpus(_)) => {
            let is_mostly_cause = cause.lost_gpu_seconds >= effect.lost_gpu_seconds.map(|lost| 2.0 * lost);
            is_mostly_cause && cause.severity <= effect.severity
        }
        (LowGpuUse(_), CpuBound(_)) => true,
        _ => false,
    }
}

/// Links each finding to its most serious cause. The rules run in an order that puts causes first.
fn link_effects(findings: &mut [Finding], job: &Job) {
    for effect in 0..findings.len() {
        let is_cause = |cause: &usize| follows_from(&findings[effect], &findings[*cause], job);
        let causes = (0..effect).filter(is_cause).filter(|_| findings[effect].caused_by.is_none());
        let Some(cause) = causes.min_by_key(|cause| order(&findings[*cause], findings)) else { continue };
        let first = findings[cause].verdict_code();
        // A verdict is as serious as its most serious part: a hang that ends in a timeout is a fault.
        let severity = findings[cause].severity.min(findings[effect].severity);
        for part in findings[..effect].iter_mut().filter(|one| one.verdict_code() == first) {
            part.severity = severity;
        }
        let cause = findings[cause].clone();
        link(&mut findings[effect], &cause);
    }
}

/// Makes `effect` part of the verdict of `cause`.
fn link(effect: &mut Finding, cause: &Finding) {
    effect.severity = cause.severity;
    effect.owner = cause.owner;
    effect.caused_by = Some(cause.verdict_code());
    effect.cause = Some(Box::new(cause.clone()));
}

/// Links a slow GPU to the throttling that slowed it, and charges that with the time lost.
fn link_straggler_to_throttling(findings: &mut [Finding]) {
    let is_slow_gpu = |finding: &Finding| finding.code == Code::Straggler && finding.owner == Owner::Node;
    let Some(position) = findings.iter().position(is_slow_gpu) else { return };
    let (earlier, [effect, ..]) = findings.split_at_mut(position) else { return };
    for cause in earlier {
        if let Evidence::Throttled(throttled) = &mut cause.evidence
            && let Evidence::Straggler(straggler) = &effect.evidence
            && cause.gpus.contains(&effect.gpus[0])
        {
            throttled.lost_seconds = straggler.lost_seconds;
            throttled.delayed_gpus = Some(straggler.group.len());
            cause.lost_gpu_seconds = effect.lost_gpu_seconds.or(cause.lost_gpu_seconds);
            link(effect, cause);
        }
    }
}

#[cfg(test)]
mod tests {
    use model::evidence::{LowGpuUse, Straggler, ThrottleReason, Throttled, Timeout};
    use model::{Record, Run, RunGpu, Severity, Summary, metrics};

    use super::*;

    /// Ranks findings of a job that held four GPUs for 1,000 seconds.
    fn ranked(found: Vec<Finding>) -> Vec<Finding> {
        let run = Run { gpus: vec![RunGpu::default(); 4], ..Run::default() };
        let job = Job::from_records(vec![Record::finished(&run, &Summary::new(0, 1000), 1_000_000)]);
        rank(found, &job, &Advice::default())
    }

    fn codes(findings: &[Finding]) -> Vec<(Code, Option<Code>)> {
        findings.iter().map(|finding| (finding.code, finding.caused_by)).collect()
    }

    fn throttled(gpus: &[usize], throttled_seconds: f64) -> Finding {
        let evidence = Throttled {
            throttled_seconds,
            peak_celsius: None,
            power_limit_watts: None,
            lost_seconds: None,
            reason: ThrottleReason::Brake,
            since: None,
            clock: None,
            peers_clock: None,
            were_all_idle: false,
            delayed_gpus: None,
        };
        evidence.finding().on(gpus)
    }

    fn slow_gpu(gpu: usize) -> Finding {
        let evidence = Straggler {
            lost_seconds: Some(200.0),
            waiting_seconds: 600.0,
            own_ratio: None,
            peers_ratio: None,
            since: 0.0,
            signal: metrics::UTILIZATION,
            group: vec![0, 1, 2, 3],
            clocks: None,
            is_busier: true,
        };
        Finding { owner: Owner::Node, ..evidence.finding().on(&[gpu]) }
    }

    fn low_use() -> Finding {
        LowGpuUse {
            busy_ratio: 0.2,
            unused_gpu_seconds: 3200.0,
            in_use_busy_ratio: 0.2,
            working_gpus: 4,
            held_gpu_seconds: 4000.0,
        }
        .finding()
    }

    #[test]
    fn a_straggler_follows_the_throttling_of_its_own_gpu_and_gives_it_the_time_lost() {
        let timeout = || Timeout { limit_seconds: None, elapsed_seconds: 1000.0 }.finding();
        let findings = ranked(vec![timeout(), throttled(&[2], 600.0), slow_gpu(2)]);
        let (cause, effect) = ((Code::PowerCapped, None), (Code::Straggler, Some(Code::PowerCapped)));
        assert_eq!(codes(&findings), [cause, effect, (Code::Timeout, None)]);
        assert_eq!(findings[0].evidence.numbers()["lost_seconds"], 200.0);
        assert_eq!(findings[1].severity, Severity::Fault);

        let findings = ranked(vec![timeout(), throttled(&[1], 600.0), slow_gpu(2)]);
        assert_eq!(codes(&findings), [cause, (Code::Timeout, None), (Code::Straggler, None)]);
    }

    #[test]
    fn low_use_is_dropped_only_where_other_gpus_had_long_to_wait() {
        for (other, is_kept) in [
            (slow_gpu(2), false),
            (throttled(&[2], 900.0), false),
            (throttled(&[2], 1.0), true),
            (throttled(&[0, 1, 2, 3], 900.0), true),
        ] {
            let findings = ranked(vec![other.clone(), low_use()]);
            assert_eq!(codes(&findings).contains(&(Code::LowGpuUse, None)), is_kept, "{other:?}");
        }
    }
}
