//! `--stats`.

use std::io;

use ringtap_proto::Stats;
use serde_json::{Map, Value, json};

use super::{StagedFile, Written};

/// What a stream of events shows by itself.
pub fn json(stats: &Stats) -> Value {
    let reasons: Map<_, _> =
        stats.cut.iter().map(|(it, &count)| (it.name().to_owned(), count.into())).collect();
    json!({
        "samples": stats.samples,
        "lost": stats.lost(),
        "throttled": stats.throttled,
        "missed": stats.missed,
        "processes": stats.processes,
        "stacks": {"whole": stats.whole, "joined": stats.joined, "cut": stats.cut.values().sum::<u64>()},
        "cut_reasons": reasons,
        "unparsed_names": stats.unparsed,
        "lost_reasons": {"ring_full": stats.ring_full, "output_stalled": stats.shed},
        "side_band_lost": stats.side_band_lost,
        "off_cpu_ns": {"sleeping": stats.sleeping_ns, "preempted": stats.preempted_ns},
    })
}

/// `summary` must be an object.
pub fn write(mut file: StagedFile, mut summary: Value, written: &[Written]) -> io::Result<()> {
    let entry = |it: &Written| json!({"path": it.destination.path.to_string_lossy(), "samples": it.samples});
    summary["files"] = written.iter().map(entry).collect();
    file.append(format!("{summary:#}\n").as_bytes())?;
    file.commit(None)
}
