//! Translates between ringtap's event model and Perfetto's messages, in both directions.

use std::ops::Range;

use super::schema::{self, TrackEvent};
use crate::record::{software, source};
use crate::{Arch, Clock, Cut, EventType, Header, Loss, OffCpu, Process, Rate, Verdict, labels};

/// What Perfetto calls the kernel's mapping.
pub const KERNEL_PATH: &str = "/kernel";
pub const UNKNOWN_PATH: &str = "[unknown]";
/// The category of the track events that ringtap writes.
const CATEGORY: &[u8] = b"ringtap";
const MARKER_CATEGORY: &[u8] = b"marker";
const CGROUP_PREFIX: &str = "cgroup=";
/// The range of ringtap's sequence ids. They are large and random, so that its traces can be
/// concatenated with each other and with a system trace, whose ids are small.
pub const OWN_SEQUENCES: Range<u32> = 1 << 24..1 << 28;
const FINGERPRINT_KEY: &str = "android_build_fingerprint";
const SDK_KEY: &str = "android_sdk_version";

/// Values of Perfetto's `Counter` enum, each with its `perf_event_attr` type and config.
const COUNTERS: [(u32, (u32, u64)); 6] = [
    (1, (source::SOFTWARE, software::CPU_CLOCK)),
    (3, (source::SOFTWARE, software::TASK_CLOCK)),
    (2, (source::SOFTWARE, 2)),
    (4, (source::SOFTWARE, software::CONTEXT_SWITCHES)),
    (10, (source::HARDWARE, 0)),
    (11, (source::HARDWARE, 1)),
];

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn clock_id(clock: Clock) -> u32 {
    match clock {
        Clock::Realtime => 1,
        Clock::Monotonic => 3,
        Clock::MonotonicRaw => 5,
        Clock::Boottime => 6,
    }
}

