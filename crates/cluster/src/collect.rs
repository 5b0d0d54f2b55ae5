//! Copying the spool's records into an archive. Every step can be repeated or cut short.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::ProgressBar;
use jiff::Timestamp;
use model::Mapper;
use storage::archive::{Archive, Delivery, Mark, SpoolFile};
use storage::spool::{FOLDER_SECONDS, Spool, Unread};
use storage::{DatabaseError, StorageError};
use sys::log::Log;

use crate::threads::Threads;

const FILES_PER_TRANSACTION: usize = 256;
/// Files are read in order of job ID, so that a batch touches few pages of the indexes. This many are
/// sorted at once, which is more than a folder has at a million records a day.
const MAX_FILES_SORTED: usize = 8192;
/// How many of the files that stay unread for one cause are logged. While the nodes run a newer
/// release than the collector, every file may stay unread.
const MAX_FILES_LOGGED: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    #[error("cannot read the spool {}: {cause}", root.display())]
    Spool { root: PathBuf, cause: io::Error },
    #[error(transparent)]
    Archive(#[from] DatabaseError),
}

#[derive(Default)]
pub struct CollectCounts {
    pub finished: usize,
    /// Provisional records that are new since the last pass.
    pub running: usize,
    pub set_aside: usize,
    /// Files that could not be read this time, and will be tried again.
    pub held_back: usize,
    /// Files that no node wrote.
    pub foreign: usize,
}

pub struct Collector<'a> {
    pub spool: &'a Spool,
    pub archive: &'a Archive,
    pub log: &'a Log,
    /// How far back folders are read again, for files that appear late or under a slow clock.
    pub rescan: Duration,
}

/// One of the spool's folders. That of running jobs has no time.
type Folder = (Option<Timestamp>, PathBuf);

impl Collector<'_> {
    /// Reads what is new, or with `everything` the whole spool. Returns the new watermark too.
    pub fn pass(
        &self,
        everything: bool,
        progress: &ProgressBar,
    ) -> Result<(CollectCounts, Timestamp), CollectError> {
        let Self { spool, archive, .. } = self;
        let name = spool.root().to_string_lossy();
        let since = archive.mark(Mark::Collected(&name))?.filter(|_| !everything).unwrap_or_default();
        let trailing = Timestamp::now().as_second().saturating_sub_unsigned(self.rescan.as_secs()).max(0);
        let mut watermark = Timestamp::from_second(trailing - trailing % FOLDER_SECONDS).unwrap_or_default();
        let pruned_before = archive.mark(Mark::PrunedBefore)?.unwrap_or_default();

        let finished = spool.folders(since).map_err(|cause| self.unreadable(cause))?;
        let finished = finished.into_iter().map(|(time, path)| (Some(time), path));
        let folders: Vec<Folder> = finished.chain([(None, spool.running_folder())]).collect();
        // Counted first and listed again below, so that a backlog needs no more memory than a batch.
        if !progress.is_hidden() {
            let mut backlog = 0;
            for folder in &folders {
                self.each_batch(folder, everything, |files| {
                    backlog += files.len() as u64;
                    Ok(())
                })?;
            }
            progress.set_length(backlog);
        }
        let mut counts = CollectCounts::default();
        for folder @ (time, path) in &folders {
            let held_back = counts.held_back;
            self.each_batch(folder, everything, |files| {
                let (count, mut read) = (files.len(), Vec::new());
                let read_file = |file: SpoolFile| (spool.read(&path.join(&file.name)), file);
                for (contents, file) in Threads.map(count, files, read_file) {
                    if let Some(mut records) = self.accept(&path.join(&file.name), contents, &mut counts) {
                        records.retain(|record| record.end >= pruned_before);
                        *(if time.is_some() { &mut counts.finished } else { &mut counts.running }) +=
                            records.len();
                        read.push((file, records));
                    }
                }
                archive.put_collected(&name, *time, read)?;
                progress.inc(count as u64);
                Ok(())
            })?;
            // This keeps the folder in the next pass, and out of `prune`'s reach, however old it grows.
            if let Some(time) = time.filter(|_| counts.held_back > held_back) {
                watermark = watermark.min(time);
            }
        }
        // The watermark lets `prune` remove the spool's copy, so ours must be on the disk first.
        archive.sync()?;
        archive.set_mark(Mark::Collected(&name), watermark)?;
        Ok((counts, watermark))
    }

    fn unreadable(&self, cause: io::Error) -> CollectError {
        CollectError::Spool { root: self.spool.root().to_owned(), cause }
    }

    /// Visits a folder's files that are new or have been overwritten, or with `everything` all.
    fn each_batch(
        &self,
        (time, path): &Folder,
        everything: bool,
        mut visit: impl FnMut(Vec<SpoolFile>) -> Result<(), CollectError>,
    ) -> Result<(), CollectError> {
        let stamped = |name: String| {
            // Reading the file will tell what is wrong with it.
            let written = || self.spool.written(&path.join(&name)).unwrap_or_else(|_| Timestamp::now());
            SpoolFile { stamp_ms: time.unwrap_or_else(written).as_millisecond(), name }
        };
        let mut names = self.spool.listing(path).map_err(|cause| self.unreadable(cause))?.peekable();
        while names.peek().is_some() {
            let sorted = names.by_ref().take(MAX_FILES_SORTED).collect::<io::Result<Vec<_>>>();
            let mut sorted = sorted.map_err(|cause| self.unreadable(cause))?;
            sorted.sort_unstable_by(|a, b| natord::compare(a, b));
            for batch in sorted.chunks(FILES_PER_TRANSACTION) {
                let mut files = batch.iter().cloned().map(stamped).collect();
                if !everything {
                    files = self.archive.uncollected(&self.spool.root().to_string_lossy(), *time, files)?;
                }
                if !files.is_empty() {
                    visit(files)?;
                }
            }
        }
        Ok(())
    }

    /// Returns a file's records, or deals with why it could not be read.
    fn accept(
        &self,
        file: &Path,
        contents: Result<Vec<Delivery>, Unread>,
        counts: &mut CollectCounts,
    ) -> Option<Vec<Delivery>> {
        let (problem, count) = match contents {
            Ok(records) => return Some(records),
            // Its node has no more running jobs, or another collector has set it aside.
            Err(Unread::Storage(StorageError::Io(error))) if error.kind() == io::ErrorKind::NotFound => {
                return None;
            }
            Err(Unread::Storage(damage @ StorageError::Damaged(_))) => {
                counts.set_aside += 1;
                let outcome = match self.spool.set_aside(file) {
                    Ok(aside) => format!("it is now {}", aside.display()),
                    Err(error) => format!("cannot set it aside: {error}"),
                };
                self.log.warn(format!("{}: {damage}; {outcome}", file.display()));
                return None;
            }
            Err(Unread::Storage(fault)) => {
                (format!("{fault}; it will be tried again"), &mut counts.held_back)
            }
            Err(foreign @ Unread::Foreign(_)) => {
                (format!("{foreign}; it is left unread"), &mut counts.foreign)
            }
        };
        *count += 1;
        if *count <= MAX_FILES_LOGGED {
            self.log.warn(format!("{}: {problem}", file.display()));
        }
        None
    }
}
