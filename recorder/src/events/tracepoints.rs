//! The tracepoints that tracefs lists.

use std::fs;
use std::path::Path;

use crate::error::Error;
use crate::machine::entries;

/// The directory of events, if it is mounted and we may read it.
pub fn directory() -> Option<&'static Path> {
    let places = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
    places.into_iter().map(Path::new).find(|place| place.read_dir().is_ok())
}

/// The tracepoint's id, which is the `config` of its event.
pub fn find(group: &str, name: &str) -> Result<u64, Error> {
    let spelling = format!("{group}:{name}");
    let Some(directory) = directory() else { return Err(Error::NoTracefs(spelling)) };
    let id = fs::read_to_string(directory.join(group).join(name).join("id"));
    id.ok().and_then(|id| id.trim().parse().ok()).ok_or(Error::UnknownEvent(spelling))
}

/// Every tracepoint, as `GROUP:NAME`.
pub fn names() -> Vec<String> {
    let Some(directory) = directory() else { return Vec::new() };
    let of_group = |group: String| {
        let events = entries(directory.join(&group));
        let events =
            events.iter().filter(|name| directory.join(&group).join(name).join("id").exists());
        events.map(|name| format!("{group}:{name}")).collect::<Vec<_>>()
    };
    entries(directory).into_iter().flat_map(of_group).collect()
}
