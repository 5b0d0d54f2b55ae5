//! Appends chunks to the trace file. A chunk's head is written last, so a reader finds all of it or none.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::{fs, io};

use gpuacct_format::layout::trace::{self as layout, chunk};
use gpuacct_format::layout::{WORD_BYTES, header};

use crate::header::Header;
use crate::rank_file::RankFile;
use crate::settings::TraceSettings;
use crate::system::{self, OpenFile, OutputFile, lock};
use crate::words::Mapped;

pub struct TraceFile {
    pub header: Header,
    pub path: CString,
    pub settings: &'static TraceSettings,
    pub rank_file: &'static RankFile,
    file: OutputFile,
    /// The file's length in words.
    end: Mutex<usize>,
}

impl TraceFile {
    /// Creates the file and its directory. A failure is noted in the rank file.
    pub fn create(settings: &'static TraceSettings, rank_file: &'static RankFile) -> Option<Self> {
        let host = system::host_name().replace('/', "_");
        let name = format!("{host}-{}-{}.{}", std::process::id(), system::now(), layout::EXTENSION);
        let created = system::without_cancellation(|| fs::create_dir_all(&settings.dir)).and_then(|()| {
            OutputFile::create(settings.dir.join(name), 0o666, |file| {
                file.reserve(0..header::WORDS)?;
                Ok(Header::write(file.map(0, header::WORDS)?, layout::MAGIC, rank_file.header.is_forked()))
            })
        });
        let note =
            |error| rank_file.add_problem(&format!("cannot trace to {}: {error}", settings.dir.display()));
        let (file, header) = created.map_err(note).ok()?;
        header.copy_identity(rank_file.header);
        rank_file.add_trace_dir(&settings.dir);
        let path = CString::new(file.path().as_os_str().as_bytes()).ok()?;
        Some(Self { header, path, settings, rank_file, file, end: header::WORDS.into() })
    }

    pub fn count_dropped(&self) {
        self.header.count_dropped(header::DROPPED_EVENTS);
        self.rank_file.header.count_dropped(header::DROPPED_EVENTS);
    }

    /// Appends a chunk to serve as a thread's buffer, and maps it.
    pub fn add_buffer(&self, number: u64, words: usize) -> Option<Mapped> {
        self.append([chunk::BUFFER, words as u64, chunk::ENTRIES as u64, number, 0], |file, at| {
            file.reserve(at..at + words)?;
            file.map(at, words)
        })
    }

    /// Appends a flushed copy of a buffer's entries.
    pub fn add_copy(&self, number: u64, sequence: u64, entries: &[u8]) -> Option<()> {
        let words = (chunk::ENTRIES + entries.len() / WORD_BYTES) as u64;
        self.append([chunk::COPY, words, words, number, sequence], |file, at| {
            file.write(at + chunk::ENTRIES, entries)
        })
    }

    fn append<T>(
        &self,
        head: [u64; chunk::ENTRIES],
        body: impl FnOnce(&OpenFile, usize) -> io::Result<T>,
    ) -> Option<T> {
        let mut end = lock(&self.end);
        let start = *end;
        let new_end = start + head[chunk::WORDS] as usize;
        let appended = if new_end * WORD_BYTES > self.settings.max_bytes {
            Err(io::Error::other(format!(
                "a file reached GPUACCT_TRACE_MAX_MIB={}",
                self.settings.max_bytes >> 20
            )))
        } else {
            self.file.with(|file| {
                let write_head =
                    |made| file.write(start, head.map(u64::to_le_bytes).as_flattened()).map(|()| made);
                body(file, start).and_then(write_head).inspect_err(|_| drop(file.truncate(start)))
            })
        };
        let dir = self.settings.dir.display();
        let note = |error| self.rank_file.add_problem(&format!("the trace in {dir} is incomplete: {error}"));
        appended.inspect(|_| *end = new_end).map_err(note).ok()
    }
}
