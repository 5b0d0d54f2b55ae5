//! Lost GPUs, hardware errors, and the XIDs that are the application's own.

use model::metrics::{self, human};
use model::{Cause, Code, Event, EventKind, Finding, Owner, Severity};

use super::{Case, Gpu};
use crate::errors::{Burst, ERRORS, ErrorCounter, ErrorKind, FABRIC_ERRORS_PER_MINUTE};

/// These follow other errors, or an ordinary kill, and mean nothing alone.
pub const AFTERMATH_XIDS: [u64; 2] = [45, 154];

pub fn lost(case: &Case) -> Option<Finding> {
    let loss = |gpu: &Gpu| {
        gpu.record.gpu.events.iter().find(|event| event.kind == EventKind::Lost).map(|event| event.time)
    };
    let gpus: Vec<Gpu> = case.gpus().filter(|gpu| loss(gpu).is_some()).collect();
    let after = gpus.iter().filter_map(loss).min()?.duration_since(case.job.start).as_secs_f64();
    let (count, names) = (human::count(gpus.len(), "GPU"), case.names(&gpus));
    let (headline, message) = if after == 0.0 {
        (format!("{count} had dropped out before the job"), format!("The driver could not reach {names}."))
    } else {
        (
            format!("{count} dropped out during the job"),
            format!("The driver lost contact with {names} after {}.", human::duration(after)),
        )
    };
    Some(
        case.node_fault(Code::GpuLost, &gpus, headline, message, "Drain the node, then reset or reseat")
            .with("lost_after_seconds", after),
    )
}

/// `XID 79 (the GPU fell off the bus)`, once for each code.
fn xids(gpu: &Gpu, wanted: impl Fn(&Event) -> bool) -> Vec<String> {
    let mut counts = std::collections::BTreeMap::new();
    for event in gpu.record.gpu.events.iter().filter(|event| event.kind == EventKind::Xid && wanted(event)) {
        *counts.entry((event.code.unwrap_or(0), &event.meaning)).or_insert(0) += event.count;
    }
    let times = |count| if count > 1 { format!(" {count} times") } else { String::new() };
    counts
        .into_iter()
        .map(|((code, meaning), count)| format!("XID {code}{} ({meaning})", times(count)))
        .collect()
}

fn sentences(case: &Case, suspects: &[(Gpu, Vec<String>)]) -> Vec<String> {
    let sentence =
        |(gpu, signs): &(Gpu, Vec<String>)| format!("{}: {}.", case.name(gpu), human::list(signs.clone(), 5));
    let mut sentences: Vec<String> = suspects.iter().take(3).map(sentence).collect();
    if suspects.len() > 3 {
        sentences.push(format!("{} more had errors too.", suspects.len() - 3));
    }
    sentences
}

fn suspects<'a>(case: &Case<'a>, signs: impl Fn(&Gpu) -> Vec<String>) -> (Vec<Gpu<'a>>, Vec<String>) {
    let suspects: Vec<_> =
        case.gpus().map(|gpu| (gpu, signs(&gpu))).filter(|(_, signs)| !signs.is_empty()).collect();
    (suspects.iter().map(|(gpu, _)| *gpu).collect(), sentences(case, &suspects))
}

/// `3 retired memory pages`, if the GPU counted more of this kind than a sound one does.
fn too_many(case: &Case, gpu: &Gpu, counter: &ErrorCounter) -> Option<String> {
    let total = gpu.figures().total(counter.metric).filter(|total| *total >= 1.0)?;
    let counted = human::count(total as usize, counter.noun);
    match counter.kind {
        ErrorKind::Memory | ErrorKind::NvlinkFailure => Some(counted),
        ErrorKind::CorrectedMemory => (total >= f64::from(case.advice.corrected_errors)).then_some(counted),
        ErrorKind::Nvlink | ErrorKind::PcieReplay => {
            Some(format!("{counted} ({})", counter.burst(gpu, case.advice)?))
        }
    }
}

