//! The flight recorder: `--last`.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use ringtap_profile::output::{AtomicFile, Destination, WrittenFile};
use ringtap_proto::{Event, SideRecord, Stack};

use super::files::{OutputPlan, create_files};
use super::sink::Store;
use crate::terminal;

/// An event, and the side records that belong before it.
type Entry = (Event, Box<[SideRecord]>);

/// Holds the latest events in memory, and writes them on request and at the end.
pub struct FlightRecorder {
    plan: OutputPlan,
    /// The outputs that are written at the end. They are created first, so that a bad name fails early.
    empty_files: Vec<AtomicFile>,
    events: VecDeque<Entry>,
    /// How long events are kept, in nanoseconds.
    length: u64,
    /// How many bytes the events may take, and how many they do.
    memory: usize,
    used: usize,
    /// The time of the last event that was dropped, if that was for lack of memory.
    evicted_at: Option<u64>,
    snapshots: Vec<WrittenFile>,
}

/// An upper bound on the memory of an entry: twice its size, since the queue grows by doubling, and
/// stacks that no other entry shares.
fn memory_of((event, side_records): &Entry) -> usize {
    let of_stack = |stack: &Stack| 80 + size_of_val(&*stack.frames);
    let own = if let Event::Sample(sample) = event { of_stack(&sample.stack) } else { 80 };
    let of_record = |record: &SideRecord| match record {
        SideRecord::Wakeup(wakeup) => size_of_val(record) + of_stack(&wakeup.stack),
        _ => size_of_val(record),
    };
    2 * size_of::<Entry>() + own + side_records.iter().map(of_record).sum::<usize>()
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
        while let Some(entry) =
            self.events.pop_front_if(|(event, _)| event.time() < start || self.used > self.memory)
        {
            self.used -= memory_of(&entry);
            let (event, _) = entry;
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
        self.events.iter().for_each(|(event, side_records)| files.write(event, side_records));
        files.finish(names, None)
    }
}

impl Store for FlightRecorder {
    fn write(&mut self, event: &Event, side_records: Vec<SideRecord>) -> io::Result<()> {
        let entry = (event.clone(), side_records.into());
        self.used += memory_of(&entry);
        self.events.push_back(entry);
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
