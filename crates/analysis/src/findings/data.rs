//! Flaws in gpuacct's own measurements.

use model::evidence::{GpuMapping, IncompleteData, NodeNote};
use model::{Finding, JobGpu, NoteCode, Severity, Status};

use super::Context;

/// A finding quotes no more notes than this.
const MAX_QUOTED: usize = 3;
/// The notes that explain why a node's record is partial.
const FLAWS: [NoteCode; 6] = [
    NoteCode::TasksElsewhere,
    NoteCode::NoBaseline,
    NoteCode::NoEpilog,
    NoteCode::LateSnapshot,
    NoteCode::NoDriver,
    NoteCode::SamplerRestarted,
];

fn notes(cx: &Context, codes: &[NoteCode]) -> impl Iterator<Item = NodeNote> {
    cx.job.nodes.iter().flat_map(move |node| {
        let wanted = node.notes.iter().filter(move |note| codes.contains(&note.code));
        wanted.map(|note| NodeNote { node: node.name.clone(), message: note.message.clone() })
    })
}

pub fn mapping(cx: &Context) -> Option<Finding> {
    let all = || notes(cx, &[NoteCode::GpuMapping]);
    let evidence = GpuMapping { problems: all().count() as f64, notes: all().take(MAX_QUOTED).collect() };
    (!evidence.notes.is_empty()).then(|| evidence.finding())
}

pub fn incomplete(cx: &Context) -> Option<Finding> {
    let job = cx.job;
    let has_partial_node = job.nodes.iter().any(|node| node.status == Status::Partial);
    let coverage_ratio = job.gpus.iter().map(|gpu| gpu.record.coverage()).reduce(f64::min);
    let is_least_read =
        |gpu: &JobGpu| Some(gpu.record.coverage()) == coverage_ratio && gpu.record.is_poorly_covered();
    let evidence = IncompleteData {
        nodes: job.nodes.len() as f64,
        nodes_expected: job.info.nodes_expected.into(),
        coverage_ratio,
        has_partial_node,
        notes: notes(cx, &FLAWS).filter(|_| has_partial_node).take(MAX_QUOTED).collect(),
        least_read_gpu: job.gpus.iter().position(|gpu| has_partial_node && is_least_read(gpu)),
    };
    let is_incomplete = evidence.nodes < evidence.nodes_expected
        || !evidence.notes.is_empty()
        || evidence.least_read_gpu.is_some();
    let severity = if cx.has_note(NoteCode::TasksElsewhere) { Severity::Warning } else { Severity::Note };
    is_incomplete.then(|| Finding { severity, ..evidence.finding() })
}
