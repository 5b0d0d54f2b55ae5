//! Compressed JSON: the stored form of records, run headers and checkpoints.

use std::io::{self, BufWriter};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zstd::zstd_safe::CParameter;

use crate::StorageError;

/// Serialises a value to JSON and compresses it.
pub fn pack(value: &impl Serialize) -> Result<Vec<u8>, StorageError> {
    compress(|out| Ok(serde_json::to_writer(out, value)?))
}

/// Reads what [`pack`] wrote.
pub(crate) fn unpack<T: DeserializeOwned>(packed: &[u8]) -> Result<T, StorageError> {
    Ok(serde_json::from_slice(&decompress(packed)?)?)
}

/// Reads what [`pack`] wrote, unless its `version` is higher than the known one.
pub fn unpack_versioned<T: DeserializeOwned>(packed: &[u8], known: u32) -> Result<T, StorageError> {
    from_versioned(&decompress(packed)?, known)
}

/// Reads a JSON object, unless its `version` is higher than the known one.
pub fn from_versioned<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T, StorageError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version: found } = serde_json::from_slice(json)?;
    if found > known { Err(StorageError::Newer { found, known }) } else { Ok(serde_json::from_slice(json)?) }
}

/// Compresses what `write` writes. It streams, because a checkpoint's JSON can be a megabyte.
/// It adds a checksum, because SQLite has none, and a flipped bit must not become a figure.
pub(crate) fn compress(
    write: impl FnOnce(&mut BufWriter<zstd::Encoder<Vec<u8>>>) -> Result<(), StorageError>,
) -> Result<Vec<u8>, StorageError> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    for setting in [CParameter::WindowLog(15), CParameter::HashLog(12), CParameter::ChecksumFlag(true)] {
        encoder.set_parameter(setting)?;
    }
    let mut out = BufWriter::new(encoder);
    write(&mut out)?;
    Ok(out.into_inner().map_err(io::Error::from)?.finish()?)
}

pub(crate) fn decompress(packed: &[u8]) -> Result<Vec<u8>, StorageError> {
    zstd::decode_all(packed).map_err(|error| StorageError::Damaged(error.to_string()))
}
