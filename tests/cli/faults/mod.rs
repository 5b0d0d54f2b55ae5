//! Whatever is broken, hooks exit 0 by their deadline, no record is lost or doubled, and a gap
//! shows in coverage. `rig` checks the first two in every test.

mod clock;
mod configuration;
mod databases;
mod disk;
mod driver;
mod hooks;
mod kills;
mod late;
mod placement;
mod reboot;
mod releases;
mod rig;
pub mod shim;
mod soak;
