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
