//! Opens an archive wherever the configuration says that it is.

use config::{ArchiveConfig, ClusterConfig, Config, Place};
use storage::DatabaseError;
use storage::archive::{self, Archive};

use crate::postgres::Postgres;

/// The place of the archive that `collect` fills.
pub fn central_place(config: &Config) -> Place {
    let server = config.cluster.deliver_to.clone().filter(|place| matches!(place, Place::Postgres(_)));
    config.cluster.archive.clone().or(server).unwrap_or(Place::Path(archive::path(&config.state_dir)))
}

/// Opens an archive as it is; SQLite is read-only. `None` if nobody has made it yet.
pub fn open_archive(place: &Place, cluster: &ClusterConfig) -> Result<Option<Archive>, DatabaseError> {
    match place {
        Place::Path(path) => Archive::read_file(path),
        Place::Postgres(url) => {
            let server = Postgres::connect(url, cluster)?;
            Ok(server.is_set_up()?.then(|| Archive::new(server)))
        }
    }
}

/// Opens an archive for its owner, and makes or migrates its tables.
pub fn manage_archive(
    place: &Place,
    access: &ArchiveConfig,
    cluster: &ClusterConfig,
) -> Result<Archive, DatabaseError> {
    match place {
        Place::Path(path) => Archive::create_for_batches(path, access),
        Place::Postgres(url) => {
            let server = Postgres::connect(url, cluster)?;
            server.migrate()?;
            Ok(Archive::new(server))
        }
    }
}