pub fn errors(case: &Case) -> Option<Finding> {
    let (gpus, mut sentences) = suspects(case, |gpu| {
        let counted = ERRORS.iter().filter_map(|counter| too_many(case, gpu, counter));
        let events = gpu.record.gpu.events.iter();
        let changes =
            events.filter(|event| event.kind == EventKind::Changed && event.cause == Some(Cause::Hardware));
        let mut signs = xids(gpu, |event| event.xid_cause() == Some(Cause::Hardware));
        signs.extend(counted.chain(changes.map(|event| event.meaning.clone())));
        signs
    });
    let bad_links: Vec<_> = (case.job.nodes.iter())
        .filter_map(|node| {
            let errors = node.metrics.get(metrics::FABRIC_ERRORS)?;
            Burst::find(errors, node.elapsed_seconds, FABRIC_ERRORS_PER_MINUTE, case.advice)?;
            Some((&node.name, errors.total?))
        })
        .collect();
    sentences.extend(
        bad_links
            .iter()
            .take(3)
            .map(|(node, errors)| format!("The fabric ports of {node} counted {errors:.0} errors.")),
    );
    if sentences.is_empty() {
        return unclear_errors(case);
    }
    let headline = "the hardware reported errors during the job".to_owned();
    let mut finding =
        case.node_fault(Code::HardwareErrors, &gpus, headline, sentences.join(" "), "Run diagnostics on");
    finding.action =
        case.avoid(gpus.iter().map(|gpu| &gpu.gpu.node).chain(bad_links.iter().map(|(node, _)| *node)));
    if let (true, Some((node, _))) = (gpus.is_empty(), bad_links.first()) {
        finding.admin_action = Some(format!("Check the fabric cables and switch ports of {node}"));
    }
    let counters =
        ERRORS.iter().map(|counter| counter.metric).chain([metrics::XID_ERRORS, metrics::FABRIC_ERRORS]);
    Some(counters.fold(finding, |finding, metric| finding.with(metric.name, case.job.metrics.total(metric))))
}

fn unclear_errors(case: &Case) -> Option<Finding> {
    let is_unclear = |event: &Event| {
        event.xid_cause() == Some(Cause::Unclear)
            && !event.code.is_some_and(|code| AFTERMATH_XIDS.contains(&code))
    };
    let (gpus, sentences) = suspects(case, |gpu| xids(gpu, is_unclear));
    let headline = "the driver reported an error that either code or hardware can cause".to_owned();
    let action = "Run the job on another node: if the error follows it, it is the code's".to_owned();
    let finding = Finding::new(
        Code::HardwareErrors,
        Severity::Warning,
        Owner::Neither,
        headline,
        sentences.join(" "),
        action,
    );
    (!gpus.is_empty()).then(|| {
        finding.on(&gpus).with(metrics::XID_ERRORS.name, case.job.metrics.total(metrics::XID_ERRORS))
    })
}

pub fn application_errors(case: &Case) -> Option<Finding> {
    let is_of_code = |event: &Event| event.xid_cause() == Some(Cause::Application);
    let (gpus, mut sentences) = suspects(case, |gpu| xids(gpu, is_of_code));
    // An XID that names no MIG instance may be that of any job on the board.
    let is_own = |gpu: &Gpu| {
        let names_slice = |event: &Event| is_of_code(event) && event.gpu_instance.is_some();
        gpu.is_whole() || (!gpu.record.gpu.shared && gpu.record.gpu.events.iter().any(names_slice))
    };
    let (severity, owner, headline) = if gpus.iter().any(is_own) {
        (Severity::Fault, Owner::Job, "the job's own GPU code faulted")
    } else {
        sentences.push("Another job on the same board may have caused it.".to_owned());
        (Severity::Note, Owner::Neither, "some job's GPU code faulted on a shared board")
    };
    let action = "Run the program under compute-sanitizer to find the faulty kernel".to_owned();
    let finding = Finding::new(
        Code::ApplicationError,
        severity,
        owner,
        headline.to_owned(),
        sentences.join(" "),
        action,
    );
    (!gpus.is_empty()).then(|| {
        finding.on(&gpus).with(metrics::XID_ERRORS.name, case.job.metrics.total(metrics::XID_ERRORS))
    })
}
