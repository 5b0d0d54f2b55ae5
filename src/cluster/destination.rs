//! Where a node sends its records.

use crate::archive::Archive;
use crate::archive::spool::Spool;
use crate::config::{ClusterConfig, Config, Place};
use crate::summary::Record;

#[derive(Clone)]
pub enum Destination {
    Spool(Spool),
    Postgres(Place, Box<ClusterConfig>),
}

impl Destination {
    pub fn of(config: &Config) -> Option<Self> {
        let cluster = &config.cluster;
        Some(match cluster.deliver_to.as_ref()? {
            Place::Path(root) => {
                Self::Spool(Spool::new(root, cluster.deliver_as.as_deref(), config.archive.mode))
            }
            url => Self::Postgres(url.clone(), Box::new(cluster.clone())),
        })
    }

    pub fn spool(&self) -> Option<&Spool> {
        if let Self::Spool(spool) = self { Some(spool) } else { None }
    }

    /// Hands over finished records, and all that `writer` has running if that is given.
    /// Doing it again does no harm. It may block for good.
    pub fn send(&self, finished: &[Record], running: Option<(&[String], &[Record])>) -> Result<(), String> {
        match self {
            Self::Spool(spool) => {
                let sent = finished.iter().try_for_each(|record| spool.deliver(record));
                let sent = sent.and_then(|()| {
                    running.map_or(Ok(()), |(writer, records)| spool.show_running(writer, records))
                });
                sent.map_err(|error| format!("cannot deliver to {}: {error}", spool.root().display()))
            }
            // A connection for each parcel, because a server cannot hold one for every node.
            Self::Postgres(place, cluster) => {
                let records: Vec<&Record> =
                    finished.iter().chain(running.into_iter().flat_map(|(_, records)| records)).collect();
                if records.is_empty() {
                    return Ok(());
                }
                let archive =
                    Archive::open(place, cluster).map_err(|error| format!("cannot deliver to {error}"))?;
                let archive = archive.ok_or_else(|| {
                    format!("cannot deliver to {place}: `gpuacct collect` has not made its tables")
                })?;
                archive.put(records).map_err(|error| format!("cannot deliver to {error}"))
            }
        }
    }
}
