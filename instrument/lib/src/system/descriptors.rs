//! PAPI keeps descriptors open in a program that does not know of them. If the program closed one and
//! got its number back for a file, reading a counter would eat the file's data.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

/// Shell scripts redirect the descriptors below this one without asking.
const FIRST_UNCLAIMED: i32 = 10;

/// A descriptor beside PAPI's, which shares their fate when a program closes all that it inherited.
pub struct DescriptorWatch(Option<(ManuallyDrop<File>, (u64, u64))>);

fn anonymous_file() -> Option<File> {
    // SAFETY: the name is a string, and a descriptor that it returns is ours.
    unsafe {
        let descriptor = libc::memfd_create(c"gpuacct".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    }
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

impl DescriptorWatch {
    /// Keeps the low descriptors taken while `open` runs.
    pub fn around<T>(open: impl FnOnce() -> T) -> (Self, T) {
        let mut low = Vec::new();
        let watched = std::iter::from_fn(anonymous_file).find_map(|file| {
            if file.as_raw_fd() < FIRST_UNCLAIMED {
                low.push(file);
                return None;
            }
            Some(file)
        });
        (Self(watched.and_then(|file| identity(&file).map(|own| (ManuallyDrop::new(file), own)))), open())
    }

    pub fn is_intact(&self) -> bool {
        self.0.as_ref().is_none_or(|(file, own)| identity(file) == Some(*own))
    }
}
