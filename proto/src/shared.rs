//! A reference-counted value with a unique id.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An immutable, reference-counted value with a unique id, which many events can point to.
///
/// Ids are never reused, so a writer can remember what it has written without keeping it alive.
#[derive(Debug)]
pub struct Shared<T>(Arc<(u64, T)>);

impl<T> Shared<T> {
    /// Wraps `value`, and gives it a new id.
    pub fn new(value: T) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new((NEXT_ID.fetch_add(1, Ordering::Relaxed), value)))
    }

    /// The id, which is the same for all clones, different for every other `Shared`, and never 0.
    pub fn id(&self) -> u64 {
        self.0.0
    }

    /// Whether there is no other clone.
    pub fn is_unique(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.1
    }
}
