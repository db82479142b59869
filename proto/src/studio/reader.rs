//! Reads Android Studio's profiles.

use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::frames::StackBuilder;
use super::report::{Kind, Report, ThreadEvent};
use super::translate::{self, text};
use crate::decode_limits::DecodeBudget;
use crate::{
    Change, Clocks, Event, Header, Loss, OffCpu, Rate, ReadError, Reader, Sample, Shared, Source,
    Stack, Synthesizer, Thread,
};

/// simpleperf can record every tracepoint at once, and there are a few thousand.
const MAX_EVENTS: usize = 10_000;

struct StudioReader {
    header: Header,
    /// The remaining samples, sorted by their end times.
    rows: std::vec::IntoIter<Row>,
    stacks: Vec<Shared<Stack>>,
    /// The threads, by tid.
    threads: HashMap<u32, Shared<Thread>>,
    /// The events to return before the first sample, in reverse order.
    initial_events: Vec<Event>,
    is_truncated: bool,
}

/// A sample that refers to its stack and its thread by number.
struct Row {
    time: u64,
    period: u64,
    chain: usize,
    tid: u32,
    event: u32,
    off_cpu: Option<OffCpu>,
}

/// Parses the whole file, and returns a reader of its events.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let mut budget = DecodeBudget::default();
    let mut report = Report::read(source()?, &mut budget)?;
    if !(1..=MAX_EVENTS).contains(&report.meta_info.event_type.len()) {
        return Err(ReadError::Invalid(format!(
            "it has {} events, and must have 1 to {MAX_EVENTS}; try another copy of it",
            report.meta_info.event_type.len()
        )));
    }
    let mut header = translate::header(std::mem::take(&mut report.meta_info));
    let time = report.thread_events.first().map_or(0, |it| it.time);
    header.start = Clocks::from_fn(|_| time);
    let rows = rows(&report.thread_events, &header)?;
    estimate_rates(&rows, &mut header);
    let mut frames = StackBuilder::new(&report, &mut budget);
    let stacks = report.chains.iter().map(|it| frames.stack(it)).collect::<Result<_, _>>()?;
    let threads = threads(&report, &rows, &header, &mut budget)?;

    let mut described: Vec<_> = threads.values().cloned().collect();
    described.sort_by_key(|thread| std::cmp::Reverse(thread.tid));
    let described = described.into_iter().map(|thread| Event::Thread {
        time,
        thread,
        change: Change::Described,
    });
    let loss = (report.lost > 0).then_some(Event::Loss {
        time,
        cpu: 0,
        loss: Loss::RingFull(report.lost),
    });
    Ok(Box::new(StudioReader {
        header,
        rows: rows.into_iter(),
        stacks,
        threads,
        initial_events: loss.into_iter().chain(described).collect(),
        is_truncated: report.is_truncated,
    }))
}

/// Turns samples and context switches into samples with periods. An off-CPU interval lasts until
/// its thread is switched on or has another sample. One that never ends is kept, with length 0.
fn rows(thread_events: &[ThreadEvent], header: &Header) -> Result<Vec<Row>, ReadError> {
    // `open_intervals` has the index in `rows` of each thread's unfinished off-CPU interval, by
    // tid.
    let (mut rows, mut open_intervals) = (Vec::<Row>::new(), HashMap::<u32, usize>::default());
    for &ThreadEvent { time, tid, kind } in thread_events {
        let row = match kind {
            Kind::Switch { on: false } => continue,
            Kind::Switch { on: true } => None,
            Kind::Sample { event, event_count, chain } => {
                let cause =
                    "a sample refers to an event that is not in the file; try another copy of it";
                let event_type = header.events.get(event as usize);
                let event_type = event_type.ok_or_else(|| ReadError::Invalid(cause.to_owned()))?;
                let off_cpu =
                    event_type.is_off_cpu().then_some(OffCpu { preempted: false, continues: true });
                let period = if off_cpu.is_some() { 0 } else { event_count };
                Some(Row { time, period, chain, tid, event, off_cpu })
            }
        };
        let is_off_cpu = row.as_ref().is_some_and(|it| it.off_cpu.is_some());
        if let Some(interval) = open_intervals.remove(&tid).map(|index| &mut rows[index]) {
            interval.period = time - interval.time;
            interval.off_cpu = Some(OffCpu { preempted: false, continues: is_off_cpu });
        }
        open_intervals.extend(is_off_cpu.then_some((tid, rows.len())));
        rows.extend(row);
    }
    rows.sort_by_key(|it| it.time + it.off_cpu.map_or(0, |_| it.period));
    Ok(rows)
}

/// Sets each event's rate to its mean period, since the file does not give the rate.
fn estimate_rates(rows: &[Row], header: &mut Header) {
    let mut sums = vec![(0_u64, 0); header.events.len()];
    for row in rows.iter().filter(|it| it.off_cpu.is_none()) {
        let (total, count) = &mut sums[row.event as usize];
        (*total, *count) = (total.saturating_add(row.period), *count + 1);
    }
    for (event, (total, count)) in header.events.iter_mut().zip(sums) {
        event.rate = Rate::Period(total.checked_div(count).unwrap_or(0).max(1));
    }
}

/// Builds the threads that have samples, by tid. A process gets its main thread's name, or else the
/// app's package name.
fn threads(
    report: &Report,
    rows: &[Row],
    header: &Header,
    budget: &mut DecodeBudget,
) -> Result<HashMap<u32, Shared<Thread>>, ReadError> {
    let (mut synthesizer, mut threads) = (Synthesizer::default(), HashMap::default());
    let name = |tid: u32| report.threads.get(&tid).map(|it| text(&it.thread_name));
    let package = header.value(Header::PACKAGE_KEY).unwrap_or_default();
    for &Row { tid, .. } in rows {
        if let Entry::Vacant(entry) = threads.entry(tid) {
            let pid = report.threads.get(&tid).map_or(tid, |it| it.process_id);
            let process = name(pid).unwrap_or_else(|| package.to_owned());
            budget.spend(size_of::<Thread>() + 2 * process.len())?;
            entry.insert(synthesizer.thread(pid, &process, tid, &name(tid).unwrap_or_default()));
        }
    }
    Ok(threads)
}

impl Reader for StudioReader {
    fn header(&self) -> &Header {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Event>, ReadError> {
        Ok(self.initial_events.pop().or_else(|| {
            let Row { time, period, chain, tid, event, off_cpu } = self.rows.next()?;
            let (thread, stack) = (self.threads[&tid].clone(), self.stacks[chain].clone());
            let sample = Sample::new(time, 0, event as usize, period, thread, stack);
            Some(Event::Sample(Sample { off_cpu, ..sample }))
        }))
    }

    fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}
