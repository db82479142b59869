//! Events, by the names that perf and simpleperf give them.

mod generic;
pub mod pmu;
pub mod tracepoints;

use perf_event_open_sys::bindings::PERF_COUNT_SW_CPU_CLOCK;
use ringtap_proto::record::source;
use ringtap_proto::{EventType, Rate};

use self::pmu::Pmus;
use crate::error::Error;
use crate::sys::Subject;
use crate::{attributes, cpus, fallbacks};

const DEFAULT_RATE: Rate = Rate::Frequency(1000);

/// The event that `spelling` names, as in `cpu-clock:u`, `r11`, `cpu/event=0x3c/` or
/// `sched:sched_wakeup`. Without a rate, a tracepoint is sampled each time, and others at 1 kHz.
pub fn find_event(spelling: &str, rate: Option<Rate>) -> Result<EventType, Error> {
    let is_modes = |text: &str| matches!(text, "u" | "k" | "uk" | "ku");
    let (name, modes) = match spelling.rfind([':', '/']) {
        Some(at) if is_modes(&spelling[at + 1..]) => {
            (spelling[..=at].trim_end_matches(':'), &spelling[at + 1..])
        }
        _ => (spelling, "uk"),
    };
    let raw = || {
        Some((
            source::RAW,
            u64::from_str_radix(name.strip_prefix('r')?.trim_start_matches("0x"), 16).ok()?,
        ))
    };
    let (source, config) =
        match generic::find(name).or_else(|| Pmus::system().find(name)).or_else(raw) {
            Some(found) => found,
            None => match name.split_once(':') {
                Some((group, event)) if generic::find(group).is_none() => {
                    (source::TRACEPOINT, tracepoints::find(group, event)?)
                }
                _ => return Err(Error::UnknownEvent(spelling.to_owned())),
            },
        };
    let default_rate = if source == source::TRACEPOINT { Rate::Period(1) } else { DEFAULT_RATE };
    let (user, kernel) = (modes.contains('u'), modes.contains('k'));
    Ok(EventType {
        unit: None,
        name: spelling.to_owned(),
        source,
        config,
        rate: rate.unwrap_or(default_rate),
        user,
        kernel,
    })
}

/// The default event, which every kernel has.
pub fn cpu_clock() -> EventType {
    EventType {
        unit: None,
        name: "cpu-clock".to_owned(),
        source: source::SOFTWARE,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        rate: DEFAULT_RATE,
        user: true,
        kernel: true,
    }
}

/// The names of the events that can be sampled here, by kind.
pub fn available_events() -> Vec<(&'static str, Vec<String>)> {
    let of_source = |wanted: u32| {
        let names = generic::all().filter(|event| event.1 == wanted);
        names.map(|event| event.0).filter(|name| can_sample(name)).collect()
    };
    vec![
        ("hardware", of_source(source::HARDWARE)),
        ("cache", of_source(source::CACHE)),
        ("software", of_source(source::SOFTWARE)),
        ("pmu", Pmus::system().names().into_iter().filter(|name| can_sample(name)).collect()),
        ("tracepoint", tracepoints::names()),
    ]
}

/// Whether the first or the last CPU can sample the event.
pub fn can_sample(name: &str) -> bool {
    let Ok(event) = find_event(name, None) else { return false };
    let cpus = cpus::online().unwrap_or_default();
    [cpus.first(), cpus.last()].into_iter().flatten().any(|&cpu| {
        fallbacks::open(&mut attributes::sampler(&event, 0), Subject::Task(0), cpu).is_ok()
    })
}
