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
    let lost = (stats.lost() > 0).then(|| format!("{} lost", samples(stats.lost())));
    let unsampled = is_notable(unsampled_ns(stats), stats)
        .then(|| format!("{} of CPU time not sampled", seconds(unsampled_ns(stats))));
    let missing: Vec<_> = lost.into_iter().chain(unsampled).collect();
    if missing.is_empty() {
        line + ", none lost"
    } else {
        format!("{line}, {}", missing.join(", "))
    }
}

pub fn seconds(nanoseconds: u64) -> String {
    format!("{:.2} s", nanoseconds as f64 / 1e9)
}

pub fn unsampled_ns(stats: &Stats) -> u64 {
    stats.unsampled_ns.values().sum()
}

/// Whether this much of the target's CPU time is worth a word. Every recording misses a little.
pub fn is_notable(nanoseconds: u64, stats: &Stats) -> bool {
    nanoseconds >= (stats.cpu_ns.unwrap_or(0) / 20).max(50_000_000)
}

/// The samples that were lost because writing was too slow.
pub fn stalled_samples(stats: &Stats) -> u64 {
    stats.shed.saturating_sub(stats.undecodable)
}

/// The side-band records that were lost because a ring was full.
pub fn side_band_ring_full(stats: &Stats) -> u64 {
    stats.side_band_lost.saturating_sub(stats.side_band_shed + stats.side_band_undecodable)
}

/// The keys of `--stats` that can be counted from the events alone.
pub fn json(stats: &Stats) -> Value {
    let reasons: Map<_, _> =
        stats.cut.iter().map(|(it, &count)| (it.name().to_owned(), count.into())).collect();
    let unsampled: Map<_, _> =
        stats.unsampled_ns.iter().map(|(it, &time)| (it.name().to_owned(), time.into())).collect();
    json!({
        "samples": stats.samples,
        "lost": stats.lost(),
        "throttled": stats.throttled,
        "missed": stats.missed,
        "processes": stats.processes,
        "stacks": {"whole": stats.whole, "joined": stats.joined, "cut": stats.cut.values().sum::<u64>()},
        "cut_reasons": reasons,
        "unparsed_names": stats.unparsed,
        "lost_reasons": {
            "ring_full": stats.ring_full,
            "output_stalled": stalled_samples(stats),
            "undecodable": stats.undecodable,
        },
        "side_band_lost": stats.side_band_lost,
        "side_band_lost_reasons": {
            "ring_full": side_band_ring_full(stats),
            "output_stalled": stats.side_band_shed,
            "undecodable": stats.side_band_undecodable,
        },
        "unsampled_ns": stats.cpu_ns.map(|_| unsampled_ns(stats)),
        "unsampled_reasons": unsampled,
        "off_cpu_ns": {"sleeping": stats.sleeping_ns, "preempted": stats.preempted_ns},
    })
}

/// Adds the list of files to `summary`, which must be a JSON object, and writes it into `file`.
pub fn write(file: &AtomicFile, mut summary: Value, written: &[WrittenFile]) -> io::Result<()> {
    let entry = |it: &WrittenFile| json!({"path": it.destination.path.to_string_lossy(), "samples": it.samples});
    summary["files"] = written.iter().map(entry).collect();
    file.append(format!("{summary:#}\n").as_bytes())
}
