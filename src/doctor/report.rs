//! The findings, for people and for programs.

use anstyle::{AnsiColor, Style};
use model::metrics::human;
use model::prometheus::{self, Exposition, Sample};
use model::text::{json_text, plain};
use report::{DataFormat, csv};
use serde_json::json;

use super::finding::Finding;
use super::{Check, Level};

const WIDTH: usize = 100;
/// Of the columns for the level and the check.
const INDENT: usize = 21;

pub struct Report(pub Vec<(Check, Finding)>);

impl Report {
    pub fn count(&self, level: Level) -> usize {
        self.0.iter().filter(|(_, finding)| finding.level == level).count()
    }

    /// Shows the findings from the level `least` up. Text has styles, for the caller to strip.
    pub fn render(&self, format: DataFormat, least: Level) -> String {
        let shown = self.0.iter().filter(|(_, finding)| finding.level >= least);
        match format {
            DataFormat::Text => shown.map(lines).chain([self.summary()]).collect(),
            DataFormat::Csv => {
                let row = |(check, Finding { level, message, mend }): &(Check, Finding)| {
                    let mend = mend.as_deref().unwrap_or_default();
                    csv::line([check.name(), name(*level), csv::text(message), csv::text(mend)])
                };
                [csv::line(["check", "level", "message", "mend"])].into_iter().chain(shown.map(row)).collect()
            }
            DataFormat::Json => {
                let object = |(check, Finding { level, message, mend }): &(Check, Finding)| json!({ "check": check, "level": level, "message": message, "mend": mend });
                let [faults, warnings] = [Level::Fault, Level::Warning].map(|level| self.count(level));
                json_text(
                    &json!({ "faults": faults, "warnings": warnings, "findings": Vec::from_iter(shown.map(object)) }),
                )
            }
            DataFormat::Prometheus => self.exposition(),
        }
    }

    fn by_check(&self) -> impl Iterator<Item = (Check, &[(Check, Finding)])> {
        self.0.chunk_by(|a, b| a.0 == b.0).map(|findings| (findings[0].0, findings))
    }

    /// Sums up in one line, short enough to be a drained node's reason.
    fn summary(&self) -> String {
        let part = |level| {
            let has_level =
                |(_, findings): &(_, &[(_, Finding)])| findings.iter().any(|(_, one)| one.level == level);
            let checks: Vec<_> = self.by_check().filter(has_level).map(|(check, _)| check.name()).collect();
            match self.count(level) {
                0 => format!("no {}s", name(level)),
                count => format!("{} ({})", human::count(count, &name(level)), checks.join(", ")),
            }
        };
        format!("gpuacct doctor: {}, {}\n", part(Level::Fault), part(Level::Warning))
    }

    fn exposition(&self) -> String {
        let mut exposition = Exposition::default();
        for (check, findings) in self.by_check() {
            let labels = prometheus::labels("", [("check", Some(check.name().as_str()))]);
            exposition.extend([Level::Fault, Level::Warning].map(|level| {
                let count = findings.iter().filter(|(_, finding)| finding.level == level).count();
                let help = format!("The {}s that a check of `gpuacct doctor` found.", name(level));
                Sample::new(format!("doctor_{}s", name(level)), help, &labels, count as f64)
            }));
        }
        exposition.render(true)
    }
}

fn name(level: Level) -> String {
    format!("{level:?}").to_lowercase()
}

fn lines((check, finding): &(Check, Finding)) -> String {
    let (style, level) = match finding.level {
        Level::Ok => (AnsiColor::Green.on_default(), "ok"),
        Level::Note => (Style::new().dimmed(), "note"),
        Level::Warning => (AnsiColor::Yellow.on_default().bold(), "warning"),
        Level::Fault => (AnsiColor::Red.on_default().bold(), "FAULT"),
    };
    // Paths and commands stay whole, for copying.
    let options = textwrap::Options::new(WIDTH - INDENT)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let mend = finding.mend.as_ref().map(|mend| format!("Mend: {mend}"));
    let paragraphs = finding.message.lines().chain(mend.as_deref()).map(plain);
    let body: Vec<_> = paragraphs.map(|text| textwrap::fill(&text, &options)).collect();
    let body = body.join("\n").replace('\n', &format!("\n{:INDENT$}", ""));
    format!("{style}{level:<8}{style:#}{:<13}{body}\n", check.name())
}
