//! Recording runs: the node's sampler between hooks, and `gpuacct run` around a command.

mod command;
mod daemon;
pub mod hook;
mod ipc;
mod persistence;
mod publish;
mod runs;
mod sampling;
mod settings;

pub use command::rendezvous::Rendezvous;
pub use command::task_group::{Role, TaskGroup};
pub use command::{CommandRun, child, follow};
pub use daemon::placement::{Cgroup, has_systemd};
pub use daemon::role::Role as SamplerRole;
pub use ipc::control_socket::{ControlRequest, request};
pub use ipc::hook_event::Hook;
pub use ipc::runtime_dir::RuntimeDir;
pub use publish::delegate::Task;
pub use publish::uploader::deliver;
pub use runs::plan::Plan;
