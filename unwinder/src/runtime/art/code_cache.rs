//! Which compiled method was at an address of ART's code cache, at a given time.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashSet;
use ringtap_proto::{Function, Shared};

use super::changes::Change;
use super::descriptor::Entry;
use crate::module::{Content, Module};
use crate::symbols::functions;

const MAX_METHODS: usize = 500_000;

pub struct Method {
    pub function: Shared<Function>,
    /// An ELF file with its symbol and its unwind table, at the addresses that it runs at.
    pub module: Arc<Module>,
    /// The newest that lists it.
    entry: Entry,
    /// Within these times, no other method can have run at its addresses.
    lifetime: Range<u64>,
}

impl Method {
    fn addresses(&self) -> Range<u64> {
        self.function.start..self.function.start.saturating_add(self.function.size)
    }
}

/// By start. They do not overlap.
#[derive(Default)]
struct Methods(BTreeMap<u64, Method>);

impl Methods {
    fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = &Method> {
        self.0.range(..end).rev().map(|it| it.1).take_while(move |it| it.addresses().end > start)
    }

    fn starts_of_overlapping(&self, addresses: Range<u64>) -> Vec<u64> {
        self.overlapping(addresses).map(|it| it.function.start).collect()
    }
}

#[derive(Default)]
pub struct CodeCache {
    live: Methods,
    /// Those that each change freed, with its time. Oldest first.
    freed: VecDeque<(u64, Methods)>,
}

impl CodeCache {
    /// None if it is in doubt.
    pub fn method(&self, address: u64, time: u64) -> Option<&Method> {
        let generations = [&self.live].into_iter().chain(self.freed.iter().map(|it| &it.1));
        let mut candidates =
            generations.flat_map(|it| it.overlapping(address..address.wrapping_add(1)));
        candidates.find(|it| it.lifetime.contains(&time))
    }

    pub fn forget_freed_before(&mut self, time: u64) {
        while self.freed.pop_front_if(|it| it.0 < time).is_some() {}
    }

    /// `path` is for the files.
    pub fn apply(&mut self, mut change: Change, path: &str) {
        let files = std::mem::take(&mut change.added).into_iter().map(|(entry, file)| {
            let module =
                Arc::new(Module::new(path.to_owned(), Content::of_file(Some(file.into()))));
            (entry, functions::all(&module).collect(), module)
        });
        self.apply_files(files.collect(), &change);
    }

    /// A method is certainly there from the time of the first file that lists it, up to the last
    /// reading that found it. Its lifetime is longer than that if no other method can have been there.
    fn apply_files(&mut self, files: Vec<(Entry, Vec<Function>, Arc<Module>)>, change: &Change) {
        let (mut freed, mut added, mut packed_at_once) = (Methods::default(), Vec::new(), 0);
        for (entry, functions, module) in files {
            let is_packed = functions.len() > 1;
            for function in functions {
                let (function, module) = (Shared::new(function), Arc::clone(&module));
                let method = Method { function, module, entry, lifetime: entry.time..u64::MAX };
                if let Some(start) = self.add(method, &mut freed) {
                    added.push(start);
                    packed_at_once += usize::from(is_packed);
                }
            }
        }
        self.free_unlisted(&change.removed, &mut freed);

        // Each method comes in a file of its own. Missed ones that have not turned up in a packed
        // file may have run anywhere, and been freed again.
        let are_all_known = change.missed <= packed_at_once;
        for method in freed.0.values_mut() {
            method.lifetime.end = if are_all_known { change.time } else { change.previous.start };
        }
        for start in added.into_iter().filter(|_| are_all_known) {
            let Some(method) = self.live.0.get_mut(&start) else { continue };
            let listed = method.lifetime.start;
            let earliest =
                if change.missed == 0 { listed } else { change.previous.end.min(listed) };
            let predecessors = freed.starts_of_overlapping(method.addresses());
            if predecessors.is_empty() {
                method.lifetime.start = earliest;
            }
            for start in predecessors {
                freed
                    .0
                    .entry(start)
                    .and_modify(|it| it.lifetime.end = it.lifetime.end.min(earliest));
            }
        }
        if !freed.0.is_empty() {
            self.freed.push_back((change.time, freed));
        }
    }

    /// Gives its start if it is new, and has not just been packed into another file.
    fn add(&mut self, method: Method, freed: &mut Methods) -> Option<u64> {
        let start = method.function.start;
        if let Some(known) = self.live.0.get_mut(&start)
            && (known.addresses(), &known.function.name)
                == (method.addresses(), &method.function.name)
        {
            (known.module, known.entry) = (method.module, method.entry);
            return None;
        }
        let displaced = self.live.starts_of_overlapping(method.addresses());
        freed.0.extend(displaced.iter().filter_map(|start| self.live.0.remove_entry(start)));
        (self.live.0.len() < MAX_METHODS).then(|| {
            self.live.0.insert(start, method);
            start
        })
    }

    fn free_unlisted(&mut self, removed: &HashSet<Entry>, freed: &mut Methods) {
        if !removed.is_empty() {
            freed.0.extend(self.live.0.extract_if(.., |_, it| removed.contains(&it.entry)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file is a time and its methods: a letter for each address, or `-`.
    type File<'a> = (u64, &'a str);

    fn apply(
        cache: &mut CodeCache,
        times: Range<u64>,
        added: &[File],
        removed: &[u64],
        missed: usize,
    ) {
        let files = added.iter().map(|&(time, names)| {
            let functions = names.chars().zip(0..).filter(|it| it.0 != '-');
            let functions =
                functions.map(|(name, start)| Function { name: name.into(), start, size: 1 });
            (
                Entry::at(time),
                functions.collect(),
                Arc::new(Module::new(String::new(), Content::Foreign)),
            )
        });
        let (previous, removed) =
            (times.start..times.start, removed.iter().copied().map(Entry::at).collect());
        let change = Change { previous, time: times.end, added: Vec::new(), removed, missed };
        cache.apply_files(files.collect(), &change);
    }

    /// What is at three addresses, at the times 5, 12 and 18. Methods a and b are read at 10, and
    /// the change at 20.
    fn story(added: &[File], missed: usize) -> [String; 3] {
        let mut cache = CodeCache::default();
        apply(&mut cache, 0..10, &[(1, "ab")], &[], 0);
        apply(&mut cache, 10..20, added, &[1], missed);
        let name = |address, time| cache.method(address, time).map_or("-", |it| &it.function.name);
        [5, 12, 18].map(|time| (0..3).map(|address| name(address, time)).collect())
    }

    #[test]
    fn a_successor_in_its_own_file_takes_over_at_that_files_time() {
        assert_eq!(story(&[(14, "a"), (15, "-x")], 0), ["ab-", "ab-", "ax-"]);
    }

    #[test]
    fn a_packed_method_is_older_than_its_file_but_shares_no_time_with_its_predecessor() {
        assert_eq!(story(&[(15, "abc")], 1), ["ab-", "abc", "abc"]);
        assert_eq!(story(&[(15, "axc")], 2), ["ab-", "a-c", "axc"]);
    }

    #[test]
    fn a_method_that_came_and_went_unseen_leaves_only_the_survivors_certain() {
        assert_eq!(story(&[(15, "a-c")], 1), ["ab-", "abc", "abc"]);
        assert_eq!(story(&[(15, "a-c")], 2), ["ab-", "a--", "a-c"]);
    }
}
