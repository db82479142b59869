//! The flight recorder: `--last`.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use ringtap_proto::Event;

use super::files::{Plan, stage};
use super::sink::Store;
use crate::output::{Destination, StagedFile, Written};
use crate::terminal;

/// The latest events, in memory.
pub struct Window {
    plan: Plan,
    /// For the end of the recording.
    staged: Vec<StagedFile>,
    events: VecDeque<Event>,
    length: u64,
    memory: usize,
    used: usize,
    /// The time of the last event that had to go early.
    crowded_out: Option<u64>,
    snapshots: Vec<Written>,
}

/// At most what an event keeps alive: twice its place in a growing queue, and a stack of its own.
fn weight(event: &Event) -> usize {
    let frames = if let Event::Sample(sample) = event { sample.stack.frames.len() } else { 0 };
    2 * size_of::<Event>() + 80 + frames * size_of::<usize>()
}

impl Window {
    pub fn new(plan: Plan, staged: Vec<StagedFile>, length: Duration, memory: usize) -> Self {
        let (events, used, crowded_out, snapshots) = Default::default();
        Self {
            plan,
            staged,
            events,
            length: length.as_nanos() as u64,
            memory,
            used,
            crowded_out,
            snapshots,
        }
    }

    fn trim(&mut self, now: u64) {
        let start = now.saturating_sub(self.length);
        while let Some(event) =
            self.events.pop_front_if(|event| event.time() < start || self.used > self.memory)
        {
            self.used -= weight(&event);
            self.plan.follow_clocks(&event);
            self.crowded_out = Some(event.time()).filter(|&time| time >= start);
        }
    }

    fn save(
        &mut self,
        now: u64,
        staged: Vec<StagedFile>,
        names: Option<Vec<Destination>>,
    ) -> io::Result<Vec<Written>> {
        self.trim(now);
        if let Some(held) =
            self.crowded_out.map(|time| now.saturating_sub(time)).filter(|&held| held < self.length)
        {
            terminal::warn(format_args!(
                "the window's memory held only the last {:.1} s; raise --max-memory",
                held as f64 / 1e9
            ));
        }
        let start = now.saturating_sub(self.length).max(self.plan.header.start.monotonic);
        let mut files = self.plan.start(staged, start)?;
        self.events.iter().for_each(|event| files.write(event));
        files.finish(names, None)
    }
}

impl Store for Window {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.used += weight(event);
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
        match stage(&names).and_then(|staged| self.save(time, staged, Some(names))) {
            Ok(written) => {
                written.iter().for_each(Written::announce);
                self.snapshots.extend(written);
            }
            Err(error) => terminal::warn(error),
        }
        Ok(())
    }

    fn finish(&mut self, time: u64) -> io::Result<Vec<Written>> {
        let staged = std::mem::take(&mut self.staged);
        let last = self.save(time, staged, None)?;
        Ok(self.snapshots.drain(..).chain(last).collect())
    }
}
