//! Translates ringtap's event names for simpleperf and Perfetto.

struct Event {
    /// All the names that ringtap accepts. simpleperf knows only the first.
    names: &'static [&'static str],
    /// The value of Perfetto's `Counter` enum, if traced_perf can sample the event.
    perfetto_counter: Option<&'static str>,
}

/// The events that have several names, or that Perfetto can sample.
const EVENTS: [Event; 9] = [
    Event { names: &["cpu-clock"], perfetto_counter: Some("SW_CPU_CLOCK") },
    Event { names: &["task-clock"], perfetto_counter: Some("SW_TASK_CLOCK") },
    Event { names: &["cpu-cycles", "cycles"], perfetto_counter: Some("HW_CPU_CYCLES") },
    Event { names: &["branch-instructions", "branches"], perfetto_counter: None },
    Event { names: &["stalled-cycles-frontend", "idle-cycles-frontend"], perfetto_counter: None },
    Event { names: &["stalled-cycles-backend", "idle-cycles-backend"], perfetto_counter: None },
    Event { names: &["page-faults", "faults"], perfetto_counter: None },
    Event { names: &["context-switches", "cs"], perfetto_counter: None },
    Event { names: &["cpu-migrations", "migrations"], perfetto_counter: None },
];

fn find(name: &str) -> Option<&'static Event> {
    EVENTS.iter().find(|event| event.names.contains(&name))
}

/// The name of Perfetto's `Counter` for `event`, if it has one.
pub fn perfetto_counter(event: &str) -> Option<&'static str> {
    find(event.trim_end_matches(":u"))?.perfetto_counter
}

/// Rewrites the comma-separated value of `-e` with simpleperf's event names.
pub fn simpleperf_events(list: &str) -> String {
    let events = list.split(',').map(|event| {
        let (name, modifiers) = event.split_at(event.find(':').unwrap_or(event.len()));
        format!("{}{modifiers}", find(name).map_or(name, |event| event.names[0]))
    });
    events.collect::<Vec<_>>().join(",")
}
