use std::hash::{BuildHasher, Hasher};

use foldhash::quality::{FixedState, FoldHasher};

use crate::address_space::Region;

static STATE: FixedState = FixedState::with_seed(0);

/// The addresses of one stack, leaf first, with a hash that also covers what is mapped at each.
pub struct Trail<'a> {
    addresses: &'a mut Vec<u64>,
    hasher: FoldHasher<'static>,
    /// The length of `addresses`, and the hasher, after the kernel's frames.
    start: (usize, FoldHasher<'static>),
    /// Or interpreted code, which has no region. If so, the hash does not settle the names.
    pub has_generated_code: bool,
}

impl<'a> Trail<'a> {
    /// Appends to `addresses`, starting with the kernel's frames.
    pub fn new(addresses: &'a mut Vec<u64>, kernel: impl Iterator<Item = u64>) -> Self {
        let mut hasher = STATE.build_hasher();
        addresses.extend(kernel.inspect(|&address| hasher.write_u64(address)));
        Self {
            start: (addresses.len(), hasher.clone()),
            addresses,
            hasher,
            has_generated_code: false,
        }
    }

    #[inline]
    pub fn push(&mut self, address: u64, region: Option<&Region>) {
        self.addresses.push(address);
        self.hasher.write_u64(address);
        self.hasher.write_u64(region.map_or(0, |region| region.mapping.id()));
        self.has_generated_code |= region.is_none_or(|region| region.code.is_generated());
    }

    /// Drops all but the kernel's frames.
    pub fn rewind(&mut self) {
        self.addresses.truncate(self.start.0);
        (self.hasher, self.has_generated_code) = (self.start.1.clone(), false);
    }

    pub fn user_addresses(&self) -> &[u64] {
        &self.addresses[self.start.0..]
    }

    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }
}
