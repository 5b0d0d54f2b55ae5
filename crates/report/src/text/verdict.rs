//! The findings: a headline, the evidence, and what to do.

use model::{Job, Severity};

use super::{BOLD, DIM, GREEN, Lines, RED, YELLOW, flush_right, paint, painted, paragraph};
use crate::findings::{Verdicts, WordedFinding, is_ok};
use crate::present;

/// What a running job is doing now, or that gpuacct cancelled the job.
pub(super) fn now(job: &Job) -> Lines {
    let style = if present::concern(job).is_some() || job.now.is_none() { YELLOW } else { BOLD };
    present::headline(job).map(|line| painted(style, &line)).unwrap_or_default()
}

/// The sections that open a report.
pub(super) fn leading(job: &Job, verdicts: &Verdicts) -> Vec<Lines> {
    let summary = verdicts.summary.iter().map(|line| painted(if is_ok(job) { GREEN } else { BOLD }, line));
    summary.chain(verdicts.leading.iter().map(|findings| lines(findings))).collect()
}

/// Options that do not fit in one line get a directive each, so that they can still be pasted.
pub(crate) fn next_time(directive: &str) -> Lines {
    let label = paint(BOLD, "Next time") + "  ";
    match paragraph(&label, directive) {
        one_line if one_line.len() == 1 => one_line,
        _ => {
            let own =
                directive.split(' ').skip(1).flat_map(|option| paragraph("", &format!("#SBATCH {option}")));
            std::iter::once(paint(BOLD, "Next time")).chain(own).collect()
        }
    }
}

pub(super) fn lines(findings: &[WordedFinding]) -> Lines {
    let first = &findings[0];
    let style = match first.severity {
        Severity::Fault => RED,
        Severity::Warning => YELLOW,
        Severity::Note => BOLD,
    };
    let mut lines = painted(style, &first.first_line());
    for finding in findings {
        lines.extend(paragraph("  ", &finding.message));
        flush_right(&mut lines, &paint(DIM, &format!("[{}]", finding.code.name())));
    }
    lines.extend(paragraph("  You    ", &first.action));
    lines.extend(first.admin_action.iter().flat_map(|action| paragraph("  Admin  ", action)));
    lines.extend(first.link.iter().flat_map(|link| paragraph("  See    ", link)));
    lines
}
