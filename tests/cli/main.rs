//! Tests of the executable. They need a C compiler, and neither root nor a GPU.

mod announce;
mod attach;
mod cluster;
mod faults;
mod fleet;
mod formats;
mod gpu;
mod guard;
mod host;
mod inside;
mod job;
mod logs;
mod manual;
mod node;
mod report;
#[path = "../support/mod.rs"]
mod support;

use cluster::site;
