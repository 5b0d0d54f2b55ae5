//! Reads words from a file, and decodes numbers and text from them.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::Error;
use crate::layout::WORD_BYTES;

/// A regular file, or its bytes.
pub trait Source {
    /// Fills all of `buffer`, or fails with `UnexpectedEof`.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Source for File {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }
}

impl Source for [u8] {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
        io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
    }
}

pub(crate) type Word = [u8; WORD_BYTES];

/// Reads `count` words from position `at`. The caller must bound `count`, since that many are allocated.
pub(crate) fn read_words(source: &(impl Source + ?Sized), at: u64, count: usize) -> Result<Vec<Word>, Error> {
    let mut words = vec![Word::default(); count];
    match source.fill(words.as_flattened_mut(), at.saturating_mul(WORD_BYTES as u64)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(Error::Truncated),
        result => Ok(result.map(|()| words)?),
    }
}

/// Decodes words. Positions beyond the end read as zero, or as empty text.
pub(crate) trait Words {
    fn number(&self, at: usize) -> u64;
    fn bytes(&self, at: usize, max_bytes: usize) -> &[u8];

    fn text(&self, at: usize, max_bytes: usize) -> String {
        // A replacement character takes three times the room of the byte that it stands for.
        let text = String::from_utf8_lossy(self.bytes(at, max_bytes));
        text[..text.floor_char_boundary(max_bytes)].to_owned()
    }
}

impl Words for [Word] {
    fn number(&self, at: usize) -> u64 {
        self.get(at).map_or(0, |word| u64::from_le_bytes(*word))
    }

    fn bytes(&self, at: usize, max_bytes: usize) -> &[u8] {
        let bytes = self.get(at..).unwrap_or_default().as_flattened();
        bytes[..bytes.len().min(max_bytes)].split(|byte| *byte == 0).next().unwrap_or_default()
    }
}
