//! Where a node sends its records.

use config::{ClusterConfig, Config, Place};

use crate::spool::Spool;

#[derive(Clone)]
pub enum Destination {
    Spool(Spool),
    Postgres(Place, Box<ClusterConfig>),
}

impl Destination {
    /// The site's `cluster.deliver_to`, if it is set.
    pub fn of(config: &Config) -> Option<Self> {
        let cluster = &config.cluster;
        Some(match cluster.deliver_to.as_ref()? {
            Place::Path(root) => {
                let spool = Spool::new(root, cluster.deliver_as.as_deref(), config.archive.mode);
                Self::Spool(spool.with_mount_check(&config.state_dir, &cluster.collector_name()))
            }
            url => Self::Postgres(url.clone(), Box::new(cluster.clone())),
        })
    }

    pub fn spool(&self) -> Option<&Spool> {
        if let Self::Spool(spool) = self { Some(spool) } else { None }
    }
}
