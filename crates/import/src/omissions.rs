//! Counts of what a reader left out, for the notes of the report.

use std::collections::BTreeSet;

use model::metrics::human;

use crate::columns::{Column, Columns};

/// How often something happened, and the line on which it first did.
#[derive(Clone, Copy, Default)]
pub struct Occurrences {
    first_line: u64,
    count: u64,
}

impl Occurrences {
    pub fn add(&mut self, line: u64, more: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += more;
    }

    /// `None` if it never happened.
    pub fn note(self, what: &str) -> Option<String> {
        (self.count > 0).then(|| format!("{what}: {}, the first on line {}", self.count, self.first_line))
    }
}

#[derive(Default)]
pub struct Omissions {
    pub cut_lines: Occurrences,
    /// Lines that hold zero bytes in place of text.
    pub holes: Occurrences,
    /// Lines among the rows that are no rows.
    pub remarks: Occurrences,
    pub impossible_values: Occurrences,
    /// The headings of the columns that are not read.
    columns: BTreeSet<String>,
}

impl Omissions {
    /// Bounds the memory of a log in which every header is different.
    const MAX_HEADINGS: usize = 2000;

    pub fn add_unread(&mut self, columns: &Columns) {
        let unread = columns.iter().filter(|(name, column)| *column == Column::Ignored && !name.is_empty());
        let room = Self::MAX_HEADINGS.saturating_sub(self.columns.len());
        self.columns.extend(unread.take(room).map(|(name, _)| name.clone()));
    }

    /// Names the columns that are not read.
    pub fn unread(&self) -> Option<String> {
        let names = human::list(self.columns.iter().cloned().collect(), 12);
        (!names.is_empty()).then(|| format!("columns of the log that were passed over: {names}"))
    }

    /// What was left out of the lines.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let cut = match self.cut_lines {
            Occurrences { first_line, count: 1 } => {
                Some(format!("line {first_line} of the log is cut short and was left out"))
            }
            several => several.note("lines of the log that are cut short and were left out"),
        };
        let notes = [
            self.holes.note("stretches of zero bytes, as a writer that died leaves, whose readings are lost"),
            cut,
            self.remarks.note("lines of the log that hold no readings"),
            self.impossible_values.note("impossible values left out"),
        ];
        notes.into_iter().flatten()
    }
}
