//! The longest waits of a profile, one by one.

mod json;
mod text;

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use foldhash::HashMap;
use ringtap_profile::input::loss_warning;
use ringtap_profile::{MergedReader, RuntimeFolder};
use ringtap_proto::summary::Measure;
use ringtap_proto::{Clocks, Event, EventType, OffCpu, Sample, SideRecord, Wakeup};

use crate::read::{ReportReader, list_of_names};
use crate::waiting::waiting_function;

/// The longest intervals that threads spent off their CPUs, and what ended each.
pub struct Waits {
    name: String,
    /// For printing lengths.
    measure: Measure,
    /// The monotonic time from which `--time` counts.
    start: u64,
    /// Longest first, once all are read.
    longest: Vec<Wait>,
    limit: usize,
    /// The number and the total length of all waits, those that are not listed too.
    count: u64,
    total: u64,
    has_wakers: bool,
    /// Whether a range of time was selected.
    is_trimmed: bool,
}

struct Wait {
    /// Its pieces, joined.
    sample: Sample,
    wakeup: Option<Wakeup>,
    /// The latest reading when it began.
    clocks: Clocks,
}

impl Wait {
    fn is_preempted(&self) -> bool {
        self.sample.off_cpu.is_some_and(|it| it.preempted)
    }

    fn state(&self) -> &'static str {
        if self.is_preempted() { "preempted" } else { "sleeping" }
    }

    /// How long after its start the thread was woken.
    fn woken_after(&self, wakeup: &Wakeup) -> u64 {
        wakeup.time.saturating_sub(self.sample.time)
    }
}

impl ReportReader {
    /// Merges the inputs that `arguments` name, and lists their waits. `visit` sees each selected event.
    pub fn read_waits(self, arguments: &[PathBuf], visit: &mut dyn FnMut(&Event)) -> Result<Waits> {
        let name = list_of_names(arguments);
        let inputs = self.inputs.open_arguments(arguments)?;
        let mut merged = MergedReader::open(&inputs, &self.symbol_options, None, &self.selection)?;
        let header = merged.header();
        let Some(event) = header.events.iter().position(EventType::is_off_cpu) else {
            bail!(
                "{name} has no time off the CPU; record with --trace-offcpu, and leave out --event"
            );
        };
        if header.is_untimed {
            bail!(
                "{name} holds sums, and not each wait; use the recording's .data or .pftrace, or --off-cpu"
            );
        }
        let mut clocks = header.start;
        let mut waits = Waits {
            name,
            measure: Measure::new(header, event),
            start: 0,
            longest: Vec::new(),
            limit: self.options.max_rows.unwrap_or(usize::MAX),
            count: 0,
            total: 0,
            has_wakers: false,
            is_trimmed: self.selection.time.is_some(),
        };
        let mut folder = (!self.options.show_runtime_frames).then(RuntimeFolder::default);
        let mut shaped = |mut sample: Sample| {
            folder.iter_mut().for_each(|it| it.fold(&mut sample));
            sample
        };
        // By tid: the waits that go on in a later sample.
        let mut unfinished = HashMap::<u32, Wait>::default();
        while let Some(event) = merged.read()? {
            visit(&event);
            if let Event::Clocks(latest) = event {
                clocks = latest;
            }
            let Event::Sample(piece @ Sample { off_cpu: Some(state), count: 1.., .. }) = event
            else {
                continue;
            };
            let mut wait = Wait { sample: shaped(piece), wakeup: None, clocks };
            for record in merged.take_side_records() {
                if let SideRecord::Wakeup(mut wakeup) = record {
                    wakeup.stack =
                        shaped(Sample { stack: wakeup.stack, ..wait.sample.clone() }).stack;
                    wait.wakeup = Some(wakeup);
                }
            }
            match unfinished.remove(&wait.sample.thread.tid) {
                Some(earlier)
                    if earlier.sample.end().abs_diff(wait.sample.time) <= OffCpu::MAX_GAP_NS =>
                {
                    let period = wait.sample.end().saturating_sub(earlier.sample.time);
                    wait = Wait {
                        sample: Sample { period, ..earlier.sample },
                        wakeup: wait.wakeup,
                        ..earlier
                    };
                }
                Some(earlier) => waits.add(earlier),
                None => {}
            }
            if state.continues {
                unfinished.insert(wait.sample.thread.tid, wait);
            } else {
                waits.add(wait);
            }
        }
        if let Some(message) = merged.why_nothing_matched() {
            bail!(message);
        }
        loss_warning(&inputs).iter().for_each(|it| self.inputs.diagnostics.warn(it));
        unfinished.into_values().for_each(|wait| waits.add(wait));
        waits.keep_longest();
        waits.start = merged.start().unwrap_or(0);
        Ok(waits)
    }
}

impl Waits {
    fn add(&mut self, wait: Wait) {
        self.count += 1;
        self.total = self.total.saturating_add(wait.sample.period);
        self.has_wakers |= wait.wakeup.is_some();
        self.longest.push(wait);
        if self.longest.len() / 2 > self.limit {
            self.keep_longest();
        }
    }

    fn keep_longest(&mut self) {
        self.longest.sort_by_key(|Wait { sample, .. }| {
            (Reverse(sample.period), sample.time, sample.thread.tid)
        });
        self.longest.truncate(self.limit);
    }

    /// Writes them for people. With a number of `columns`, lines are kept that short.
    pub fn write_text(&self, out: &mut dyn Write, columns: Option<usize>) -> io::Result<()> {
        text::write(out, self, columns.unwrap_or(usize::MAX))
    }

    /// Writes them for scripts, with exact numbers and whole stacks.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(out, self)
    }
}
