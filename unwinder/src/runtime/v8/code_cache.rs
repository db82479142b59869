//! Which function some code belonged to at the time of a sample.
//!
//! The heap is read after the sample. By then a young closure may have moved, and given its place
//! to another. Code lasts much longer, but is freed too. So neither is believed alone: a function is
//! sure if the code and the frame agree on it, or if the code was the same before the sample.

use std::collections::BTreeMap;

use ringtap_proto::Shared;

use super::code::{Code, Kind, has_bytecode};
use super::frame::JsFrame;
use super::functions::Functions;
use super::heap::{Heap, Object, Pointer};
use crate::runtime::SourceFunction;

const FEEDBACK_VECTOR_SHARED: usize = 24;
/// While its frames agree, code is read again only when it has grown older by this part of its age,
/// or by this many nanoseconds.
const AGE_DIVISOR: u64 = 2;
const MAX_UNREAD_NS: u64 = 2_000_000_000;
/// Past this many entries, all are forgotten.
const MAX_ENTRIES: usize = 20_000;

#[derive(Clone)]
pub struct Function {
    shared: Pointer,
    pub source: Shared<SourceFunction>,
}

/// What a frame was running.
pub struct Found {
    pub code: Code,
    /// `None` if the code is no function's, or if that is not sure.
    pub function: Option<Function>,
    /// Whether the frame's closure is known to be one of that function.
    pub has_closure: bool,
}

struct Entry {
    code: Code,
    function: Option<Function>,
    /// The latest closure that was found to be one of the function.
    closure: Option<Pointer>,
    /// The code has been there from the first of these times to the second, when it was last read.
    since: u64,
    until: u64,
}

impl Entry {
    fn found(&self, closure: Option<Pointer>) -> Found {
        let has_closure = closure.is_some() && closure == self.closure;
        Found { code: self.code.clone(), function: self.function.clone(), has_closure }
    }

    fn is_recent(&self, time: u64) -> bool {
        let age = self.until.saturating_sub(self.since);
        time.saturating_sub(self.until) <= MAX_UNREAD_NS.min(age / AGE_DIVISOR)
    }

    /// A function that is compiled again often gets an address that it had before, although other
    /// code may have been there meanwhile. So it must be the same compilation, of the same script.
    fn is_same(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| {
            (it.code.range.start, it.code.kind, it.function.as_ref().map(|it| it.source.id()))
        });
        ours == theirs
    }
}

/// That of one process.
pub struct CodeCache {
    pub heap: Heap,
    functions: Functions,
    /// By the start of their code. They do not overlap.
    entries: BTreeMap<u64, Entry>,
}

/// What shows the function of a frame, apart from its code.
#[derive(Clone, Copy)]
pub struct Evidence {
    /// When the sample was taken.
    pub time: u64,
    pub frame: Option<JsFrame>,
}

impl CodeCache {
    pub fn new(heap: Heap) -> Self {
        Self { heap, functions: Functions::default(), entries: BTreeMap::new() }
    }

    /// For a frame at `address` in generated code.
    pub fn compiled(&mut self, address: u64, evidence: Evidence) -> Option<Found> {
        self.find(address, evidence, |heap, likely_start| Code::at(heap, address, likely_start))
    }

    /// For a frame that has `bytecode`.
    pub fn interpreted(&mut self, bytecode: Pointer, evidence: Evidence) -> Option<Found> {
        self.find(bytecode.address(), evidence, |_, _| Some(Code::of_bytecode(bytecode)))
    }

    /// Whether `closure` is one of the function that was `found`. That may take one more read.
    pub fn confirms(&self, found: &Found, closure: Pointer) -> bool {
        let Some(function) = &found.function else { return false };
        found.has_closure || self.heap.shared_of(closure) == Some(function.shared)
    }

    /// Drops the code that has not been read `since` that time, and its functions. Code that is in use
    /// is read again within [`MAX_UNREAD_NS`].
    pub fn forget_unused(&mut self, since: u64) {
        self.entries.retain(|_, entry| entry.until >= since);
        let functions = self.entries.values().filter_map(|it| it.function.as_ref());
        self.functions.retain(&functions.map(|it| it.source.id()).collect());
    }

