//! Recording runs: the node's sampler between hooks, and `gpuacct run` around a command.

mod backlog;
mod command;
mod courier;
mod crew;
mod daemon;
mod doorbell;
mod executable;
mod gpu_rows;
mod home;
mod inbox;
mod inside;
mod keeper;
mod lifecycle;
mod live;
mod notice;
mod office;
mod placement;
mod publisher;
mod recorder;
mod refold;
mod reopened;
mod runtime;
mod shelter;
mod supervisor;
pub mod systemd;
mod textfile;

pub use command::{CommandRun, follow};
pub use crew::{Crew, Role};
pub use daemon::{Exit, serve};
pub use doorbell::{Ring, ring};
pub use home::Home;
pub use notice::{Hook, Notice};
pub use office::Lifetime;
pub use placement::{Cgroup, Starter, has_systemd};
pub use runtime::{RuntimeDir, usable_config};
pub use supervisor::{RESTART_STATUS, ring_or_start, start, supervise};
