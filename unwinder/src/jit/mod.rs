//! What a process says about the code that it generates, and about its own time.

mod dump;
mod functions;
mod lines;
mod tail;
#[cfg(test)]
mod tests;
mod verified;

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use ringtap_proto::{Event, Frame, Function, Image, Loss, Shared, Thread};

use self::dump::{Change, Dump};
pub use self::functions::Functions;
use self::functions::{JitFunction, Source};
use self::tail::Tail;
pub use self::verified::VerifiedStacks;
use crate::cfi::UnwindRow;
use crate::symbols::demangle;
use crate::system::GrowingFile;

/// How much of each file is read in one round, and in the last or when no recording waits.
const ROUND_SIZE: usize = 32 << 20;
const LAST_ROUND_SIZE: usize = 2 << 30;

const MAX_UNNAMED: usize = 200_000;
/// A process inherits functions from this many ancestors that have any.
const MAX_ANCESTORS: usize = 16;
/// Each runtime in a process has its own.
const MAX_DUMPS: usize = 16;
const MAX_MARKER_FILES: usize = 1024;
const MAX_MARKERS_IN_ROUND: usize = 200_000;
const MAX_MARKERS_AT_END: usize = 2_000_000;

/// The kinds of file that a process writes for profilers.
pub enum JitFileKind {
    PerfMap,
    Jitdump,
    Markers(Shared<Thread>),
}

/// One process's generated code, as it was at the time that it has been brought to.
pub struct JitCode {
    pub image: Shared<Image>,
    /// It is cleared whenever a table comes or goes. Node holds its newest back until it exits.
    pub verified_stacks: VerifiedStacks,
    /// Whether its files are of a recording that has ended.
    are_files_complete: bool,
    /// How often `functions` has changed.
    changes: u64,
    functions: Functions,
    /// Those of its parent at the fork, and then of earlier ancestors. Its own come first.
    inherited: Vec<Functions>,
    map: Option<Tail>,
    dumps: Vec<Dump>,
    markers: Vec<(Shared<Thread>, Tail)>,
    time: u64,
    /// Runtimes buffer their files, or write them only at exit. These addresses had no name when
    /// they were sampled, at these times.
    unnamed: BTreeMap<u64, u64>,
    /// Those that have got one since the last [`Self::take_late_events`].
    named: BTreeMap<u64, Shared<Function>>,
    unparsed: u64,
}

impl JitCode {
    pub fn new(pid: u32) -> Self {
        let (functions, inherited, map, dumps, markers, time, unnamed, named, unparsed) =
            Default::default();
        Self {
            image: Shared::new(Image::generated(pid)),
            verified_stacks: VerifiedStacks::default(),
            are_files_complete: false,
            changes: 0,
            functions,
            inherited,
            map,
            dumps,
            markers,
            time,
            unnamed,
            named,
            unparsed,
        }
    }

    /// All that a complete perf map names.
    pub fn functions_of_map(file: GrowingFile) -> Functions {
        let mut code = Self::new(0);
        code.follow(JitFileKind::PerfMap, file, true);
        code.advance(0);
        code.functions
    }

    /// What a child that is forked at `time` can [`inherit`](Self::inherit).
    pub fn functions_at(&mut self, time: u64) -> Vec<Functions> {
        self.advance(time);
        self.layers().filter(|it| !it.is_empty()).take(MAX_ANCESTORS).cloned().collect()
    }

    pub fn inherit(&mut self, functions: Vec<Functions>) {
        self.inherited = functions;
        self.changes += 1;
    }

    fn layers(&self) -> impl Iterator<Item = &Functions> {
        [&self.functions].into_iter().chain(&self.inherited)
    }

    pub fn is_empty(&self) -> bool {
        self.layers().all(Functions::is_empty)
    }

    /// Starts to read `file`. If it `is_complete`, there is no limit on how much is read at once.
    pub fn follow(&mut self, kind: JitFileKind, file: GrowingFile, is_complete: bool) {
        self.are_files_complete = is_complete;
        let mut tail = Tail::new(file);
        tail.allowance = self.round_size(false);
        match kind {
            JitFileKind::Jitdump if self.dumps.len() < MAX_DUMPS => {
                self.dumps.push(Dump::new(tail))
            }
            JitFileKind::PerfMap if self.map.is_none() => self.map = Some(tail),
            JitFileKind::Markers(thread) if self.markers.len() < MAX_MARKER_FILES => {
                self.markers.push((thread, tail))
            }
            JitFileKind::Jitdump | JitFileKind::PerfMap | JitFileKind::Markers(_) => {}
        }
    }

    fn round_size(&self, is_last: bool) -> usize {
        if is_last || self.are_files_complete { LAST_ROUND_SIZE } else { ROUND_SIZE }
    }

    fn renew_allowances(&mut self, is_last: bool) {
        let size = self.round_size(is_last);
        let tails = self.map.iter_mut().chain(self.dumps.iter_mut().map(|dump| &mut dump.tail));
        tails
            .chain(self.markers.iter_mut().map(|it| &mut it.1))
            .for_each(|tail| tail.allowance = size);
    }

