//! The findings: a headline, the evidence, and what to do.

use model::text::plain;
use model::{Job, Severity};

use super::{BOLD, DIM, GREEN, Lines, RED, YELLOW, flush_right, paint, painted, paragraph};
use crate::findings::{Verdicts, WordedFinding, is_ok};

/// The sections that open a report.
pub(super) fn leading(job: &Job, verdicts: &Verdicts) -> Vec<Lines> {
    let summary = verdicts.summary.iter().map(|line| painted(if is_ok(job) { GREEN } else { BOLD }, line));
    summary.chain(verdicts.leading.iter().map(|findings| lines(findings))).collect()
}

/// It is never wrapped, so that it can be pasted.
pub(super) fn next_time(options: &str) -> Lines {
    vec![format!("{}  {}", paint(BOLD, "Next time"), plain(options))]
}

pub(super) fn lines(findings: &[WordedFinding]) -> Lines {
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
