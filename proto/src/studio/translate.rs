//! Translates between ringtap's event model and simpleperf's messages, in both directions.

use super::schema::{self, MetaInfo, UnwindingResult};
use crate::{ArtPart, Cut, EventType, Header, Image, Language, Verdict};

/// The path of the addresses that lie in no mapping.
pub const UNKNOWN_PATH: &str = "unknown";
/// Studio shows a thread's CPU time only for an event of exactly this name.
const CPU_CLOCK: &str = "cpu-clock";

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn meta_info(header: &Header) -> MetaInfo {
    let mut event_type: Vec<_> = header.events.iter().map(|it| it.name.clone()).collect();
    // Rename the clock: pprof calls it `cpu`, and an app that may not sample the kernel has
    // `cpu-clock:u`.
    let is_cpu_clock = |it: &EventType| {
        it.is_clock() && matches!(it.name.split(':').next(), Some(CPU_CLOCK | "cpu"))
    };
    if !event_type.iter().any(|it| it == CPU_CLOCK)
        && let Some(index) = header.events.iter().position(is_cpu_clock)
    {
        event_type[index] = CPU_CLOCK.to_owned();
    }
    let [app_package_name, app_type, android_sdk_version, android_build_type] = Header::APP_KEYS
        .map(|key| header.value(key).filter(|it| !it.is_empty()).map(str::to_owned));
    MetaInfo {
        event_type,
        app_package_name,
        app_type,
        android_sdk_version,
        android_build_type,
        trace_offcpu: header.traces_off_cpu(),
    }
}

pub fn header(meta_info: MetaInfo) -> Header {
    let MetaInfo { app_package_name, app_type, android_sdk_version, android_build_type, .. } =
        meta_info;
    let values = [app_package_name, app_type, android_sdk_version, android_build_type];
    let metadata =
        Header::APP_KEYS.iter().zip(values).filter_map(|(&key, it)| Some((key.to_owned(), it?)));
    let events = meta_info.event_type.iter().map(|name| match name.split(':').next() {
        _ if meta_info.trace_offcpu && name == EventType::OFF_CPU => EventType::off_cpu(),
        Some(CPU_CLOCK | "task-clock") => EventType::imported(name, "nanoseconds"),
        Some("cpu-cycles" | "cycles") => EventType::imported(name, "cycles"),
        _ => EventType::imported(name, "count"),
    });
    Header {
        events: events.collect(),
        metadata: metadata.collect(),
        cpus: 1,
        // The writer has already demangled the names, and hidden or kept ART's frames as the user
        // asked.
        is_imported: false,
        ..Header::default()
    }
}

/// As in simpleperf, methods that were compiled ahead of time count as native.
pub fn execution_type(image: &Image) -> i32 {
    match image.art_part() {
        Some(ArtPart::Dex) => schema::INTERPRETED_JVM_METHOD,
        Some(ArtPart::Jit) => schema::JIT_JVM_METHOD,
        _ if image.language() == Some(Language::Java) => schema::JIT_JVM_METHOD,
        _ => schema::NATIVE_METHOD,
    }
}

/// The closest error codes of simpleperf and libunwindstack. Each reason has a different pair, so
/// that it can be read back.
pub fn unwinding_result(verdict: Verdict) -> Option<UnwindingResult> {
    let Verdict::Cut(cut) = verdict else { return None };
    let (error_code, raw_error_code) = match cut {
        Cut::StackCopyExhausted => (2, 1), // NOT_ENOUGH_STACK, MEMORY_INVALID
        Cut::StackUnreadable => (3, 1),    // MEMORY_INVALID
        Cut::NoFramePointer => (4, 2),     // UNWIND_INFO
        Cut::UnmappedAddress => (5, 4),    // INVALID_MAP
        Cut::TooDeep => (6, 5),            // MAX_FRAMES_EXCEEDED
        Cut::NoProgress => (7, 6),         // REPEATED_FRAME
        Cut::ImageUnreadable => (8, 7),    // INVALID_ELF
        Cut::UnsupportedRule => (1, 3),    // UNKNOWN, UNSUPPORTED
        Cut::NotSampled => (1, 8),         // UNKNOWN, THREAD_DOES_NOT_EXIST
        Cut::Process32Bit => (1, 11),      // UNKNOWN, BAD_ARCH
        Cut::Unexplained => (1, 0),        // UNKNOWN, NONE
    };
    Some(UnwindingResult { raw_error_code, error_code })
}

pub fn verdict(result: Option<UnwindingResult>) -> Verdict {
    let failure = result.filter(|it| it.error_code != 0);
    Verdict::all()
        .find(|&verdict| unwinding_result(verdict) == failure)
        .unwrap_or(Verdict::Cut(Cut::Unexplained))
}
