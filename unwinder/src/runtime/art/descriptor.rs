//! The lists in which ART tells debuggers of its dex files and of the code that it compiles.
//!
//! The runtime changes them while we read. It makes a list's sequence number odd for that time, and
//! an entry's before it lets go of the entry's file.

use bytes::Buf;

use crate::isa::Isa;
use crate::system::Inspector;

/// Each magic, and the size of an entry's sequence number. The older layout has none.
const LAYOUTS: [(&[u8], usize); 2] = [(b"Android1", 0), (b"Android2", 4)];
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
    entry_sequence_size: usize,
    sequence: u32,
    time: u64,
}

#[derive(Clone)]
pub struct Descriptor {
    pid: u32,
    isa: Isa,
    address: u64,
    /// As it was when its entries were last given.
    seen: Option<State>,
    /// A time at which it was so. It is taken between two readings of the state, because the reader
    /// may be preempted for long before the first and after the second.
    pub seen_at: u64,
}

impl Descriptor {
    pub fn new(pid: u32, isa: Isa, address: u64) -> Self {
        Self { pid, isa, address, seen: None, seen_at: 0 }
    }

    /// `None` in the middle of a change.
    fn state(&self, inspector: &dyn Inspector) -> Option<State> {
        let word = usize::from(self.isa.word_size());
        let bytes = inspector.read(self.pid, self.address, 40 + 2 * word)?;
        // The version, the last action and its entry come first.
        let mut fields = &bytes[8 + word..];
        let head = fields.get_uint_le(word);
        let &(_, entry_sequence_size) = LAYOUTS.iter().find(|it| fields.starts_with(it.0))?;
        fields.advance(20); // the magic, the flags and two sizes
        let (sequence, time) = (fields.get_u32_le(), fields.get_u64_le());
        let state = State { head, entry_sequence_size, sequence, time };
        state.sequence.is_multiple_of(2).then_some(state)
    }

    /// Also gives the place of the next.
    fn entry(&self, inspector: &dyn Inspector, state: &State, place: u64) -> Option<(Entry, u64)> {
        let word = usize::from(self.isa.word_size());
        // 32-bit ARM aligns a 64-bit field to 8 bytes, and 32-bit x86 does not.
        let padding = if self.isa == Isa::Arm { 4 } else { 0 };
        let entry_size = 3 * word + padding + 16 + state.entry_sequence_size;
        let mut fields = &inspector.read(self.pid, place, entry_size)?[..];
        let [next, _previous, address] = std::array::from_fn(|_| fields.get_uint_le(word));
        fields.advance(padding);
        let [size, time] = std::array::from_fn(|_| fields.get_u64_le());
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
            let time = inspector.now();
            (self.state(inspector)? == state).then_some(Some((state, time, entries)))
        };
        let (state, time, entries) = (0..ATTEMPTS).find_map(attempt)??;
        (self.seen, self.seen_at) = (Some(state), time);
        Some(entries)
    }

    /// A copy of the entry's file, if the runtime held on to it for all of the copying.
    pub fn file(&self, inspector: &dyn Inspector, entry: &Entry) -> Option<Vec<u8>> {
        let file = inspector.read(self.pid, entry.address, usize::try_from(entry.size).ok()?)?;
        (self.entry(inspector, self.seen.as_ref()?, entry.place)?.0 == *entry).then_some(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzzing::Process;

    /// The offsets are those of `JITDescriptorPublic` and `JITCodeEntryPublic` in ART's
    /// `debugger_interface.cc`, as a C compiler lays them out.
    #[test]
    fn each_width_has_its_own_layout() {
        for (isa, [head, magic, sequence], [file, size, time, entry_sequence]) in [
            (Isa::Arm64, [16, 24, 44], [16, 24, 32, 40]),
            (Isa::Arm, [12, 16, 36], [8, 16, 24, 32]),
            (Isa::X86, [12, 16, 36], [8, 12, 20, 28]),
        ] {
            let mut memory = vec![0; 0x400];
            memory[magic..][..8].copy_from_slice(b"Android2");
            memory[0x300..][..6].copy_from_slice(b"oldnew");
            let mut put =
                |at: usize, value: u32| memory[at..][..4].copy_from_slice(&value.to_le_bytes());
            put(head, 0x100);
            put(sequence, 4);
            put(0x100, 0x200);
            for (entry, address, added) in [(0x100, 0x303, 9), (0x200, 0x300, 7)] {
                for (field, value) in
                    [(file, address), (size, 3), (time, added), (entry_sequence, 2)]
                {
                    put(entry + field, value);
                }
            }
            let (mut process, mut descriptor) = (Process(memory), Descriptor::new(1, isa, 0));
            let entries = descriptor.changed_entries(&process).unwrap();
            let found = entries.iter().map(|it| (it.time, descriptor.file(&process, it).unwrap()));
            assert!(found.eq([(7, b"old".to_vec()), (9, b"new".to_vec())]), "{isa:?}");
            process.0[0x200 + entry_sequence] = 3;
            assert!(descriptor.file(&process, &entries[0]).is_none(), "{isa:?}");
        }
    }
}
