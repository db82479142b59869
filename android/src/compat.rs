//! Deprecated names from the first release. Nothing else in this crate uses them.

use crate::{AppFilter, Link};

/// The earlier name of [`AppFilter`].
#[deprecated = "renamed to `AppFilter`"]
pub type Gate = AppFilter;

impl Link {
    /// Reads a file on the phone as the shell user, or returns `None` if that fails.
    #[deprecated = "use `fetch`, which says why a file cannot be read"]
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.fetch(path).ok()
    }
}
