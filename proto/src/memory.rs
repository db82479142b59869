//! Estimates of the memory that writers' tables take.

/// The most bytes that a hash table takes for each entry of type `T`. That is while it grows: the
/// old table is seven eighths full, and the new one is twice as large.
pub const fn hashed<T>() -> usize {
    (size_of::<T>() + 1) * 24 / 7
}

/// About what a function or a frame takes in a writer's tables, with a name of usual length.
pub const NAMED_ENTRY: usize = 512;
