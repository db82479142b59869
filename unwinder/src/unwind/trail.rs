use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::quality::{FixedState, FoldHasher};

use crate::address_space::Region;

static STATE: FixedState = FixedState::with_seed(0);

/// The addresses of one stack, leaf first, with a hash that also covers what is mapped at each.
pub struct Trail<'a> {
    addresses: &'a mut Vec<u64>,
    /// The length of `addresses` before the kernel's frames, and after them.
    start: (usize, usize),
    /// Has been given the id of the mapping, wherever that changes.
    hasher: FoldHasher<'static>,
    mapping: u64,
    /// Or interpreted code, which has no region. If so, the hash does not settle the names.
    pub has_generated_code: bool,
}

impl<'a> Trail<'a> {
    /// Appends to `addresses`, starting with the kernel's frames.
    pub fn new(addresses: &'a mut Vec<u64>, kernel: impl Iterator<Item = u64>) -> Self {
        let first = addresses.len();
        addresses.extend(kernel);
        Self {
            start: (first, addresses.len()),
            addresses,
            hasher: STATE.build_hasher(),
            mapping: u64::MAX,
            has_generated_code: false,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, address: u64, region: Option<&Region>) {
        self.addresses.push(address);
        let mapping = region.map_or(0, |region| region.mapping.id());
        if mapping != self.mapping {
            self.mapping = mapping;
            self.hasher.write_u128(u128::from(mapping) << 64 | u128::from(address));
            self.has_generated_code |= region.is_none_or(|region| region.code.is_generated());
        }
    }

    /// Drops all but the kernel's frames.
    pub fn rewind(&mut self) {
        self.addresses.truncate(self.start.1);
        (self.hasher, self.mapping, self.has_generated_code) =
            (STATE.build_hasher(), u64::MAX, false);
    }

    pub fn kernel_frames(&self) -> usize {
        self.start.1 - self.start.0
    }

    pub fn user_addresses(&self) -> &[u64] {
        &self.addresses[self.start.1..]
    }

    pub fn hash(&self) -> u64 {
        let mut hasher = self.hasher.clone();
        self.addresses[self.start.0..].hash(&mut hasher);
        hasher.finish()
    }
}
