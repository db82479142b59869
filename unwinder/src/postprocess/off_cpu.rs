//! Pairing each thread's departure from a CPU with its return.
//!
//! On the way out, the kernel samples the stack and then records the switch. Either may be
//! missing: the sample is not taken where the kernel may not be sampled.

use foldhash::HashMap;
use ringtap_proto::{Change, Event, EventType, Header, OffCpu, Sample, Shared, Stack, Wakeup};

use crate::batch::{ContextSwitch, Switch};

/// An interval is handed on in pieces of about this length, so that files keep up with it.
const PIECE_NS: u64 = 1_000_000_000;

pub struct OffCpuTimer {
    /// The off-CPU event's index in the header.
    event: Option<usize>,
    no_stack: Shared<Stack>,
    /// By tid: the stack of a thread that is about to leave.
    leaving: HashMap<u32, Shared<Stack>>,
    /// By tid: the interval so far, and what has woken the thread.
    away: HashMap<u32, (Sample, Option<Wakeup>)>,
    /// That of the interval that has just ended.
    wakeup: Option<Wakeup>,
}

impl OffCpuTimer {
    pub fn new(header: &Header) -> Self {
        let event = header.events.iter().position(EventType::is_off_cpu);
        Self {
            event,
            no_stack: Shared::new(Stack::not_sampled()),
            leaving: HashMap::default(),
            away: HashMap::default(),
            wakeup: None,
        }
    }

    /// Keeps the samples of departures, and gives back every other event.
    pub fn pass(&mut self, event: Event) -> Option<Event> {
        match &event {
            _ if self.event.is_none() => {}
            Event::Sample(sample) => {
                // It runs. If it seems to be away, its return was lost, and the length is unknown.
                self.away.remove(&sample.thread.tid);
                if Some(sample.event) == self.event {
                    self.leaving.insert(sample.thread.tid, sample.stack.clone());
                    return None;
                }
                self.leaving.remove(&sample.thread.tid);
            }
            Event::Thread { thread, change: Change::Exited, .. } => {
                self.away.remove(&thread.tid);
                self.leaving.remove(&thread.tid);
            }
            _ => {}
        }
        Some(event)
    }

    pub fn switch(&mut self, switch: ContextSwitch) -> Option<Event> {
        let ContextSwitch { time, cpu, thread, direction } = switch;
        let (tid, event) = (thread.tid, self.event?);
        let stack = self.leaving.remove(&tid);
        let Switch::Out { preempted } = direction else {
            let (mut interval, wakeup) = self.away.remove(&tid)?;
            self.wakeup = wakeup;
            return Some(take_piece(&mut interval, time, false));
        };
        let stack = stack.unwrap_or_else(|| self.no_stack.clone());
        let off_cpu = Some(OffCpu { preempted, continues: false });
        let interval = Sample { off_cpu, ..Sample::new(time, cpu, event, 0, thread, stack) };
        self.away.insert(tid, (interval, None));
        None
    }

    pub fn wake(&mut self, tid: u32, wakeup: Wakeup) {
        if let Some((_, slot)) = self.away.get_mut(&tid) {
            *slot = Some(wakeup);
        }
    }

    /// What ended the interval that [`Self::switch`] has just returned.
    pub fn take_wakeup(&mut self) -> Option<Wakeup> {
        self.wakeup.take()
    }

    pub fn overdue(&mut self, time: u64, has_ended: bool) -> Vec<Event> {
        let due = self
            .away
            .values_mut()
            .map(|it| &mut it.0)
            .filter(|it| has_ended || time.saturating_sub(it.time) >= PIECE_NS);
        due.map(|interval| take_piece(interval, time, !has_ended)).collect()
    }
}

fn take_piece(interval: &mut Sample, end: u64, continues: bool) -> Event {
    let period = end.saturating_sub(interval.time);
    let off_cpu = interval.off_cpu.map(|state| OffCpu { continues, ..state });
    let piece = Sample { period, off_cpu, ..interval.clone() };
    interval.time += period;
    Event::Sample(piece)
}
