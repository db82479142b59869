//! What the system's recorders call our events.

struct Event {
    /// The first is the only one that simpleperf knows.
    names: &'static [&'static str],
    perfetto_counter: Option<&'static str>,
}

/// Those that have several names, or that Perfetto can sample.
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

/// Perfetto's name for the counter of one of our events.
pub fn perfetto_counter(event: &str) -> Option<&'static str> {
    find(event.trim_end_matches(":u"))?.perfetto_counter
}

/// The value of `-e`, as simpleperf spells it.
pub fn simpleperf_events(list: &str) -> String {
    let events = list.split(',').map(|event| {
        let (name, modifiers) = event.split_at(event.find(':').unwrap_or(event.len()));
        format!("{}{modifiers}", find(name).map_or(name, |event| event.names[0]))
    });
    events.collect::<Vec<_>>().join(",")
}