    /// `read_code` gives the code that is at `address` now.
    fn find(
        &mut self,
        address: u64,
        evidence: Evidence,
        read_code: impl FnOnce(&mut Heap, Option<u64>) -> Option<Code>,
    ) -> Option<Found> {
        let (time, closure) = (evidence.time, evidence.frame.map(|it| it.closure));
        let earlier = self.entries.range_mut(..=address).next_back().map(|it| it.1);
        let mut earlier = earlier.filter(|it| it.code.range.contains(&address));
        if let Some(entry) = earlier.as_deref_mut().filter(|it| it.is_recent(time)) {
            if entry.since <= time && (time <= entry.until || entry.closure == closure) {
                return Some(entry.found(closure));
            }
            if let Some((function, closure)) = entry.function.as_ref().zip(closure)
                && self.heap.shared_of(closure) == Some(function.shared)
            {
                (entry.closure, entry.since) = (Some(closure), entry.since.min(time));
                return Some(entry.found(entry.closure));
            }
        }

        let (earlier, heap) = (earlier.as_deref(), &mut self.heap);
        let code = read_code(heap, earlier.map(|it| it.code.range.start));
        let latest =
            code.map(|code| read_entry(heap, &mut self.functions, code, evidence, earlier));
        // The code has gone since the sample, perhaps with its process.
        let is_unsure = latest.as_ref().is_none_or(|it| it.function.is_none() || it.since > time);
        if let Some(found) =
            earlier.map(|it| it.found(closure)).filter(|it| it.has_closure && is_unsure)
        {
            return Some(found);
        }
        let latest = latest?;
        let mut found = latest.found(closure);
        found.function.take_if(|_| is_unsure);
        // Another frame may yet show the function of bytecode.
        if latest.function.is_some() || matches!(latest.code.kind, Kind::RegExp | Kind::Other) {
            self.insert(latest);
        }
        Some(found)
    }

    fn insert(&mut self, entry: Entry) {
        if self.entries.len() >= MAX_ENTRIES {
            self.entries.clear();
        }
        let range = &entry.code.range;
        while let Some((&start, last)) = self.entries.range(..range.end).next_back()
            && last.code.range.end > range.start
        {
            self.entries.remove(&start);
        }
        self.entries.insert(range.start, entry);
    }
}

/// Finds the function of `code`, which has just been read.
fn read_entry(
    heap: &mut Heap,
    functions: &mut Functions,
    code: Code,
    Evidence { time, frame }: Evidence,
    earlier: Option<&Entry>,
) -> Entry {
    let types = heap.layout.types;
    let closure = frame.map(|it| it.closure);
    // A function that has died may still point to where its bytecode was.
    let lately = earlier.filter(|it| time.saturating_sub(it.until) <= MAX_UNREAD_NS);
    let known = lately.and_then(|it| Some(it.function.as_ref()?.shared));
    let by_closure = closure.and_then(|it| heap.shared_of(it));
    let mut function_of = |heap: &mut Heap, shared: Option<Object>| {
        let shared = shared?;
        Some(Function { shared: shared.pointer, source: functions.get(heap, &shared)? })
    };
    let (function, is_confirmed) = match code.kind {
        Kind::Optimized { shared, .. } => {
            // One compilation is always of the same function, so its name need not be read again.
            let same =
                earlier.filter(|it| it.code.range == code.range && it.code.kind == code.kind);
            let function = same.and_then(|it| it.function.clone()).or_else(|| {
                let shared = heap.object_of_type(shared, types.shared);
                function_of(heap, shared)
            });
            (function, by_closure == Some(shared))
        }
        // Bytecode does not point to its function, so each that is at hand is tried.
        Kind::Unoptimized { bytecode } => {
            let owner = |heap: &mut Heap, shared: Option<Pointer>| {
                let shared = heap.object_of_type(shared?, types.shared)?;
                has_bytecode(heap, &shared, bytecode).then_some(shared)
            };
            let by_frame = owner(heap, by_closure).or_else(|| {
                frame?.feedback_vectors.into_iter().find_map(|vector| {
                    let vector = heap.object_of_type(vector?, types.feedback_vector)?;
                    owner(heap, vector.field(FEEDBACK_VECTOR_SHARED))
                })
            });
            let is_confirmed = by_frame.is_some();
            let shared = by_frame.or_else(|| owner(heap, known));
            (function_of(heap, shared), is_confirmed)
        }
        Kind::RegExp | Kind::Other => (None, true),
    };
    let now = heap.memory.inspector.now();
    let mut entry = Entry {
        code,
        closure: closure
            .filter(|_| function.as_ref().is_some_and(|it| by_closure == Some(it.shared))),
        function,
        since: if is_confirmed { time } else { now },
        until: now,
    };
    if let Some(earlier) = earlier.filter(|it| it.is_same(&entry)) {
        entry.since = entry.since.min(earlier.since);
        entry.closure = entry.closure.or(earlier.closure);
    }
    entry
}
