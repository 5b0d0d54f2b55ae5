//! The findings: a headline, the evidence, and what to do.

use model::{Job, Severity};

use super::{BOLD, DIM, GREEN, Lines, RED, YELLOW, flush_right, paint, painted, paragraph};
use crate::findings::{WordedFinding, default_verdict, verdicts};

pub(super) fn sections(job: &Job) -> Vec<Lines> {
    let mut sections = Vec::new();
    if let Some(line) = default_verdict(job) {
        let style = if job.not_judged.is_none() { GREEN } else { BOLD };
        sections.push(painted(style, &line));
    }
    sections.extend(verdicts(job).iter().map(|findings| verdict(findings)));
    sections
}

fn verdict(findings: &[WordedFinding]) -> Lines {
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
