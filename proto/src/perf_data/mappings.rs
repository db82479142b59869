//! Tracks which mappings a file's MMAP records have established for one address space.

use std::collections::BTreeMap;

use crate::{Mapping, Shared};

/// The mappings of one process or of the kernel, by start address, each with its record's time.
#[derive(Default)]
pub struct Mappings(BTreeMap<u64, (Shared<Mapping>, u64)>);

impl Mappings {
    pub fn find(&self, address: u64) -> Option<&Shared<Mapping>> {
        let (_, (mapping, _)) = self.0.range(..=address).next_back()?;
        mapping.contains(address).then_some(mapping)
    }

    /// Whether `mapping` is present, or an equal one that came from another input.
    pub fn has_equal(&self, mapping: &Shared<Mapping>) -> bool {
        self.0.get(&mapping.start).is_some_and(|(known, _)| {
            known.id() == mapping.id()
                || (known.end, known.file_offset) == (mapping.end, mapping.file_offset)
                    && known.image.path == mapping.image.path
                    && known.image.build_id == mapping.image.build_id
        })
    }

    /// Adds `mapping`, replacing those that it overlaps, unless it was already present at `time`.
    /// Returns whether it was added.
    pub fn insert(&mut self, mapping: &Shared<Mapping>, time: u64) -> bool {
        if self
            .0
            .get(&mapping.start)
            .is_some_and(|(known, since)| known.id() == mapping.id() && *since <= time)
        {
            return false;
        }
        while let Some((&start, (last, _))) = self.0.range(..mapping.end).next_back()
            && last.end > mapping.start
        {
            self.0.remove(&start);
        }
        self.0.insert(mapping.start, (mapping.clone(), time));
        true
    }
}
