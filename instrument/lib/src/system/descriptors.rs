//! Detects that the program has closed PAPI's file descriptors. The program does not know of them, and if it
//! closed one and got the same number for a file, reading a counter would consume that file's data.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

/// Shell scripts redirect the descriptors below this one without asking.
const FIRST_SAFE_DESCRIPTOR: i32 = 10;

/// A descriptor that is opened along with PAPI's. A program that closes all its descriptors closes this too.
pub struct DescriptorCanary {
    file: Option<ManuallyDrop<File>>,
    id: Option<FileId>,
}

#[derive(PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

fn anonymous_file() -> Option<File> {
    // SAFETY: the name is a string, and a descriptor that it returns is ours.
    unsafe {
        let descriptor = libc::memfd_create(c"gpuacct".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

fn file_id(file: &File) -> Option<FileId> {
    file.metadata().ok().map(|file| FileId { device: file.dev(), inode: file.ino() })
}

impl DescriptorCanary {
    /// Creates the canary and runs `open`. The low descriptors are occupied meanwhile, so `open` gets none.
    pub fn around<T>(open: impl FnOnce() -> T) -> (Self, T) {
        let mut low = Vec::new();
        let file = std::iter::from_fn(anonymous_file).find_map(|file| {
            if file.as_raw_fd() < FIRST_SAFE_DESCRIPTOR {
                low.push(file);
                return None;
            }
            Some(file)
        });
        (Self { id: file.as_ref().and_then(file_id), file: file.map(ManuallyDrop::new) }, open())
    }

    pub fn is_intact(&self) -> bool {
        self.id.is_none() || self.file.as_deref().and_then(file_id) == self.id
    }
}
