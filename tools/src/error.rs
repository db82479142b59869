//! The library's error type.

use std::{fmt, io};

/// The result of anything in this library that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something has failed. Its text is one line that names the object, the cause and a remedy.
///
/// ```
/// let error = ringtap::Profile::open("no-such.data").unwrap_err();
/// assert!(error.to_string().starts_with("cannot read no-such.data: "));
/// assert_eq!(error.io_kind(), Some(std::io::ErrorKind::NotFound));
/// ```
pub struct Error(anyhow::Error);

impl Error {
    pub(crate) fn new(cause: impl Into<anyhow::Error>) -> Self {
        Self(cause.into())
    }

    /// The kind of the I/O error behind it, if there is one.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.chain().find_map(|it| it.downcast_ref()).map(io::Error::kind)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#}", self.0)
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// It has no `source`, since its text includes all of its causes.
impl std::error::Error for Error {}
