//! Everything that is kept on disk: a node's store of readings, archives of records, and the spool.

pub mod archive;
pub mod codec;
mod destination;
mod error;
mod location;
mod mount_check;
pub mod spool;
pub mod sqlite;
pub mod store;
mod undelivered_mark;

pub use destination::Destination;
pub use error::{DatabaseError, StorageError};
pub use location::StorageLocation;
pub use undelivered_mark::UndeliveredMark;
