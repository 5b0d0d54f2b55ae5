//! Where a recorder keeps its data.

use std::path::PathBuf;

use crate::cluster::Destination;
use crate::config::{ArchiveConfig, Config};

pub struct Home {
    pub state_dir: PathBuf,
    pub access: ArchiveConfig,
    /// Where its records go from there.
    pub destination: Option<Destination>,
}

impl Home {
    pub fn of_site(config: &Config) -> Self {
        Self {
            state_dir: config.state_dir.clone(),
            access: config.archive.clone(),
            destination: Destination::of(config),
        }
    }
}
