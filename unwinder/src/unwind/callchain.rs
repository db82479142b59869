//! The addresses of one stack, as they are appended to those of a batch.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::{FixedState, FoldHasher};

use super::stack_frame::Location;

static STATE: FixedState = FixedState::with_seed(0);

/// Addresses, leaf first, with a hash that also covers what is mapped at each.
pub struct Callchain<'a> {
    addresses: &'a mut Vec<u64>,
    /// Where the kernel's frames start in `addresses`, and where the user frames do.
    kernel_start: usize,
    user_start: usize,
    /// It is given the id of the mapping wherever that changes.
    hasher: FoldHasher<'static>,
    last_mapping: u64,
    /// Whether any frame [is generated](Location::is_generated).
    pub has_generated_code: bool,
}

impl<'a> Callchain<'a> {
    /// Appends to `addresses`, starting with the kernel's frames.
    pub fn new(addresses: &'a mut Vec<u64>, kernel: impl Iterator<Item = u64>) -> Self {
        let kernel_start = addresses.len();
        addresses.extend(kernel);
        Self {
            kernel_start,
            user_start: addresses.len(),
            addresses,
            hasher: STATE.build_hasher(),
            last_mapping: u64::MAX,
            has_generated_code: false,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, Location { address, mapping, is_generated }: Location) {
        self.addresses.push(address);
        if mapping != self.last_mapping {
            self.last_mapping = mapping;
            self.hasher.write_u128(u128::from(mapping) << 64 | u128::from(address));
            self.has_generated_code |= is_generated;
        }
    }

    pub fn clear_user_frames(&mut self) {
        self.addresses.truncate(self.user_start);
        self.hasher = STATE.build_hasher();
        self.last_mapping = u64::MAX;
        self.has_generated_code = false;
    }

    /// Keeps only the innermost `count` of them.
    pub fn truncate_user_frames(&mut self, count: usize) {
        self.addresses.truncate(self.user_start + count);
    }

    pub fn kernel_frames(&self) -> usize {
        self.user_start - self.kernel_start
    }

    pub fn user_addresses(&self) -> &[u64] {
        &self.addresses[self.user_start..]
    }

    pub fn hash(&self) -> u64 {
        let mut hasher = self.hasher.clone();
        self.addresses[self.kernel_start..].hash(&mut hasher);
        hasher.finish()
    }
}
