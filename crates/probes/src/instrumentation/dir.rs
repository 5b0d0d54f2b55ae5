//! Safe access to a directory in which a user may have put anything.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags};

pub struct UserDir {
    fd: OwnedFd,
    /// If set, a file of anybody else is refused: it could be a hard link to one of root's.
    owner: Option<u32>,
}

impl UserDir {
    pub fn open(path: &Path, owner: Option<u32>) -> io::Result<Self> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { fd: rustix::fs::open(path, flags, Mode::empty())?, owner })
    }

    /// Lists the names with this extension, among the directory's first `limit` entries.
    pub fn names(&self, extension: &str, limit: usize) -> io::Result<Vec<String>> {
        let entries = Dir::read_from(&self.fd)?.map_while(Result::ok).take(limit);
        let names = entries.filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()));
        Ok(names.filter(|name| Path::new(name).extension().is_some_and(|end| end == extension)).collect())
    }

    /// Returns when an entry was last added or removed, in whole seconds since the epoch.
    pub fn changed(&self) -> Option<i64> {
        rustix::fs::fstat(&self.fd).ok().map(|metadata| metadata.st_ctime)
    }

    /// Opens a regular file for reading, and refuses anything else.
    pub fn file(&self, name: &str) -> io::Result<File> {
        // Without NONBLOCK, opening would block on a FIFO or on a file with a lease.
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(&self.fd, name, flags, Mode::empty()) {
            Err(rustix::io::Errno::LOOP) => return Err(io::Error::other("it is a symbolic link")),
            opened => File::from(opened?),
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            Err(io::Error::other("it is not a regular file"))
        } else if self.owner.is_some_and(|owner| owner != metadata.uid()) {
            Err(io::Error::other("it does not belong to the job's user"))
        } else {
            Ok(file)
        }
    }
}
