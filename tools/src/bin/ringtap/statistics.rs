//! The figures at the end of a recording, on this machine or on a phone: as one line, and for `--stats`.

use std::io;
use std::time::Duration;

use ringtap_profile::output::{AtomicFile, WrittenFile};
use ringtap_profile::text::counted;
use ringtap_proto::Stats;
use serde_json::{Map, Value, json};

/// `part` as a percentage of `all`. It is rounded down, so that only the whole makes 100%.
pub fn share(part: u64, all: u64) -> String {
    let permille = (u128::from(part) * 1000).checked_div(all.into()).unwrap_or(0);
    format!("{}.{}%", permille / 10, permille % 10)
}

pub fn samples(count: u64) -> String {
    counted(count, "sample", "samples")
}

/// The first line of a recording's summary. The recorder itself passes `elapsed`, and its line also
/// counts the joined stacks.
pub fn headline(stats: &Stats, elapsed: Option<Duration>) -> String {
    let processes = counted(stats.processes, "process", "processes");
    let mut line = format!("{} from {processes}", samples(stats.samples));
    if let Some(elapsed) = elapsed {
        line += &format!(" in {:.2} s", elapsed.as_secs_f64());
    }
    line += &format!("; {} of stacks whole", share(stats.whole, stats.samples));
    if elapsed.is_some() && stats.joined > 0 {
        line += &format!(" and {} joined", share(stats.joined, stats.samples));
    }
    match stats.lost() {
        0 => line + ", none lost",
        lost => format!("{line}, {} lost", samples(lost)),
    }
}

/// The keys of `--stats` that can be counted from the events alone.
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

/// Adds the list of files to `summary`, which must be a JSON object, and writes it into `file`.
pub fn write(file: &AtomicFile, mut summary: Value, written: &[WrittenFile]) -> io::Result<()> {
    let entry = |it: &WrittenFile| json!({"path": it.destination.path.to_string_lossy(), "samples": it.samples});
    summary["files"] = written.iter().map(entry).collect();
    file.append(format!("{summary:#}\n").as_bytes())
}
