//! `StackSample` packets, which any profiler may write since Perfetto 58. Each part of one is
//! inline, interned, or a default of its sequence.

use foldhash::HashMap;

use super::incremental_state::IncrementalState;
use super::schema::{self, CounterDescriptor, StackSample, StackSampleDefaults, TracePacket};
use super::translate::text;
use crate::{EventType, Frame, Line, Shared, Stack, Synthesizer, Verdict};

/// The most counters that are read from one sample.
const MAX_COUNTERS: usize = 64;

/// What the samples of one sequence refer to, but for their frames.
#[derive(Default)]
pub struct Contexts {
    defaults: StackSampleDefaults,
    /// Pids and tids.
    tasks: HashMap<u64, (u32, u32)>,
    cpus: HashMap<u64, u32>,
    counters: HashMap<u64, CounterDescriptor>,
}

/// Whether `packet` has a sample, or anything that only such samples refer to.
pub fn is_concerned(packet: &TracePacket) -> bool {
    let (defaults, data) = (&packet.trace_packet_defaults, &packet.interned_data);
    packet.stack_sample.is_some()
        || defaults.as_ref().is_some_and(|it| it.stack_sample_defaults.is_some())
        || data.as_ref().is_some_and(|it| !it.stack_sample_counter_descriptors.is_empty())
}

fn event_type(counter: &CounterDescriptor) -> EventType {
    let unit = match counter.unit {
        schema::UNIT_NANOSECONDS => "nanoseconds".to_owned(),
        schema::UNIT_CPU_CYCLES => "cycles".to_owned(),
        schema::UNIT_BYTES => "bytes".to_owned(),
        _ if counter.unit_str.is_empty() => "count".to_owned(),
        _ => text(&counter.unit_str),
    };
    let name = if counter.name.is_empty() { &b"samples"[..] } else { &counter.name };
    EventType::imported(&text(name), &unit)
}

impl Contexts {
    pub fn update(&mut self, packet: &TracePacket) {
        if packet.clears_state() {
            *self = Self::default();
        }
        if let Some(defaults) = &packet.trace_packet_defaults {
            self.defaults = defaults.stack_sample_defaults.clone().unwrap_or_default();
        }
        let Some(data) = &packet.interned_data else { return };
        self.tasks
            .extend(data.stack_sample_task_contexts.iter().map(|it| (it.iid, (it.pid, it.tid))));
        self.cpus.extend(data.stack_sample_execution_contexts.iter().map(|it| (it.iid, it.cpu)));
        self.counters
            .extend(data.stack_sample_counter_descriptors.iter().map(|it| (it.iid, it.clone())));
    }

    /// The sample's pid and tid. Either may be 0.
    pub fn task(&self, sample: &StackSample) -> (u32, u32) {
        let inline = sample.task_context.as_ref().map(|it| (it.pid, it.tid));
        inline.or(self.tasks.get(&sample.task_context_iid).copied()).unwrap_or_default()
    }

    pub fn cpu(&self, sample: &StackSample) -> u32 {
        let inline = sample.execution_context.as_ref().map(|it| it.cpu);
        inline.or(self.cpus.get(&sample.execution_context_iid).copied()).unwrap_or(0)
    }

    /// The event and the period for the sample's timebase, and for each follower that has increased.
    pub fn weights(&self, sample: &StackSample) -> Vec<(EventType, u64)> {
        let plain = CounterDescriptor::default();
        let primary = (sample.primary_descriptor.as_ref())
            .or(self.counters.get(&sample.primary_descriptor_iid))
            .or(self.defaults.primary_descriptor.as_ref());
        let follower = |at: usize| match (
            &sample.follower_descriptors[..],
            &sample.follower_descriptor_iids[..],
        ) {
            ([], []) => self.defaults.follower_descriptors.get(at),
            ([], iids) => self.counters.get(iids.get(at)?),
            (inline, _) => inline.get(at),
        };
        let followers = sample.follower_weights.iter().enumerate().filter(|it| *it.1 > 0);
        let followers = followers.filter_map(|(at, &weight)| Some((follower(at)?, weight)));
        let all = [(primary.unwrap_or(&plain), sample.primary_weight.unwrap_or(1))]
            .into_iter()
            .chain(followers);
        let weigh = |(counter, weight): (&CounterDescriptor, u64)| {
            (event_type(counter), weight.saturating_mul(counter.unit_multiplier.max(1)))
        };
        all.take(MAX_COUNTERS).map(weigh).collect()
    }
}

/// The sample's stack. Many profilers give only names, so such frames get synthetic addresses.
pub fn stack(
    sample: &StackSample,
    state: &mut IncrementalState,
    synthesizer: &mut Synthesizer,
) -> Shared<Stack> {
    let mut frames: Vec<_> = match &sample.callstack {
        Some(inline) => {
            inline.frames.iter().rev().map(|it| inline_frame(it, synthesizer)).collect()
        }
        None => {
            let interned = state.stack(sample.callstack_iid, Verdict::Whole);
            interned
                .iter()
                .flat_map(|it| &it.frames)
                .map(|it| with_address(it, synthesizer))
                .collect()
        }
    };
    if !frames.is_empty() && (!sample.unwind_error.is_empty() || sample.unwind_error_iid != 0) {
        frames.push(synthesizer.frame(Synthesizer::NO_LIBRARY, Stack::TRUNCATED));
    }
    synthesizer.stack(&frames)
}

fn inline_frame(frame: &schema::InlineFrame, synthesizer: &mut Synthesizer) -> Shared<Frame> {
    let name = text(&frame.function_name);
    let line = (!frame.source_file.is_empty()).then(|| Line {
        function: name.as_str().into(),
        file: text(&frame.source_file).into(),
        number: frame.line_number,
    });
    synthesizer.frame_with_lines(Synthesizer::NO_LIBRARY, &name, line.as_slice())
}

fn with_address(frame: &Shared<Frame>, synthesizer: &mut Synthesizer) -> Shared<Frame> {
    let path = match &frame.mapping {
        Some(_) if frame.address != 0 => return frame.clone(),
        Some(mapping) => &mapping.image.path,
        None => Synthesizer::NO_LIBRARY,
    };
    synthesizer.frame_with_lines(path, &frame.name(), &frame.lines)
}
