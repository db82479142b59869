//! What has been read from memory that the JVM may free, and use for something else.
//!
//! A value answers for the samples up to the time at which it was last seen in the process. For a
//! later sample it is checked again. Samples come in batches, so that is done once for many.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::target::Target;

/// A value that was seen this shortly before a sample may have been in use at that sample.
const RECENT_NS: u64 = 250_000_000;

pub struct Cached<T> {
    value: T,
    last_seen: AtomicU64,
    /// An earlier sample may have run what was in its place before.
    pub sure_from: u64,
}

impl<T> Deref for Cached<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Cached<T> {
    /// Whether it can be used for the target's sample without a look at the process.
    pub fn is_fresh(&self, target: &Target) -> bool {
        target.time <= self.last_seen.load(Relaxed)
    }

    /// Whether it is what the target's sample has run, and not its successor.
    pub fn is_sure(&self, target: &Target) -> bool {
        target.time >= self.sure_from
    }

    /// The value for the target's sample: the `known` one if it `is_unchanged`, and else what `read`
    /// finds, with a time before which that is in doubt. The known one stays if nothing can be read,
    /// as after the process has exited, or if it has just been freed and has no successor.
    pub fn refresh(
        known: Option<&Arc<Self>>,
        target: &Target,
        is_unchanged: impl FnOnce(&T) -> Option<bool>,
        read: impl FnOnce() -> Option<(T, u64)>,
    ) -> Option<Arc<Self>> {
        if let Some(known) = known.filter(|it| it.is_fresh(target)) {
            return Some(Arc::clone(known));
        }
        let now = target.memory.inspector.now();
        if let Some(known) = known.filter(|it| is_unchanged(it) != Some(false)) {
            known.last_seen.store(now, Relaxed);
            return Some(Arc::clone(known));
        }
        let recent =
            known.filter(|it| target.time.saturating_sub(it.last_seen.load(Relaxed)) < RECENT_NS);
        let Some((value, sure_from)) = read() else { return recent.cloned() };
        let sure_from = if recent.is_some() { now.max(sure_from) } else { sure_from };
        Some(Arc::new(Self { value, last_seen: now.into(), sure_from }))
    }
}
