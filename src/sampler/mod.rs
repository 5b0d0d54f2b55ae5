//! Recording runs: the node's sampler between hooks, and `gpuacct run` around a command.

mod command;
mod courier;
mod crew;
mod daemon;
mod doorbell;
mod gpu_rows;
mod inside;
mod keeper;
mod lifecycle;
mod live;
mod notice;
mod publisher;
mod recorder;
mod runtime;
mod supervisor;
mod textfile;

pub use command::{CommandRun, follow};
pub use crew::{Crew, Role};
pub use daemon::{Lifetime, serve};
pub use doorbell::{Ring, ring};
pub use keeper::Home;
pub use notice::{Hook, Notice};
pub use runtime::RuntimeDir;
pub use supervisor::{RESTART_STATUS, ring_or_start, supervise};
