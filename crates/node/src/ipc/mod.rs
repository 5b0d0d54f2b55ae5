//! How hooks and commands reach the sampler: files and a socket in the runtime directory.

pub mod control_socket;
pub mod hook_event;
pub mod inbox;
pub mod runtime_dir;
