//! Taking a recording's events into a profile, without those of ringtap's own threads.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::sync::mpsc::Sender;

use ringtap_profile::symbols::keep_names;
use ringtap_proto::{Event, SideRecord};
use ringtap_recorder::{Mark, Sink};
use ringtap_unwinder::{Failure, FrameRewriter, SymbolOptions};

use super::own_threads::OwnThreads;
use crate::profile::ProfileWriter;

/// How long events are held back, so that [`OwnThreads`] has learnt whether their thread is ours.
const HOLD_BACK_NS: u64 = 1_000_000_000;

pub struct ProfileSink {
    writer: ProfileWriter,
    rewriter: FrameRewriter,
    held_back: VecDeque<Event>,
    own_threads: OwnThreads,
    started: Sender<()>,
    notes: Vec<String>,
}

impl ProfileSink {
    /// It sends on `started` when sampling has begun.
    pub fn new(writer: ProfileWriter, own_threads: OwnThreads, started: Sender<()>) -> Self {
        let rewriter =
            FrameRewriter::live(&SymbolOptions { show_art_frames: false, ..keep_names() });
        Self {
            writer,
            rewriter,
            held_back: VecDeque::new(),
            own_threads,
            started,
            notes: Vec::new(),
        }
    }

    /// The writer, and the notes that the command would have printed.
    pub fn into_parts(self) -> (ProfileWriter, Vec<String>) {
        (self.writer, self.notes)
    }

    fn write_until(&mut self, time: u64) -> io::Result<()> {
        while let Some(event) = self.held_back.pop_front_if(|event| event.time() <= time) {
            if !self.own_threads.wrote(&event) {
                self.writer.write(&event)?;
            }
        }
        Ok(())
    }
}

impl Sink for ProfileSink {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        self.held_back.push_back(self.rewriter.rewrite(event).unwrap_or_else(|| event.clone()));
        Ok(())
    }

    fn side_record(&mut self, record: &SideRecord) {
        self.notes.extend(record.note());
    }

    fn failure(&mut self, _: &Failure) {}

    fn runtime_loaded(&mut self, name: &str) {
        self.rewriter.runtime_loaded(name);
    }

    fn reached(&mut self, time: u64) -> io::Result<ControlFlow<()>> {
        self.write_until(time.saturating_sub(HOLD_BACK_NS))?;
        Ok(ControlFlow::Continue(()))
    }

    fn mark(&mut self, _time: u64, mark: Mark) -> io::Result<()> {
        match mark {
            Mark::Started => _ = self.started.send(()),
            Mark::Snapshot => {}
            Mark::Finished => self.write_until(u64::MAX)?,
        }
        Ok(())
    }
}
