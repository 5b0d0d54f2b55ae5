//! Words for what makes the figures less trustworthy.

use model::evidence::{ForeignProcesses, GpuMapping, IncompleteData, NodeNote};
use model::metrics::human::{bytes, duration, list, percent};
use model::{Origin, SRUN_FIRST, Severity};

use super::{Subject, Words, words};
use crate::vendor::Terms;

fn quote(notes: &[NodeNote]) -> Vec<String> {
    notes.iter().map(|note| format!("On {}, {}.", note.node, note.message)).collect()
}

pub fn mapping(about: Subject, mapping: &GpuMapping) -> Words {
    Words {
        option: None,
        headline: "the GPUs measured may not be the ones that the job used".into(),
        message: quote(&mapping.notes).join(" "),
        action: format!(
            "Leave {} as it is given; if you did, show this to your admins",
            about.terms().variable
        ),
        admin_action: Some("Compare gres.conf with `gpuacct devices`, and set ConstrainDevices=yes".into()),
    }
}

pub fn foreign_processes(about: Subject, foreign: &ForeignProcesses) -> Words {
    let up_to = if about.gpus().len() > 1 { "up to " } else { "" };
    let length = duration(foreign.foreign_seconds);
    let mut message = format!("Processes from outside the job ran on {} for {up_to}{length}", about.names(0));
    message.extend(foreign.foreign_busy_ratio.map(|busy| format!(", at {up_to}{} busy", percent(busy))));
    message.extend(foreign.foreign_peak_bytes.map(|peak| format!(", with up to {}", bytes(peak))));
    message += ". The job's utilisation and GPU memory leave out theirs.";
    let headline = match about.job.gpus.len() {
        1 => "others used the job's GPU".to_owned(),
        all => format!("others used {} of the job's {all} GPUs", about.gpus().len()),
    };
    let Terms { variable, smi, .. } = about.terms();
    if about.job.info.origin != Origin::Hooks && about.job.info.step.is_none() {
        let action = format!("Choose a free GPU with {variable}; {smi} shows who uses each");
        return words(headline, message, action);
    }
    let action = format!("Do not trust this run's speed, and send this report to {}", about.contact());
    let admin_action = format!("Set ConstrainDevices=yes, and look for processes outside jobs with {smi}");
    Words { admin_action: Some(admin_action), ..words(headline, message, action) }
}

pub fn incomplete(about: Subject, data: &IncompleteData) -> Words {
    let job = about.job;
    let mut sentences = quote(&data.notes);
    if data.nodes < data.nodes_expected {
        let names = list(job.nodes_missing.clone(), 4);
        let verb = if data.nodes_expected - data.nodes == 1.0 { "is" } else { "are" };
        let missing = if names.is_empty() { names } else { format!("; {names} {verb} missing") };
        sentences
            .insert(0, format!("This report has {} of {} nodes{missing}.", data.nodes, data.nodes_expected));
    }
    if let Some(gpu) = data.least_read_gpu.map(|position| &job.gpus[position]) {
        let name = if gpu.identity().index.is_some() { gpu.name() } else { format!("A GPU on {}", gpu.node) };
        sentences.push(match gpu.record.coverage() {
            0.0 => format!("{name} was never read."),
            coverage => format!("{name} was read for {} of the run.", percent(coverage)),
        });
    }
    let action = if about.finding.severity == Severity::Warning {
        SRUN_FIRST
    } else if data.has_partial_node {
        "Take totals as lower bounds; --full gives each figure's coverage"
    } else if job.info.step.is_some() {
        "Once all nodes have ended, run `gpuacct report` where their records are shared"
    } else {
        "Run the report again on a login node, once all nodes have been collected"
    };
    words("part of this job was not measured", sentences.join(" "), action)
}
