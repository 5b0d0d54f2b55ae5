//! The kinds of nvidia-smi output that can be read, and which of them a log is.

use crate::dmon::{self, Dmon};
use crate::layout;
use crate::problem::Problem;
use crate::query::Query;
use crate::row::Row;
use crate::table::{self, Tables};
use crate::text::{HOLE, Text};

/// Gives the rows of one kind of log, in the order of its lines.
pub trait Reader {
    fn next_row(&mut self) -> Result<Option<Row>, Problem>;

    /// What it has assumed or left out so far.
    fn notes(&self) -> Vec<String>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Query,
    Dmon,
    Tables,
}

/// Other outputs of nvidia-smi that people save, each after words that only it has.
const UNREAD_OUTPUTS: [(&str, &str); 4] = [
    ("==NVSMI LOG==", "`nvidia-smi -q`"),
    ("<nvidia_smi_log>", "`nvidia-smi -q -x`"),
    (" C/G ", "`nvidia-smi pmon`"),
    ("used_gpu_memory", "`nvidia-smi --query-compute-apps`"),
];

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Query => "CSV of --query-gpu",
            Self::Dmon => "rows of dmon",
            Self::Tables => "plain tables",
        }
    }

    /// `given` are the names of the columns, if the user has given them.
    pub fn reader(self, text: Text, given: &[String]) -> Result<Box<dyn Reader>, Problem> {
        Ok(match self {
            Self::Query => Box::new(Query::new(text, given)?),
            Self::Dmon => Box::new(Dmon::new(text.into_lines(), given)),
            Self::Tables => Box::new(Tables::new(text.into_lines())),
        })
    }

    /// The kind to read, and the others that the head holds too. A job's output may hold several,
    /// so the one with the most rows is read. A single table is an inventory, and comes last.
    pub fn of(text: &Text, given: &[String]) -> Result<(Self, Vec<Self>), Problem> {
        let tables = text.head_lines().filter(|line| table::is_title(line)).count();
        let headers = [
            (Self::Query, layout::has_header(text)),
            (Self::Dmon, text.head_lines().any(|line| dmon::header(line).is_some())),
            (Self::Tables, tables > 0),
        ];
        // Most logs show one kind only, and need no trial reading.
        let with_header = Vec::from_iter(headers.iter().filter(|(_, has_header)| *has_header));
        if let ([(only, _)], [], true) = (&with_header[..], given, tables != 1) {
            return Ok((*only, Vec::new()));
        }
        let mut found: Vec<(Self, usize)> = (headers.into_iter())
            .map(|(kind, has_header)| (kind, has_header, kind.rows_in_head(text, given)))
            .filter(|(_, has_header, rows)| *has_header || *rows > 0)
            .map(|(kind, _, rows)| (kind, if kind == Self::Tables && tables == 1 { 0 } else { rows }))
            .collect();
        found.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
        if found.first().is_none_or(|(_, rows)| *rows == 0) {
            refuse_known_mistakes(text, found.is_empty())?;
        }
        let mut kinds = found.into_iter().map(|(kind, _)| kind);
        Ok((kinds.next().unwrap_or(Self::Query), kinds.collect()))
    }

    fn rows_in_head(self, text: &Text, given: &[String]) -> usize {
        let Ok(mut reader) = self.reader(text.head_only(), given) else {
            return 0;
        };
        std::iter::from_fn(|| reader.next_row().ok().flatten()).count()
    }
}

/// Refuses a file that holds no series of readings, where its head shows why.
fn refuse_known_mistakes(text: &Text, is_of_no_kind: bool) -> Result<(), Problem> {
    let head = &text.head;
    let unread = UNREAD_OUTPUTS.iter().find(|(words, _)| head.contains(words));
    // `watch` moves the cursor home, under its title or on the terminal's alternate screen.
    let is_screen = head.contains("\x1b[H") && (head.contains("Every ") || head.contains("\x1b[?1049h"));
    let cause: String = if is_screen {
        "it is the screen of `watch`, which repaints only what changes; log with `nvidia-smi -l 1` instead"
            .into()
    } else if !is_of_no_kind {
        return Ok(());
    } else if head.trim().is_empty() {
        "it is empty".into()
    } else if head.contains(HOLE) {
        "it is not a text file, or its start is lost; give the log that nvidia-smi wrote, unpacked".into()
    } else if let Some((_, command)) = unread {
        format!(
            "it is the output of {command}; gpuacct reads that of `nvidia-smi`, `nvidia-smi dmon` and \
             `nvidia-smi --query-gpu`"
        )
    } else if head.contains("MiB |") {
        "its tables are not whole, or their lines have a prefix; give them as nvidia-smi wrote them".into()
    } else {
        return Ok(());
    };
    Err(Problem::new(cause))
}
