//! A log as a stream of text, which can be read twice as far as its head.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::problem::Problem;

/// The header or the first table must be within this much of the start.
const HEAD_BYTES: u64 = 256 << 10;
/// All of nvidia-smi's fields together make a line of under 10 KiB.
pub const MAX_LINE_BYTES: u64 = 1 << 20;
/// Stands for a whole run of zero bytes. A file system leaves such a run where it had extended
/// the file, but not yet stored the data, when the writer or its node died.
pub const HOLE: char = '\0';

pub struct Text {
    pub head: String,
    /// What follows the head. It may begin within a line, or a character.
    rest: Box<dyn Read>,
    /// The head as it was read.
    raw_head: Vec<u8>,
}

impl Text {
    pub fn new(source: impl Read + 'static) -> Result<Self, Problem> {
        let mut rest = sys::files::decoded(source);
        let mut raw_head = Vec::new();
        rest.by_ref().take(HEAD_BYTES).read_to_end(&mut raw_head).map_err(Problem::new)?;
        let head = String::from_utf8_lossy(&raw_head).into_owned();
        Ok(Self { head, rest: Box::new(rest), raw_head })
    }

    /// A text that ends where this one's head does.
    pub fn head_only(&self) -> Self {
        Self { head: self.head.clone(), rest: Box::new(io::empty()), raw_head: self.head.clone().into() }
    }

    /// The last byte of a line's ending.
    pub fn line_end(&self) -> u8 {
        if self.head.contains('\n') { b'\n' } else { b'\r' }
    }

    /// The head's lines, with each hole taken for the end of one.
    pub fn head_lines(&self) -> impl Iterator<Item = &str> {
        self.head.split([char::from(self.line_end()), HOLE]).map(str::trim)
    }

    /// All of the text, with one [`HOLE`] for each run of zero bytes.
    pub fn into_reader(self) -> impl Read {
        ShortHoles { source: Cursor::new(self.raw_head).chain(self.rest), is_in_hole: false }
    }

    pub fn into_lines(self) -> Lines {
        Lines { line_end: self.line_end(), source: BufReader::new(Box::new(self.into_reader())), number: 0 }
    }
}

struct ShortHoles<R> {
    source: R,
    is_in_hole: bool,
}

impl<R: Read> Read for ShortHoles<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.source.read(buffer)?;
            let mut kept = 0;
            for at in 0..length {
                let byte = buffer[at];
                buffer[kept] = byte;
                kept += usize::from(byte != 0 || !self.is_in_hole);
                self.is_in_hole = byte == 0;
            }
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

pub struct Line {
    pub number: u64,
    /// Without blanks at its end. Of a line with a hole, only what follows the hole.
    pub text: String,
    pub has_hole: bool,
    pub has_ending: bool,
}

pub struct Lines {
    source: BufReader<Box<dyn Read>>,
    line_end: u8,
    number: u64,
}

impl Lines {
    pub fn next_line(&mut self) -> Result<Option<Line>, Problem> {
        let mut bytes = Vec::new();
        let mut limited = self.source.by_ref().take(MAX_LINE_BYTES);
        if limited.read_until(self.line_end, &mut bytes).map_err(Problem::new)? == 0 {
            return Ok(None);
        }
        self.number += 1;
        if limited.limit() == 0 {
            return Err(Problem::at(self.number, "it is longer than 1 MiB"));
        }
        let whole = String::from_utf8_lossy(&bytes);
        let after_hole = whole.rsplit_once(HOLE).map(|(_, after)| after);
        Ok(Some(Line {
            number: self.number,
            text: after_hole.unwrap_or(&whole).trim_end().to_owned(),
            has_hole: after_hole.is_some(),
            has_ending: bytes.ends_with(&[self.line_end]),
        }))
    }
}
