//! Where an archive or a spool is.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// A path, or the URL of a PostgreSQL database.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    Path(PathBuf),
    Postgres(String),
}

#[derive(Debug, thiserror::Error)]
pub enum PlaceError {
    #[error("it holds a password, which users could read; use `cluster.password_file`")]
    HasPassword,
    #[error("expected a path or a postgres:// URL, not {0}://")]
    UnknownScheme(String),
}

impl TryFrom<String> for Place {
    type Error = PlaceError;

    fn try_from(text: String) -> Result<Self, PlaceError> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", rest)) if has_password(rest) => Err(PlaceError::HasPassword),
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text)),
            Some((scheme, _)) => Err(PlaceError::UnknownScheme(scheme.to_owned())),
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

/// Whether a URL, given without its scheme, has `user:password@` or a `password` parameter.
fn has_password(url: &str) -> bool {
    url.split_once('@').is_some_and(|(user, _)| user.contains(':') && !user.contains('?'))
        || url.split(['?', '&']).skip(1).any(|parameter| parameter.starts_with("password="))
}
