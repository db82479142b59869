//! What a process says about the code that it generates, and about its own time.

mod dump;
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
use self::tail::Tail;
pub use self::verified::VerifiedStacks;
use crate::cfi::{UnwindRow, row_of_sole_function};
use crate::symbols::demangle;
use crate::system::GrowingFile;

/// How much of each file is read in one round, and in the last or when no recording waits.
const ROUND_SIZE: usize = 32 << 20;
const LAST_ROUND_SIZE: usize = 2 << 30;
/// About how many bytes one process's functions may take.
const MAX_SIZE: usize = 256 << 20;

const MAX_UNNAMED: usize = 200_000;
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
    /// By start. They do not overlap.
    functions: BTreeMap<u64, JitFunction>,
    size: usize,
    map: Option<Tail>,
    dump: Option<Dump>,
    markers: Vec<(Shared<Thread>, Tail)>,
    time: u64,
    /// Runtimes buffer their files, or write them only at exit. These addresses had no name when
    /// they were sampled, at these times.
    unnamed: BTreeMap<u64, u64>,
    /// Those that have got one since the last [`Self::take_late_events`].
    named: BTreeMap<u64, Shared<Function>>,
    unparsed: u64,
}

struct JitFunction {
    function: Shared<Function>,
    eh_frame: Option<Bytes>,
}

impl JitFunction {
    fn end(&self) -> u64 {
        self.function.start + self.function.size
    }

    fn size(&self) -> usize {
        160 + self.function.name.len() + self.eh_frame.as_ref().map_or(0, Bytes::len)
    }
}

impl JitCode {
    pub fn new(pid: u32) -> Self {
        let (functions, size, map, dump, markers, time, unnamed, named, unparsed) =
            Default::default();
        Self {
            image: Shared::new(Image::generated(pid)),
            verified_stacks: VerifiedStacks::default(),
            are_files_complete: false,
            changes: 0,
            functions,
            size,
            map,
            dump,
            markers,
            time,
            unnamed,
            named,
            unparsed,
        }
    }

    /// Starts to read `file`. If it `is_complete`, there is no limit on how much is read at once.
    pub fn follow(&mut self, kind: JitFileKind, file: GrowingFile, is_complete: bool) {
        self.are_files_complete = is_complete;
        let mut tail = Tail::new(file);
        tail.allowance = self.round_size(false);
        match kind {
            // A jitdump says all that a map does, and when.
            JitFileKind::Jitdump => (self.map, self.dump) = (None, Some(Dump::new(tail))),
            JitFileKind::PerfMap if self.dump.is_none() => self.map = Some(tail),
            JitFileKind::Markers(thread) if self.markers.len() < MAX_MARKER_FILES => {
                self.markers.push((thread, tail))
            }
            JitFileKind::PerfMap | JitFileKind::Markers(_) => {}
        }
    }

    fn round_size(&self, is_last: bool) -> usize {
        if is_last || self.are_files_complete { LAST_ROUND_SIZE } else { ROUND_SIZE }
    }

    fn renew_allowances(&mut self, is_last: bool) {
        let size = self.round_size(is_last);
        let tails = self.map.iter_mut().chain(self.dump.iter_mut().map(|dump| &mut dump.tail));
        tails
            .chain(self.markers.iter_mut().map(|it| &mut it.1))
            .for_each(|tail| tail.allowance = size);
    }

    /// Applies what has been written about the time up to `time`. A perf map has no times.
    pub fn advance(&mut self, time: u64) {
        self.time = time;
        while let Some(line) = self.map.as_mut().and_then(Tail::line) {
            match lines::function(&line) {
                Some((range, name)) => self.load(0, range, demangle(name.as_bytes()), None),
                None => self.unparsed += 1,
            }
        }
        while let Some((time, change)) = self.dump.as_mut().and_then(|dump| dump.next(time)) {
            match change {
                Change::Load { range, name, eh_frame } => {
                    self.load(time, range, demangle(&name), eh_frame)
                }
                Change::Move { from, to } => {
                    if let Some(JitFunction { function, eh_frame }) = self.unload(from) {
                        self.load(
                            time,
                            to..to.saturating_add(function.size),
                            function.name.clone(),
                            eh_frame,
                        );
                    }
                }
                Change::Damaged => self.unparsed += 1,
                Change::Other => {}
            }
        }
    }

    /// It is the same for as long as every address keeps its name.
    pub fn version(&self) -> (u64, u64) {
        (self.image.id(), self.changes)
    }

    fn unload(&mut self, start: u64) -> Option<JitFunction> {
        self.changes += 1;
        let loaded = self.functions.remove(&start)?;
        self.size -= loaded.size();
        if loaded.eh_frame.is_some() {
            self.verified_stacks.clear();
        }
        Some(loaded)
    }

    fn load(&mut self, time: u64, range: Range<u64>, name: String, eh_frame: Option<Bytes>) {
        if range.is_empty() {
            return;
        }
        while let Some((&start, last)) = self.functions.range(..range.end).next_back()
            && last.end() > range.start
        {
            self.unload(start);
        }
        if self.size > MAX_SIZE {
            self.unparsed += 1;
            return;
        }
        let function =
            Shared::new(Function { name, start: range.start, size: range.end - range.start });
        let waiting = self.unnamed.range(range.clone()).filter(|(_, sampled)| time <= **sampled);
        self.named.extend(waiting.map(|(&address, _)| (address, function.clone())));
        self.changes += 1;
        if eh_frame.is_some() {
            self.verified_stacks.clear();
        }

        let loaded = JitFunction { function, eh_frame };
        self.size += loaded.size();
        self.functions.insert(range.start, loaded);
    }

    fn find(&self, address: u64) -> Option<&JitFunction> {
        Some(self.functions.range(..=address).next_back()?.1)
            .filter(|loaded| address < loaded.end())
    }

    /// If there is none yet, its name may still come as [`Self::take_late_events`].
    pub fn function(&mut self, address: u64) -> Option<Shared<Function>> {
        let function = self.find(address).map(|loaded| loaded.function.clone());
        if function.is_none() && self.unnamed.len() < MAX_UNNAMED {
            self.unnamed.entry(address).or_insert(self.time);
        }
        function
    }

    /// The row of the unwind table that the jitdump has for the function at `address`.
    pub fn row(&self, address: u64) -> Option<UnwindRow> {
        let loaded = self.find(address)?;
        row_of_sole_function(loaded.eh_frame.as_ref()?, address - loaded.function.start)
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
            let half_written = [
                self.map.as_ref().is_some_and(Tail::has_remainder),
                self.dump.as_ref().is_some_and(Dump::is_half_written),
            ];
            self.unparsed += half_written.map(u64::from).iter().sum::<u64>();
        }
        self.renew_allowances(false);
        self.take_late_events(time).chain(events).collect()
    }
}