pub fn timebase(event: &EventType) -> schema::Timebase {
    let mut timebase = schema::Timebase { name: event.name.clone(), ..Default::default() };
    match event.rate {
        Rate::Frequency(frequency) => timebase.frequency = frequency,
        Rate::Period(period) => timebase.period = period,
    }
    match COUNTERS.iter().find(|it| event.is_clock() && it.1 == (event.source, event.config)) {
        Some(&(counter, _)) => timebase.counter = counter,
        None => {
            timebase.raw_event =
                Some(schema::RawEvent { r#type: event.source, config: event.config })
        }
    }
    timebase
}

pub fn event_type(timebase: &schema::Timebase) -> EventType {
    let (source, config) = match (&timebase.raw_event, &timebase.tracepoint) {
        (Some(raw), _) => (raw.r#type, raw.config),
        (_, Some(_)) => (source::TRACEPOINT, 0),
        _ if timebase.counter == 0 => COUNTERS[0].1,
        _ => COUNTERS
            .iter()
            .find(|it| it.0 == timebase.counter)
            .map_or((source::RAW, timebase.counter.into()), |it| it.1),
    };
    let names = [Some(&timebase.name), timebase.tracepoint.as_ref().map(|it| &it.name)];
    let name = names.into_iter().flatten().find(|it| !it.is_empty()).cloned();
    let name = name.unwrap_or_else(|| EventType::usual_name(source, config));
    EventType {
        unit: None,
        name: name.clone(),
        source,
        config,
        rate: if timebase.period > 0 {
            Rate::Period(timebase.period)
        } else {
            Rate::Frequency(timebase.frequency)
        },
        user: !name.ends_with(":k"),
        kernel: !name.ends_with(":u"),
    }
}

pub fn system_info(header: &Header) -> schema::SystemInfo {
    let utsname = schema::Utsname {
        sysname: "Linux".to_owned(),
        release: header.kernel_release.clone(),
        machine: header.arch.name().to_owned(),
    };
    schema::SystemInfo {
        utsname: Some(utsname),
        android_build_fingerprint: header.value(FINGERPRINT_KEY).unwrap_or_default().to_owned(),
        android_sdk_version: header.value(SDK_KEY).and_then(|it| it.parse().ok()).unwrap_or(0),
        num_cpus: header.cpus,
    }
}

pub fn describe_system(system: schema::SystemInfo, header: &mut Header) {
    let Some(names) = system.utsname else { return };
    header.arch = Arch::from_name(&names.machine).unwrap_or_default();
    (header.kernel_release, header.cpus) = (names.release, system.num_cpus);
    if !system.android_build_fingerprint.is_empty() {
        header.set_value(FINGERPRINT_KEY, system.android_build_fingerprint);
        header.set_value(SDK_KEY, system.android_sdk_version.to_string());
    }
}

/// The app's metadata, the command lines and the labels, as trace attributes. A recording is written
/// as a trace and converted from that, so the trace must carry what the other formats need.
pub fn attributes(header: &Header) -> Option<schema::TraceAttributes> {
    let of_app = Header::APP_KEYS.into_iter().filter_map(|key| Some((key, header.value(key)?)));
    let prefixes = [Header::COMMAND_LINE_PREFIX, labels::METADATA_PREFIX];
    let entries = header.metadata.iter().map(|(key, value)| (&key[..], &value[..]));
    let attribute = of_app
        .chain(entries.filter(|it| prefixes.iter().any(|prefix| it.0.starts_with(prefix))))
        .map(|(key, value)| schema::Attribute { key: key.into(), string_value: value.into() });
    Some(schema::TraceAttributes { attribute: attribute.collect() })
        .filter(|it| !it.attribute.is_empty())
}

pub fn add_metadata(attributes: &schema::TraceAttributes, header: &mut Header) {
    for attribute in &attributes.attribute {
        let (key, value) = (text(&attribute.key), text(&attribute.string_value));
        if Header::APP_KEYS.contains(&&key[..]) {
            header.set_value(&key, value);
        } else if key.starts_with(Header::COMMAND_LINE_PREFIX) {
            header.metadata.push((key, value));
        }
    }
}

/// A header with only the labels among `attributes`, if there are any.
pub fn labels_of(attributes: &schema::TraceAttributes) -> Option<Header> {
    let all = attributes.attribute.iter().map(|it| (text(&it.key), text(&it.string_value)));
    let metadata: Vec<_> = all.filter(|it| it.0.starts_with(labels::METADATA_PREFIX)).collect();
    (!metadata.is_empty()).then(|| Header { metadata, ..Header::default() })
}

/// The closest value of Perfetto's `StackUnwindError`. Each verdict has a different one, so that it
/// can be read back.
pub fn unwind_error(verdict: Verdict) -> u32 {
    match verdict {
        Verdict::Whole => 0,
        Verdict::Joined => 1,                       // NONE
        Verdict::Cut(Cut::StackCopyExhausted) => 2, // MEMORY_INVALID
        Verdict::Cut(Cut::NoFramePointer) => 3,     // UNWIND_INFO
        Verdict::Cut(Cut::UnsupportedRule) => 4,    // UNSUPPORTED
        Verdict::Cut(Cut::UnmappedAddress) => 5,    // INVALID_MAP
        Verdict::Cut(Cut::TooDeep) => 6,            // MAX_FRAMES_EXCEEDED
        Verdict::Cut(Cut::NoProgress) => 7,         // REPEATED_FRAME
        Verdict::Cut(Cut::ImageUnreadable) => 8,    // INVALID_ELF
        Verdict::Cut(Cut::StackUnreadable) => 9,    // SYSTEM_CALL
        Verdict::Cut(Cut::Unexplained) => 10,       // THREAD_TIMEOUT
        Verdict::Cut(Cut::NotSampled) => 11,        // THREAD_DOES_NOT_EXIST
        Verdict::Cut(Cut::Process32Bit) => 12,      // BAD_ARCH
    }
}

pub fn verdict(error: u32) -> Verdict {
    Verdict::all()
        .find(|&verdict| unwind_error(verdict) == error)
        .unwrap_or(Verdict::Cut(Cut::UnsupportedRule))
}

/// Encodes a process. Its cgroup is stored as a command-line argument, because a process label
/// would need a track descriptor. Perfetto takes a second descriptor for a process, as a merged
/// trace would have, to mean that the pid was reused.
pub fn process_entry(process: &Process) -> schema::Process {
    let mut cmdline = vec![process.name.clone().into_bytes()];
    if !process.cgroup.is_empty() {
        cmdline.push(format!("{CGROUP_PREFIX}{}", process.cgroup).into_bytes());
    } else if process.name.contains(' ') {
        cmdline.push(Vec::new()); // Perfetto cuts a lone argument at its first space
    }
    schema::Process { pid: process.pid, ppid: process.parent, cmdline, uid: process.uid }
}

pub fn process(entry: &schema::Process) -> Process {
    let argument = |index: usize| entry.cmdline.get(index).map(|it| text(it)).unwrap_or_default();
    let cgroup = argument(1).strip_prefix(CGROUP_PREFIX).unwrap_or_default().to_owned();
    Process { pid: entry.pid, parent: entry.ppid, name: argument(0), uid: entry.uid, cgroup }
}

pub fn is_ours(event: &TrackEvent) -> bool {
    let is_marker = event.legacy_event.as_ref().is_some_and(|it| it.duration_us.is_some());
    event.categories.iter().any(|it| it == CATEGORY || is_marker && it == MARKER_CATEGORY)
}

pub fn off_cpu_name(off_cpu: OffCpu) -> &'static str {
    if off_cpu.preempted { "Preempted" } else { "Sleeping" }
}

/// The event that begins a slice called `name` on a thread's track, or that ends one if `name` is
/// `None`. It identifies the thread by pid and tid, to avoid a track descriptor: see
/// [`process_entry`].
pub fn slice((pid_override, tid_override): (u32, u32), name: Option<&str>) -> TrackEvent {
    TrackEvent {
        r#type: if name.is_some() { schema::TYPE_SLICE_BEGIN } else { schema::TYPE_SLICE_END },
        categories: vec![CATEGORY.into()],
        name: name.unwrap_or_default().into(),
        legacy_event: Some(schema::LegacyEvent {
            pid_override,
            tid_override,
            ..Default::default()
        }),
        ..TrackEvent::default()
    }
}

/// A marker, as one event with a duration. With separate end events, overlapping markers would get
/// each other's ends.
pub fn marker(
    (pid_override, tid_override): (u32, u32),
    name: &str,
    nanoseconds: u64,
) -> TrackEvent {
    let (phase, duration_us) = (b'X'.into(), Some(nanoseconds / 1000));
    TrackEvent {
        categories: vec![MARKER_CATEGORY.into()],
        name: name.into(),
        legacy_event: Some(schema::LegacyEvent { phase, duration_us, pid_override, tid_override }),
        ..TrackEvent::default()
    }
}

fn name_and_count(loss: Loss) -> (&'static str, u64) {
    match loss {
        Loss::RingFull(count) => ("samples lost", count),
        Loss::Shed(count) => ("samples shed", count),
        Loss::Missed(count) => ("samples missed", count),
        Loss::SideBand(count) => ("side-band lost", count),
        Loss::Unparsed(count) => ("names unparsed", count),
        Loss::Throttled => ("throttled", 1),
    }
}

/// The instant event that records a loss.
pub fn loss_mark(track_uuid: u64, cpu: u32, loss: Loss) -> TrackEvent {
    let (name, count) = name_and_count(loss);
    let annotations = [("cpu", cpu.into()), ("count", count)];
    TrackEvent {
        r#type: schema::TYPE_INSTANT,
        track_uuid,
        categories: vec![CATEGORY.into()],
        name: name.into(),
        debug_annotations: annotations
            .map(|(name, uint_value)| schema::DebugAnnotation { name: name.into(), uint_value })
            .into(),
        legacy_event: None,
    }
}

/// The inverse of [`loss_mark`]: returns the CPU and the loss.
pub fn loss(mark: &TrackEvent) -> Option<(u32, Loss)> {
    let [cpu, count] = mark.debug_annotations.first_chunk()?.each_ref().map(|it| it.uint_value);
    let kinds = [
        Loss::RingFull(count),
        Loss::Shed(count),
        Loss::Missed(count),
        Loss::SideBand(count),
        Loss::Unparsed(count),
        Loss::Throttled,
    ];
    Some((cpu as u32, kinds.into_iter().find(|&it| name_and_count(it).0.as_bytes() == mark.name)?))
}
