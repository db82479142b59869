//! The flight recorder: `--last`.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use ringtap_profile::output::{AtomicFile, Destination, WrittenFile};
use ringtap_proto::Event;

use super::files::{OutputPlan, create_files};
use super::sink::Store;
use crate::terminal;

/// Holds the latest events in memory, and writes them on request and at the end.
pub struct FlightRecorder {
    plan: OutputPlan,
    /// The outputs that are written at the end. They are created first, so that a bad name fails early.
    empty_files: Vec<AtomicFile>,
    events: VecDeque<Event>,
    /// How long events are kept, in nanoseconds.
    length: u64,
    /// How many bytes the events may take, and how many they do.
    memory: usize,
    used: usize,
    /// The time of the last event that was dropped, if that was for lack of memory.
    evicted_at: Option<u64>,
    snapshots: Vec<WrittenFile>,
}

/// An upper bound on the memory of an event: twice its size, since the queue grows by doubling, and
/// a stack that no other event shares.
fn memory_of(event: &Event) -> usize {
    let frames = if let Event::Sample(sample) = event { sample.stack.frames.len() } else { 0 };
    2 * size_of::<Event>() + 80 + frames * size_of::<usize>()
}

impl FlightRecorder {
    pub fn new(
        plan: OutputPlan,
        empty_files: Vec<AtomicFile>,
        length: Duration,
        memory: usize,
    ) -> Self {
        Self {
            plan,
            empty_files,
            events: VecDeque::new(),
            length: length.as_nanos() as u64,
            memory,
            used: 0,
            evicted_at: None,
            snapshots: Vec::new(),
        }
    }

    fn trim(&mut self, now: u64) {
        let start = now.saturating_sub(self.length);
        while let Some(event) =
            self.events.pop_front_if(|event| event.time() < start || self.used > self.memory)
        {
            self.used -= memory_of(&event);
            self.plan.follow_clocks(&event);
            self.evicted_at = Some(event.time()).filter(|&time| time >= start);
        }
    }

    fn save(
        &mut self,
        now: u64,
        empty_files: Vec<AtomicFile>,
        names: Option<Vec<Destination>>,
    ) -> io::Result<Vec<WrittenFile>> {
        self.trim(now);
        if let Some(held) =
            self.evicted_at.map(|time| now.saturating_sub(time)).filter(|&held| held < self.length)
        {
            terminal::warn(format_args!(
                "the window's memory held only the last {:.1} s; {}",
                held as f64 / 1e9,
                self.plan.budget.remedy()
            ));
        }
        let start = now.saturating_sub(self.length).max(self.plan.header.start.monotonic);
        let mut files = self.plan.start(empty_files, start)?;
        self.events.iter().for_each(|event| files.write(event));
        files.finish(names, None)
    }
}

impl Store for FlightRecorder {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.used += memory_of(event);
        self.events.push_back(event.clone());
        self.trim(event.time());
        Ok(())
    }

    fn reached(&mut self, time: u64) -> io::Result<()> {
        self.trim(time);
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }

    /// A snapshot that fails is no reason to stop: the window is still there.
    fn snapshot(&mut self, time: u64) -> io::Result<()> {
        let names = self.plan.stamped(time);
        match create_files(&names).and_then(|empty_files| self.save(time, empty_files, Some(names)))
        {
            Ok(written) => {
                written.iter().for_each(|it| it.announce(terminal::diagnostics()));
                self.snapshots.extend(written);
            }
            Err(error) => terminal::warn(error),
        }
        Ok(())
    }

    fn finish(&mut self, time: u64) -> io::Result<Vec<WrittenFile>> {
        let empty_files = std::mem::take(&mut self.empty_files);
        let last = self.save(time, empty_files, None)?;
        Ok(self.snapshots.drain(..).chain(last).collect())
    }
}
