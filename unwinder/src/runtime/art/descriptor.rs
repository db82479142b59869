//! The lists in which ART tells debuggers of its dex files and of the code that it compiles.
//!
//! The runtime changes them while we read. It makes a list's sequence number odd for that time, and
//! an entry's before it lets go of the entry's file.

use bytes::Buf;

use crate::system::Inspector;

const DESCRIPTOR_SIZE: usize = 56;
/// The older layout has no sequence number in its entries.
const LAYOUTS: [(&[u8], usize); 2] = [(b"Android1", 40), (b"Android2", 48)];
const MAX_ENTRIES: usize = 100_000;
const ATTEMPTS: usize = 3;

/// A file in the process's memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Entry {
    place: u64,
    pub address: u64,
    pub size: u64,
    /// When it was added.
    pub time: u64,
    sequence: u32,
}

#[cfg(test)]
impl Entry {
    pub fn at(time: u64) -> Self {
        Self { place: 0, address: 0, size: 0, time, sequence: 0 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    head: u64,
    entry_size: usize,
    sequence: u32,
    time: u64,
}

#[derive(Clone)]
pub struct Descriptor {
    pid: u32,
    address: u64,
    /// As it was when its entries were last given.
    seen: Option<State>,
}

impl Descriptor {
    pub fn new(pid: u32, address: u64) -> Self {
        Self { pid, address, seen: None }
    }

    /// `None` in the middle of a change.
    fn state(&self, inspector: &dyn Inspector) -> Option<State> {
        let bytes = inspector.read(self.pid, self.address, DESCRIPTOR_SIZE)?;
        let &(_, entry_size) = LAYOUTS.iter().find(|layout| bytes[24..32] == *layout.0)?;
        let (head, mut rest) = ((&bytes[16..]).get_u64_le(), &bytes[44..]);
        let state =
            State { head, entry_size, sequence: rest.get_u32_le(), time: rest.get_u64_le() };
        state.sequence.is_multiple_of(2).then_some(state)
    }

    /// Also gives the place of the next.
    fn entry(&self, inspector: &dyn Inspector, state: &State, place: u64) -> Option<(Entry, u64)> {
        let mut fields = &inspector.read(self.pid, place, state.entry_size)?[..];
        let [next, _previous, address, size, time] = std::array::from_fn(|_| fields.get_u64_le());
        let sequence = fields.try_get_u32_le().unwrap_or(0);
        sequence.is_multiple_of(2).then_some((Entry { place, address, size, time, sequence }, next))
    }

    /// Whether the entries are still those that were last given.
    pub fn is_unchanged(&self, inspector: &dyn Inspector) -> bool {
        self.seen.is_some() && self.state(inspector) == self.seen
    }

    /// How often an entry was added or removed, between the entries that `earlier` gave and ours.
    pub fn actions_since(&self, earlier: &Self) -> usize {
        let sequence = |it: &Self| it.seen.map_or(0, |state| state.sequence);
        sequence(self).wrapping_sub(sequence(earlier)) as usize / 2
    }

    /// All entries, oldest first, unless they are as they were at the last call or cannot be had.
    pub fn changed_entries(&mut self, inspector: &dyn Inspector) -> Option<Vec<Entry>> {
        let attempt = |_| {
            let state = self.state(inspector)?;
            if self.seen == Some(state) {
                return Some(None);
            }
            let (mut entries, mut place) = (Vec::new(), state.head);
            while place != 0 && entries.len() < MAX_ENTRIES {
                let (entry, next) = self.entry(inspector, &state, place)?;
                entries.push(entry);
                place = next;
            }
            entries.sort_by_key(|entry| entry.time);
            (self.state(inspector)? == state).then_some(Some((state, entries)))
        };
        let (state, entries) = (0..ATTEMPTS).find_map(attempt)??;
        self.seen = Some(state);
        Some(entries)
    }

    /// A copy of the entry's file, if the runtime held on to it for all of the copying.
    pub fn file(&self, inspector: &dyn Inspector, entry: &Entry) -> Option<Vec<u8>> {
        let file = inspector.read(self.pid, entry.address, usize::try_from(entry.size).ok()?)?;
        (self.entry(inspector, self.seen.as_ref()?, entry.place)?.0 == *entry).then_some(file)
    }
}
