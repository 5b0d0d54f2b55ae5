//! Everything that is kept on disk: a node's store of readings, archives of records, and the spool.

pub mod archive;
mod destination;
mod location;
pub mod spool;
pub mod sqlite;
pub mod store;

pub use destination::Destination;
pub use location::StorageLocation;
