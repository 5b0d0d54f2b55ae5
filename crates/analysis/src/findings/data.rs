//! Findings about our own figures.

use model::metrics::human;
use model::{Code, Finding, NoteCode, Owner, SRUN_FIRST, Severity, Status};

use super::Case;

/// The notes of these kinds, each after its node's name.
fn notes(case: &Case, codes: &[NoteCode]) -> Vec<String> {
    let notes = case.job.nodes.iter().flat_map(|node| node.notes.iter().map(move |note| (node, note)));
    notes
        .filter(|(_, note)| codes.contains(&note.code))
        .map(|(node, note)| format!("On {}, {}.", node.name, note.message))
        .collect()
}

pub fn mapping(case: &Case) -> Option<Finding> {
    let problems = notes(case, &[NoteCode::GpuMapping]);
    let headline = "the GPUs measured may not be the ones that the job used".to_owned();
    let message = problems.iter().take(3).cloned().collect::<Vec<_>>().join(" ");
    let action = "Leave CUDA_VISIBLE_DEVICES as it is given; if you did, show this to your admins".to_owned();
    let finding = Finding {
        admin_action: Some(
            "Compare gres.conf with `gpuacct devices`, and set ConstrainDevices=yes".to_owned(),
        ),
        ..Finding::new(Code::GpuMapping, Severity::Warning, Owner::Neither, headline, message, action)
    };
    (!problems.is_empty()).then(|| finding.with("problems", problems.len() as f64))
}

pub fn incomplete(case: &Case) -> Option<Finding> {
    let job = case.job;
    let (here, expected) = (job.nodes.len(), job.info.nodes_expected as usize);
    let mut sentences = Vec::new();
    if here < expected {
        let names = Some(human::list(job.nodes_missing.clone(), 4)).filter(|names| !names.is_empty());
        let missing = names
            .map(|names| format!("; {names} {} missing", if expected - here == 1 { "is" } else { "are" }));
        sentences.push(format!("This report has {here} of {expected} nodes{}.", missing.unwrap_or_default()));
    }
    let is_partial = job.nodes.iter().any(|node| node.status == Status::Partial);
    let coverage = job.gpus.iter().map(|gpu| gpu.record.coverage()).reduce(f64::min);
    if is_partial {
        let flaws = [
            NoteCode::TasksElsewhere,
            NoteCode::NoBaseline,
            NoteCode::NoEpilog,
            NoteCode::LateSnapshot,
            NoteCode::NoDriver,
            NoteCode::SamplerRestarted,
        ];
        sentences.extend(notes(case, &flaws).into_iter().take(3));
        let worst = job
            .gpus
            .iter()
            .find(|gpu| Some(gpu.record.coverage()) == coverage && gpu.record.is_poorly_covered());
        sentences.extend(worst.map(|gpu| {
            let name =
                if gpu.identity().index.is_some() { gpu.name() } else { format!("A GPU on {}", gpu.node) };
            match gpu.record.coverage() {
                0.0 => format!("{name} was never read."),
                coverage => format!("{name} was read for {} of the run.", human::percent(coverage)),
            }
        }));
    }
    let headline = "part of this job was not measured".to_owned();
    let (severity, action) = if case.has_note(NoteCode::TasksElsewhere) {
        (Severity::Warning, SRUN_FIRST)
    } else if is_partial {
        (Severity::Note, "Take totals as lower bounds; --full gives each figure's coverage")
    } else if job.info.step.is_some() {
        (Severity::Note, "Once all nodes have ended, run `gpuacct report` where their records are shared")
    } else {
        (Severity::Note, "Run the report again on a login node, once all nodes have been collected")
    };
    let finding = Finding::new(
        Code::IncompleteData,
        severity,
        Owner::Neither,
        headline,
        sentences.join(" "),
        action.to_owned(),
    );
    let finding = finding
        .with("nodes", here as f64)
        .with("nodes_expected", expected as f64)
        .with("coverage_ratio", coverage);
    (!sentences.is_empty()).then_some(finding)
}
