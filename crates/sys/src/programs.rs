//! Where gpuacct's two executables are, seen from either of them.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const SAMPLER_NAME: &str = "gpuacct-sampler";

/// Where `gpuacct` is installed. After an upgrade the new file is there, and after a removal none.
pub fn installed_main() -> PathBuf {
    let own = std::env::current_exe().unwrap_or_default();
    let name = own.as_os_str().as_bytes();
    // The kernel adds this once the file has been replaced or removed.
    let own = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
    if own.ends_with(SAMPLER_NAME) { own.with_file_name("gpuacct") } else { own.to_owned() }
}

/// Where the sampler's own executable is, if it is installed.
pub fn installed_sampler() -> PathBuf {
    installed_main().with_file_name(SAMPLER_NAME)
}

/// A path by which this process can start `gpuacct`, even once that has been removed.
///
/// The first call opens the file and keeps it open, so that a sampler can see its last jobs out.
pub fn runnable_main() -> PathBuf {
    static OPENED: LazyLock<Option<File>> = LazyLock::new(|| File::open(installed_main()).ok());
    let installed = installed_main();
    match &*OPENED {
        _ if installed.exists() => installed,
        Some(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        None => "/proc/self/exe".into(),
    }
}
