//! Writing events as they come: into one set of files or, with `--rotate`, one after another.

use std::collections::VecDeque;
use std::{fs, io};

use ringtap_profile::output::{AtomicFile, WrittenFile};
use ringtap_proto::{Event, SideRecord};

use super::files::{FileSet, OutputPlan, create_files};
use super::keep_size;
use super::sink::Store;
use super::system_trace::SystemTrace;
use crate::record_args::RecordArgs;
use crate::terminal;

const FLUSH_INTERVAL_NS: u64 = 450_000_000;

pub struct Rotation {
    plan: OutputPlan,
    /// `None` once the recording has finished.
    files: Option<FileSet>,
    interval: Option<u64>,
    keep: Option<u64>,
    keep_size: Option<u64>,
    size_limit: u64,
    system_trace: Option<SystemTrace>,
    last_flush: u64,
    /// The finished sets that have not been deleted, oldest first.
    finished: VecDeque<Vec<WrittenFile>>,
}

impl Rotation {
    pub fn new(
        plan: OutputPlan,
        empty_files: Vec<AtomicFile>,
        arguments: &RecordArgs,
        system_trace: Option<SystemTrace>,
    ) -> io::Result<Self> {
        // A service that fails before its first rotation is restarted, and must not fill the disk either.
        if let Some(limit) = arguments.keep_size {
            keep_size::enforce(limit, &plan.destinations, &[]);
        }
        let start = plan.header.start.monotonic;
        Ok(Self {
            files: Some(plan.start(empty_files, start)?),
            plan,
            interval: arguments.rotate.map(|interval| interval.as_nanos() as u64),
            keep: arguments.keep,
            keep_size: arguments.keep_size,
            size_limit: arguments.size_limit.unwrap_or(u64::MAX),
            system_trace,
            last_flush: start,
            finished: VecDeque::new(),
        })
    }

    fn rotate_if_due(&mut self, time: u64) -> io::Result<()> {
        let (Some(interval), Some(files)) = (self.interval, &self.files) else { return Ok(()) };
        let elapsed = time.saturating_sub(files.start);
        // A full file is rotated only after a millisecond, because names have no finer timestamps.
        let next_start = match elapsed {
            _ if elapsed >= interval => time - elapsed % interval,
            1_000_000.. if files.size() >= self.size_limit => time,
            _ => return Ok(()),
        };
        self.finish_files()?;
        self.files = Some(self.plan.start(create_files(&self.plan.destinations)?, next_start)?);
        Ok(())
    }

    fn finish_files(&mut self) -> io::Result<()> {
        let Some(files) = self.files.take() else { return Ok(()) };
        let system_trace = self.system_trace.take().and_then(|trace| {
            let lacks = |error: &anyhow::Error| {
                terminal::warn(format_args!("the system trace is missing: {error:#}"))
            };
            trace.stop().inspect_err(lacks).ok()
        });
        let renamed = self.interval.map(|_| self.plan.stamped(files.start));
        let newest = files.finish(renamed, system_trace.as_ref())?;
        if let Some(limit) = self.keep_size {
            let deleted = keep_size::enforce(limit, &self.plan.destinations, &newest);
            let is_left = |file: &WrittenFile| !deleted.contains(&file.destination.path);
            self.finished.iter_mut().for_each(|set| set.retain(is_left));
            self.finished.retain(|set| !set.is_empty());
        }
        // A recording that is only pushed has no files.
        self.finished.extend(Some(newest).filter(|set| !set.is_empty()));
        if self.keep.is_some_and(|keep| self.finished.len() as u64 > keep) {
            for old in self.finished.pop_front().into_iter().flatten() {
                let _ = fs::remove_file(old.destination.path); // the user may have moved it away
            }
        }
        Ok(())
    }
}

impl Store for Rotation {
    fn write(&mut self, event: &Event, side_records: Vec<SideRecord>) -> io::Result<()> {
        self.rotate_if_due(event.time())?;
        self.plan.follow_clocks(event);
        self.files.iter_mut().for_each(|files| files.write(event, &side_records));
        Ok(())
    }

    fn reached(&mut self, time: u64) -> io::Result<()> {
        if time >= self.last_flush + FLUSH_INTERVAL_NS {
            self.last_flush = time;
            self.files.iter_mut().for_each(FileSet::flush);
        }
        self.rotate_if_due(time)
    }

    fn is_full(&self) -> bool {
        self.files.as_ref().is_none_or(|it| {
            it.has_failed() || self.interval.is_none() && it.size() >= self.size_limit
        })
    }

    fn snapshot(&mut self, _time: u64) -> io::Result<()> {
        terminal::warn("SIGUSR1 writes a file only with --last");
        Ok(())
    }

    fn finish(&mut self, _time: u64) -> io::Result<Vec<WrittenFile>> {
        self.finish_files()?;
        Ok(self.finished.drain(..).flatten().collect())
    }
}
