//! Recording runs: the node's sampler between hooks, and `gpuacct run` around a command.

mod command;
mod daemon;
pub mod hook;
mod ipc;
mod persistence;
mod publish;
mod runs;
mod sampling;

pub use command::rendezvous::Rendezvous;
pub use command::task_group::{Role, TaskGroup};
pub use command::{CommandRun, child, follow};
pub use daemon::instance::Lifetime;
pub use daemon::placement::{Cgroup, Starter, has_systemd};
pub use daemon::supervisor::{RESTART_STATUS, ring_or_start, start, supervise};
pub use daemon::{Exit, serve, systemd};
pub use ipc::control_socket::{ControlRequest, ring};
pub use ipc::hook_event::{Hook, HookEvent};
pub use ipc::runtime_dir::{RuntimeDir, usable_config};
pub use publish::delegate::Task;
pub use publish::uploader::deliver;
