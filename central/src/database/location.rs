//! Where a store is: in a file, or on a PostgreSQL server.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use weir_mqtt::Secret;

use super::postgres;

/// A store's path or URL. Neither `Display` nor `Debug` prints the password.
#[derive(Clone, Debug)]
pub enum Location {
    File(PathBuf),
    Postgres {
        url: Secret,
        /// The password for a URL that has none. Without either, `PGPASSWORD` is used.
        password: Option<Secret>,
        /// The folder where the relative paths of certificates start.
        folder: PathBuf,
    },
}

impl Location {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// Checks a URL and the certificates that it names, without connecting.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let Self::Postgres { url, password, folder } = self else { return Ok(()) };
        postgres::Server::new(url, password.as_ref(), folder).map(drop)
    }
}

/// This conversion cannot fail, because a command line parser would print the URL that it refuses.
impl From<OsString> for Location {
    fn from(text: OsString) -> Self {
        match text.to_str().filter(|text| Self::is_url(text)) {
            Some(url) => Self::Postgres { url: Secret::new(url), password: None, folder: PathBuf::new() },
            None => Self::File(text.into()),
        }
    }
}

impl<T: AsRef<Path> + ?Sized> From<&T> for Location {
    fn from(path: &T) -> Self {
        Self::File(path.as_ref().into())
    }
}

impl From<&Location> for Location {
    fn from(location: &Location) -> Self {
        location.clone()
    }
}

impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(out),
            Self::Postgres { url, .. } => out.write_str(&postgres::url_without_password(url)),
        }
    }
}
