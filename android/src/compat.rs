//! What the first release called things. Nothing else in this crate builds on it.

use crate::Link;

impl Link {
    /// A file that the shell may read.
    #[deprecated = "use `fetch`, which says why a file cannot be read"]
    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        self.fetch(path).ok()
    }
}
