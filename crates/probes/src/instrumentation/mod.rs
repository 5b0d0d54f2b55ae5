//! Reading the files that libgpuacct writes from users' programs.
//!
//! The user owns these files, and the reader may be root. So they are opened without following links
//! or blocking, and they are read, never mapped.

mod dir;
mod profile;
mod rank_dirs;
mod rank_files;
pub mod survey;
mod traces;

pub use dir::UserDir;
pub use profile::Sighting;
pub use rank_dirs::RankDirs;
pub use rank_files::{MAX_PROCESSES, RankFiles, Round};
