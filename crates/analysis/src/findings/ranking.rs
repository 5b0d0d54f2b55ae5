//! Turns what the rules found into what is reported: links effects to their causes, drops what
//! another finding explains, and sorts the rest.

use model::evidence::Evidence;
use model::{Advice, Code, Finding, Job, Owner};

pub fn rank(mut found: Vec<Finding>, job: &Job, advice: &Advice) -> Vec<Finding> {
    link_straggler_to_throttling(&mut found);
    let is_reported = |finding: &&Finding| {
        !advice.disabled.contains(&finding.code)
            && !found.iter().any(|other| suppresses(other, finding, job, advice))
    };
    let mut findings: Vec<Finding> = found.iter().filter(is_reported).cloned().collect();
    link_region_to_slow_gpu(&mut findings);
    for finding in &mut findings {
        finding.caused_by.take_if(|cause| advice.disabled.contains(cause));
    }
    // An effect follows its cause.
    findings.sort_by_key(|one| (one.severity, one.caused_by.unwrap_or(one.code), one.code));
    findings
}

/// Whether `other` explains what `finding` would report.
fn suppresses(other: &Finding, finding: &Finding, job: &Job, advice: &Advice) -> bool {
    use Evidence::*;
    let has_odd_gpu = matches!(other.evidence, Stall(_)) && !other.gpus.is_empty();
    match finding.evidence {
        Straggler(_) => has_odd_gpu,
        RoutineCapping(_) => other.code == Code::PowerCapped && other.owner == Owner::Node,
        // GPUs that wait for another look underused.
        LowGpuUse(_) | ShallowGpuUse(_) | OversizedGpu(_) | CpuBound(_) => match &other.evidence {
            Straggler(_) => true,
            Throttled(throttled) => {
                throttled.throttled_seconds >= advice.straggler_share * job.elapsed_seconds
                    && other.gpus.len() < job.gpus.len()
            }
            _ => has_odd_gpu,
        },
        _ => false,
    }
}

/// Makes `effect` part of the verdict of `cause`.
fn link(effect: &mut Finding, cause: &Finding) {
    effect.severity = cause.severity;
    effect.owner = cause.owner;
    effect.caused_by = cause.caused_by.or(Some(cause.code));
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
            throttled.delayed_gpus = Some(straggler.group_size);
            link(effect, cause);
        }
    }
}

/// Links a slow region to the most serious finding that slowed its rank's GPU.
fn link_region_to_slow_gpu(findings: &mut [Finding]) {
    let Some(region) = findings.iter().position(|finding| finding.code == Code::SlowRegion) else { return };
    let slows_rank = |other: &&Finding| {
        matches!(other.evidence, Evidence::Throttled(_) | Evidence::Straggler(_))
            && findings[region].gpus.iter().any(|gpu| other.gpus.contains(gpu))
    };
    let cause = findings.iter().filter(slows_rank).min_by_key(|other| (other.severity, other.code));
    if let Some(cause) = cause.cloned() {
        link(&mut findings[region], &cause);
    }
}

#[cfg(test)]
mod tests {
    use model::evidence::{LowGpuUse, Straggler, ThrottleReason, Throttled, Timeout};
    use model::{Record, Run, RunGpu, Severity, Summary, metrics};

    use super::*;

    /// Ranks findings of a job that held four GPUs for 1,000 seconds.
    fn ranked(found: Vec<Finding>, disabled: &[Code]) -> Vec<Finding> {
        let run = Run { gpus: vec![RunGpu::default(); 4], ..Run::default() };
        let job = Job::from_records(vec![Record::finished(&run, &Summary::new(0, 1000), 1_000_000)]);
        rank(found, &job, &Advice { disabled: disabled.to_vec(), ..Advice::default() })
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
            group_size: 4,
            clocks: None,
            is_busier: true,
        };
        Finding { owner: Owner::Node, ..evidence.finding().on(&[gpu]) }
    }

    fn low_use() -> Finding {
        LowGpuUse { busy_ratio: 0.2, unused_gpu_seconds: 3200.0, working_gpus: 4, held_gpu_seconds: 4000.0 }
            .finding()
    }

    #[test]
    fn a_straggler_follows_the_throttling_of_its_own_gpu_and_gives_it_the_time_lost() {
        let timeout = || Timeout { limit_seconds: None, elapsed_seconds: 1000.0 }.finding();
        let findings = ranked(vec![timeout(), throttled(&[2], 600.0), slow_gpu(2)], &[]);
        let (cause, effect) = ((Code::PowerCapped, None), (Code::Straggler, Some(Code::PowerCapped)));
        assert_eq!(codes(&findings), [cause, effect, (Code::Timeout, None)]);
        assert_eq!(findings[0].evidence.numbers()["lost_seconds"], 200.0);
        assert_eq!(findings[1].severity, Severity::Fault);

        let findings = ranked(vec![timeout(), throttled(&[1], 600.0), slow_gpu(2)], &[]);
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
            let findings = ranked(vec![other.clone(), low_use()], &[]);
            assert_eq!(codes(&findings).contains(&(Code::LowGpuUse, None)), is_kept, "{other:?}");
        }
    }

    #[test]
    fn a_disabled_finding_is_neither_shown_nor_named_as_a_cause() {
        let findings = ranked(vec![throttled(&[2], 600.0), slow_gpu(2), low_use()], &[Code::PowerCapped]);
        assert_eq!(codes(&findings), [(Code::Straggler, None)]);
    }
}
