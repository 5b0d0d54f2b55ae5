//! Lost GPUs, hardware errors, and the errors that the application causes.

use std::collections::BTreeMap;

use model::evidence::{ApplicationErrors, FabricErrors, GpuError, GpuLost, HardwareErrors, UnclearErrors};
use model::{Cause, Event, EventKind, Finding, Owner, Severity, metrics};

use super::{Context, Gpu};
use crate::errors::{self, AFTERMATH_XIDS, ERRORS, ErrorCounter, ErrorKind, FABRIC_ERRORS_PER_MINUTE};

pub fn lost(cx: &Context) -> Option<Finding> {
    let time_of_loss = |gpu: &Gpu| {
        gpu.record.gpu.events.iter().find(|event| event.kind == EventKind::Lost).map(|event| event.time)
    };
    let gpus: Vec<Gpu> = cx.gpus().filter(|gpu| time_of_loss(gpu).is_some()).collect();
    let after = gpus.iter().filter_map(time_of_loss).min()?.duration_since(cx.job.start);
    Some(GpuLost { lost_after_seconds: after.as_secs_f64() }.finding().on(&gpus))
}

/// The errors of this cause that the driver announced for the GPU, counted by kind.
fn announced(gpu: &Gpu, cause: Cause) -> Vec<GpuError> {
    let mut counts = BTreeMap::new();
    for event in gpu.record.gpu.events.iter().filter(|event| event.announced_cause() == Some(cause)) {
        *counts.entry((event.code, event.meaning.clone())).or_insert(0) += event.count;
    }
    counts.retain(|(code, _), _| {
        cause != Cause::Unclear || code.is_none_or(|xid| !AFTERMATH_XIDS.contains(&xid))
    });
    counts.into_iter().map(|((code, meaning), count)| GpuError::Announced { code, meaning, count }).collect()
}

/// The GPUs that have errors, and the errors of each.
fn with_errors<'a>(
    cx: &Context<'a>,
    errors: impl Fn(&Gpu) -> Vec<GpuError>,
) -> (Vec<Gpu<'a>>, Vec<Vec<GpuError>>) {
    cx.gpus().map(|gpu| (gpu, errors(&gpu))).filter(|(_, errors)| !errors.is_empty()).unzip()
}

/// Returns an error if the GPU counted more of this kind than a sound one does.
fn too_many(cx: &Context, gpu: &Gpu, counter: &ErrorCounter) -> Option<GpuError> {
    let count = gpu.figures().total(counter.metric).filter(|count| *count >= 1.0)?;
    let burst = match counter.kind {
        ErrorKind::CorrectedMemory if count < f64::from(cx.advice.corrected_errors) => return None,
        ErrorKind::CorrectedMemory | ErrorKind::Memory | ErrorKind::LinkFailure => None,
        ErrorKind::Nvlink | ErrorKind::PcieReplay => Some(counter.burst(gpu, cx.advice)?),
    };
    Some(GpuError::Counted { metric: counter.metric, count, burst })
}

pub fn errors(cx: &Context) -> Option<Finding> {
    let (gpus, errors) = with_errors(cx, |gpu| {
        let counted = ERRORS.iter().filter_map(|counter| too_many(cx, gpu, counter));
        let flags = (gpu.record.gpu.events.iter())
            .filter(|event| event.kind == EventKind::Changed && event.cause == Some(Cause::Hardware))
            .map(|event| GpuError::FlagRaised { meaning: event.meaning.clone() });
        announced(gpu, Cause::Hardware).into_iter().chain(counted).chain(flags).collect()
    });
    let fabric = Vec::from_iter(cx.job.nodes.iter().filter_map(|node| {
        let figure = node.metrics.get(metrics::FABRIC_ERRORS)?;
        errors::find_burst(figure, node.elapsed_seconds, FABRIC_ERRORS_PER_MINUTE, cx.advice)?;
        Some(FabricErrors { node: node.name.clone(), count: figure.total? })
    }));
    if gpus.is_empty() && fabric.is_empty() {
        let (gpus, errors) = with_errors(cx, |gpu| announced(gpu, Cause::Unclear));
        let evidence = UnclearErrors { gpu_xid_errors: cx.job.metrics.total(metrics::XID_ERRORS), errors };
        return (!gpus.is_empty()).then(|| evidence.finding().on(&gpus));
    }
    let counters =
        ERRORS.iter().map(|counter| counter.metric).chain([metrics::XID_ERRORS, metrics::FABRIC_ERRORS]);
    let totals = counters.filter_map(|metric| Some((metric.name, cx.job.metrics.total(metric)?))).collect();
    Some(HardwareErrors { totals, errors, fabric }.finding().on(&gpus))
}

pub fn application_errors(cx: &Context) -> Option<Finding> {
    let (gpus, errors) = with_errors(cx, |gpu| announced(gpu, Cause::Application));
    // An error that names no slice may have come from any job on the board.
    let names_slice =
        |event: &Event| event.announced_cause() == Some(Cause::Application) && event.gpu_instance.is_some();
    let is_own = |gpu: &Gpu| {
        gpu.is_whole() || (!gpu.record.gpu.shared && gpu.record.gpu.events.iter().any(names_slice))
    };
    let gpu_xid_errors = cx.job.metrics.total(metrics::XID_ERRORS);
    let finding = ApplicationErrors { gpu_xid_errors, errors }.finding().on(&gpus);
    if gpus.iter().any(is_own) {
        return Some(finding);
    }
    (!gpus.is_empty()).then_some(Finding { severity: Severity::Note, owner: Owner::Neither, ..finding })
}
