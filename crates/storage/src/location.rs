//! Where a recorder keeps its data.

use std::path::PathBuf;

use config::{ArchiveConfig, Config};

use crate::Destination;

pub struct StorageLocation {
    pub state_dir: PathBuf,
    /// Who may read the archive.
    pub access: ArchiveConfig,
    /// Where its records go from there.
    pub destination: Option<Destination>,
}

impl StorageLocation {
    /// The location that the configuration names, which is root's. Each user has another.
    pub fn of_site(config: &Config) -> Self {
        Self {
            state_dir: config.state_dir.clone(),
            access: config.archive.clone(),
            destination: Destination::of(config),
        }
    }
}