    /// Applies what has been written about the time up to `time`. A perf map has no times.
    pub fn advance(&mut self, time: u64) {
        self.time = time;
        while let Some(line) = self.map.as_mut().and_then(Tail::line) {
            match lines::function(&line) {
                Some((range, name)) => {
                    self.load(Source::PerfMap, 0, range, demangle(name.as_bytes()), None)
                }
                None => self.unparsed += 1,
            }
        }
        for index in 0..self.dumps.len() {
            while let Some((time, change)) = self.dumps[index].next(time) {
                self.apply(time, change);
            }
        }
        let is_dump_ahead = self.dumps.iter().any(|dump| dump.is_ahead);
        self.changes += u64::from(is_dump_ahead != self.functions.is_dump_ahead);
        self.functions.is_dump_ahead = is_dump_ahead;
    }

    fn apply(&mut self, time: u64, change: Change) {
        match change {
            Change::Load { range, name, eh_frame } => {
                self.load(Source::Jitdump, time, range, demangle(&name), eh_frame)
            }
            Change::Move { from, to } => {
                let moved = self.functions.from_dump.find(from.start);
                if let Some(JitFunction { function, eh_frame, .. }) =
                    moved.filter(|it| it.entry_start == from.start).cloned()
                {
                    let size = function.size.max(from.end - from.start);
                    let [from, to] = [from.start, to].map(|it| it..it.saturating_add(size));
                    self.note_change(from.clone(), false);
                    self.functions.from_dump.remove(from);
                    self.load(Source::Jitdump, time, to, function.name.clone(), eh_frame);
                }
            }
            Change::Damaged => self.unparsed += 1,
            Change::Other => {}
        }
    }

    /// It is the same for as long as every address keeps its name.
    pub fn version(&self) -> (u64, u64) {
        (self.image.id(), self.changes)
    }

    /// Call it before the functions in `range` are replaced.
    fn note_change(&mut self, range: Range<u64>, adds_table: bool) {
        self.changes += 1;
        if adds_table || self.functions.from_dump.overlapping(range).any(|it| it.eh_frame.is_some())
        {
            self.verified_stacks.clear();
        }
    }

    fn load(
        &mut self,
        source: Source,
        time: u64,
        range: Range<u64>,
        name: String,
        eh_frame: Option<Bytes>,
    ) {
        if range.is_empty() {
            return;
        }
        self.note_change(range.clone(), eh_frame.is_some());
        let Some(function) = self.functions.load(source, range.clone(), name, eh_frame) else {
            self.unparsed += 1;
            return;
        };
        let waiting = self.unnamed.range(range).filter(|(_, sampled)| time <= **sampled);
        self.named.extend(waiting.map(|(&address, _)| (address, function.clone())));
    }

    fn find(&self, address: u64) -> Option<&JitFunction> {
        self.layers().find_map(|functions| functions.find(address))
    }

    pub fn known_function(&self, address: u64) -> Option<&Shared<Function>> {
        Some(&self.find(address)?.function)
    }

    /// Whether the process writes a jitdump, or has written to a perf map.
    pub fn names_code(&self) -> bool {
        !self.dumps.is_empty() || !self.is_empty()
    }

    /// Whether `address` has a name, or may get one from a jitdump that is still in a buffer.
    pub fn may_name(&self, address: u64) -> bool {
        !self.dumps.is_empty() || self.find(address).is_some()
    }

    /// If there is none yet, its name may still come as [`Self::take_late_events`].
    pub fn function(&mut self, address: u64) -> Option<Shared<Function>> {
        let function = self.known_function(address).cloned();
        if function.is_none() && self.unnamed.len() < MAX_UNNAMED {
            self.unnamed.entry(address).or_insert(self.time);
        }
        function
    }

    /// The row of the unwind table that the jitdump has for the function at `address`.
    pub fn row(&self, address: u64) -> Option<UnwindRow> {
        self.find(address)?.row(address)
    }

    /// The names that have come for earlier samples, and a count of damaged entries.
    pub fn take_late_events(&mut self, time: u64) -> impl Iterator<Item = Event> + use<> {
        let frames = std::mem::take(&mut self.named).into_iter().map(|(address, function)| {
            self.unnamed.remove(&address);
            Frame::generated(address, self.image.clone(), Some(function))
        });
        let frames: Vec<_> = frames.collect();
        let unparsed = std::mem::take(&mut self.unparsed);
        let loss =
            (unparsed > 0).then_some(Event::Loss { time, cpu: 0, loss: Loss::Unparsed(unparsed) });
        (!frames.is_empty()).then_some(Event::Names { time, frames }).into_iter().chain(loss)
    }

    /// Reads what was written since the last round, and gives all events that come of it.
    pub fn poll(&mut self, time: u64, is_last: bool) -> Vec<Event> {
        self.renew_allowances(is_last);
        if !self.unnamed.is_empty() {
            self.advance(if is_last { u64::MAX } else { time });
        }
        let most_markers = if is_last { MAX_MARKERS_AT_END } else { MAX_MARKERS_IN_ROUND };
        let mut events = Vec::new();
        for (thread, tail) in &mut self.markers {
            while events.len() < most_markers
                && let Some(line) = tail.line()
            {
                let marker = lines::marker(&line);
                self.unparsed += u64::from(marker.is_none());
                events.extend(marker.map(|(span, name)| Event::Marker {
                    time,
                    thread: thread.clone(),
                    name: name.to_owned(),
                    span,
                }));
            }
            self.unparsed += u64::from(is_last && tail.has_remainder());
        }
        if is_last && !self.unnamed.is_empty() {
            let dumps = self.dumps.iter().filter(|dump| dump.is_half_written()).count();
            self.unparsed +=
                dumps as u64 + u64::from(self.map.as_ref().is_some_and(Tail::has_remainder));
        }
        self.renew_allowances(false);
        self.take_late_events(time).chain(events).collect()
    }
}
