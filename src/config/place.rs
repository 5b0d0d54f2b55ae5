//! Where an archive or a spool is.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::database::Fault;

/// A path, or the URL of a PostgreSQL database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    Path(PathBuf),
    Postgres(String),
}

impl TryFrom<String> for Place {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => postgres_settings(&text).map(|_| Self::Postgres(text)),
            Some((scheme, _)) => Err(format!("expected a path or a postgres:// URL, not {scheme}://")),
            None => Ok(Self::Path(text.into())),
        }
    }
}

impl From<Place> for String {
    fn from(place: Place) -> Self {
        place.to_string()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Postgres(url) => url.fmt(f),
        }
    }
}

/// Checks a URL from the configuration.
pub fn postgres_settings(url: &str) -> Result<postgres::Config, String> {
    // Our TLS always verifies the server, which is what libpq's stricter modes ask for.
    let url =
        url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
    let settings: postgres::Config = url.parse().map_err(|error| Fault::from(error).to_string())?;
    if settings.get_password().is_some() {
        return Err("it holds a password, which users could read; use `cluster.password_file`".into());
    }
    Ok(settings)
}
