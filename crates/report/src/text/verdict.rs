//! The findings: a headline, the evidence, and what to do.

use model::{Finding, Job, Severity};

use super::{BOLD, DIM, GREEN, Lines, RED, YELLOW, flush_right, paint, painted, paragraph};

/// The findings, with a cause and its effect as one verdict. The first of each speaks for it.
pub fn verdicts(job: &Job) -> impl Iterator<Item = &[Finding]> {
    job.findings.chunk_by(|earlier, effect| effect.caused_by == earlier.caused_by.or(Some(earlier.code)))
}

pub(super) fn sections(job: &Job) -> Vec<Lines> {
    let mut sections = Vec::new();
    if let Some(line) = job.calm_verdict() {
        let style = if job.not_judged.is_none() { GREEN } else { BOLD };
        sections.push(painted(style, &line));
    }
    sections.extend(verdicts(job).map(verdict));
    sections
}

fn verdict(findings: &[Finding]) -> Lines {
    let first = &findings[0];
    let style = match first.severity {
        Severity::Fault => RED,
        Severity::Warning => YELLOW,
        Severity::Note => BOLD,
    };
    let mut lines = painted(style, &format!("{}: {}.", first.banner(), first.headline));
    for finding in findings {
        lines.extend(paragraph("  ", &finding.message));
        flush_right(&mut lines, &paint(DIM, &format!("[{}]", finding.code.name())));
    }
    lines.extend(paragraph("  You    ", &first.action));
    lines.extend(first.admin_action.iter().flat_map(|action| paragraph("  Admin  ", action)));
    lines.extend(first.link.iter().flat_map(|link| paragraph("  See    ", link)));
    lines
}
