//! Files that grow and are mapped.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use gpuacct_format::layout::WORD_BYTES;

use super::guard::without_cancellation;
use crate::words::Mapped;

/// A multiple of every page size.
const MAP_ALIGNMENT: usize = 64 << 10;
static ZEROES: [u8; 16 << 10] = [0; 16 << 10];

/// A file that this process created. It is reopened for each use, because programs close descriptors that
/// they do not know of, and the same number might then refer to one of their own files.
pub struct OutputFile {
    path: PathBuf,
    inode: u64,
}

/// An [`OutputFile`] while it is open. Positions and lengths are in words.
pub struct OpenFile(File);

impl OutputFile {
    /// Creates the file under a temporary name, and renames it to `path` once `prepare` has succeeded.
    pub fn create<T>(
        path: PathBuf,
        mode: u32,
        prepare: impl FnOnce(&OpenFile) -> io::Result<T>,
    ) -> io::Result<(Self, T)> {
        without_cancellation(|| {
            let temporary = path.with_extension("new");
            let file = OpenFile(
                File::options().read(true).write(true).create_new(true).mode(mode).open(&temporary)?,
            );
            let made = prepare(&file).and_then(|prepared| {
                let inode = file.0.metadata()?.ino();
                fs::rename(&temporary, &path)?;
                Ok((Self { path, inode }, prepared))
            });
            made.inspect_err(|_| drop(fs::remove_file(&temporary)))
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn with<T>(&self, work: impl FnOnce(&OpenFile) -> io::Result<T>) -> io::Result<T> {
        without_cancellation(|| {
            let file =
                File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
            if file.metadata()?.ino() != self.inode {
                return Err(io::Error::other("the file was replaced"));
            }
            work(&OpenFile(file))
        })
    }
}

impl OpenFile {
    /// Takes an exclusive `flock`. A mapping of the file keeps the lock after the descriptor is closed.
    pub fn lock(&self) -> io::Result<()> {
        Ok(self.0.try_lock()?)
    }

    pub fn write(&self, at: usize, bytes: &[u8]) -> io::Result<()> {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: it writes one rlimit.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        // Beyond `ulimit -f`, the write would raise SIGXFSZ.
        if (at * WORD_BYTES + bytes.len()) as u64 > limit.rlim_cur {
            return Err(io::Error::from_raw_os_error(libc::EFBIG));
        }
        self.0.write_all_at(bytes, (at * WORD_BYTES) as u64)
    }

    /// Writes zeroes, so that a full file system is an error here and not SIGBUS later.
    pub fn reserve(&self, words: std::ops::Range<usize>) -> io::Result<()> {
        let step = ZEROES.len() / WORD_BYTES;
        let end = words.end;
        words.step_by(step).try_for_each(|at| self.write(at, &ZEROES[..step.min(end - at) * WORD_BYTES]))
    }

    pub fn truncate(&self, words: usize) -> io::Result<()> {
        self.0.set_len((words * WORD_BYTES) as u64)
    }

    /// Maps part of the file. Only words that have been reserved may be accessed.
    pub fn map(&self, at: usize, words: usize) -> io::Result<Mapped> {
        let before = at % (MAP_ALIGNMENT / WORD_BYTES);
        Ok(&map(before + words, libc::MAP_SHARED, self.0.as_raw_fd(), at - before)?[before..])
    }
}

pub fn map_memory(words: usize) -> io::Result<Mapped> {
    map(words, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
}

fn map(words: usize, flags: i32, descriptor: i32, at: usize) -> io::Result<Mapped> {
    let (access, offset) = (libc::PROT_READ | libc::PROT_WRITE, (at * WORD_BYTES) as libc::off_t);
    // SAFETY: the kernel chooses the place, the mapping is never removed, and any bits are an AtomicU64.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), words * WORD_BYTES, access, flags, descriptor, offset) {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(std::slice::from_raw_parts(start.cast(), words)),
        }
    }
}

/// Replaces a whole mapping with anonymous memory, which releases its file and that file's lock.
pub fn detach_mapping(words: Mapped) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    let (start, access) = (words.as_ptr().cast_mut().cast(), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the range is ours, and stays readable and writable.
    unsafe { libc::mmap(start, size_of_val(words), access, flags, -1, 0) };
}

/// Views words as bytes. The result borrows the words' only writer, so they cannot change meanwhile.
#[inline]
pub fn bytes_of<'a, Writer>(_: &'a Writer, words: &'a [AtomicU64]) -> &'a [u8] {
    // SAFETY: any bits are bytes, and the caller holds the only writer.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}
