//! The instrumentation libraries, which Cargo builds with the tests, and C programs that use them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::{GPUACCT, Run};

pub const LIBRARIES: [&str; 2] = ["libgpuacct.so", "libgpuacct_mpi.so"];

/// A value for `GPUACCT_LIBRARY_DIR`.
pub fn library_dir() -> PathBuf {
    Path::new(GPUACCT).with_file_name("deps")
}

pub fn include_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("instrument/include")
}

/// Copies the libraries to where other users can read them, or `gpuacct exec` looks.
pub fn install(dir: &Path) {
    std::fs::create_dir_all(dir).unwrap();
    for name in LIBRARIES {
        std::fs::copy(library_dir().join(name), dir.join(name)).unwrap();
    }
}

/// Builds a program that finds libgpuacct beside itself, or else where Cargo left it.
/// `compiler` is `cc` or an MPI wrapper, and a relative `source` starts at the project's root.
pub fn compile(compiler: &str, source: impl AsRef<Path>, program: &Path) {
    Command::new(compiler)
        .args(["-std=gnu11", "-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o"])
        .arg(program)
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(source))
        .args(link_flags())
        .out();
}

/// Builds a C program of the project's with `cc`, once for all tests of this process, and returns its path.
pub fn compiled_once(source: &str) -> PathBuf {
    static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(Path::new(source).file_stem().unwrap());
    let mut built = BUILT.lock().unwrap();
    if !built.contains(&program) {
        // Another test process may be running the old file.
        let draft = program.with_extension(std::process::id().to_string());
        compile("cc", source, &draft);
        std::fs::rename(draft, &program).unwrap();
        built.push(program.clone());
    }
    program
}

pub fn link_flags() -> [String; 5] {
    let (include, library) = (include_dir().display().to_string(), library_dir().display().to_string());
    [
        format!("-I{include}"),
        format!("-L{library}"),
        format!("-Wl,-rpath,$ORIGIN:{library}"),
        "-lgpuacct".into(),
        "-ldl".into(),
    ]
}
