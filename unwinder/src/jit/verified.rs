//! Sparing the copy of a stack that does not need a jitdump's unwind tables.

use std::sync::{Arc, Mutex};

use foldhash::HashSet;

const MAX_STACKS: usize = 50_000;

/// The stacks through a process's generated code, by hash, that frame pointers and the jitdump's
/// tables have unwound alike. Only the post-processor has the tables, so any other stack is copied for it.
#[derive(Clone, Default)]
pub struct VerifiedStacks(Arc<Mutex<HashSet<u64>>>);

impl VerifiedStacks {
    /// It never waits.
    pub fn contains(&self, hash: u64) -> bool {
        self.0.try_lock().is_ok_and(|it| it.contains(&hash))
    }

    pub fn insert(&self, hash: u64) {
        if let Ok(mut stacks) = self.0.lock() {
            if stacks.len() >= MAX_STACKS {
                stacks.clear();
            }
            stacks.insert(hash);
        }
    }

    pub fn clear(&self) {
        self.0.lock().iter_mut().for_each(|it| it.clear());
    }
}
