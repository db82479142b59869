//! The events whose numbers are the same on every machine.

use ringtap_proto::record::source;

/// The events' names, indexed by `config`. Each entry has the usual name first, and then any aliases.
const HARDWARE: [&str; 10] = [
    "cpu-cycles cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branch-instructions branches",
    "branch-misses",
    "bus-cycles",
    "stalled-cycles-frontend idle-cycles-frontend",
    "stalled-cycles-backend idle-cycles-backend",
    "ref-cycles",
];
const SOFTWARE: [&str; 9] = [
    "cpu-clock",
    "task-clock",
    "page-faults faults",
    "context-switches cs",
    "cpu-migrations migrations",
    "minor-faults",
    "major-faults",
    "alignment-faults",
    "emulation-faults",
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
/// For each cache operation, the names of its accesses and of its misses.
const CACHE_RESULTS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// Each event's names, type and config.
fn spellings() -> impl Iterator<Item = (String, u32, u64)> {
    let numbered = |table: &'static [&str], source: u32| {
        table.iter().zip(0..).map(move |(names, config)| (names.to_string(), source, config))
    };
    let caches = CACHES.iter().zip(0..).flat_map(|(cache, which)| {
        CACHE_RESULTS.as_flattened().iter().zip(0u64..).map(move |(result, at)| {
            (format!("{cache}-{result}"), source::CACHE, which | (at / 2) << 8 | (at % 2) << 16)
        })
    });
    numbered(&HARDWARE, source::HARDWARE).chain(numbered(&SOFTWARE, source::SOFTWARE)).chain(caches)
}

/// Each event's usual name and type.
pub fn all() -> impl Iterator<Item = (String, u32)> {
    spellings().filter_map(|(names, source, _)| Some((names.split(' ').next()?.to_owned(), source)))
}

/// The type and config of the event with this name.
pub fn find(name: &str) -> Option<(u32, u64)> {
    let (_, source, config) =
        spellings().find(|event| event.0.split(' ').any(|it| it.eq_ignore_ascii_case(name)))?;
    Some((source, config))
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::*;

    #[test]
    fn numbers_are_those_of_the_kernels_header() {
        let tlb_store_misses = PERF_COUNT_HW_CACHE_DTLB
            | PERF_COUNT_HW_CACHE_OP_WRITE << 8
            | PERF_COUNT_HW_CACHE_RESULT_MISS << 16;
        let cases = [
            ("cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            ("ref-cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES),
            ("emulation-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_EMULATION_FAULTS),
            ("dTLB-store-misses", PERF_TYPE_HW_CACHE, tlb_store_misses),
        ];
        for (name, source, config) in cases {
            assert_eq!(super::find(name), Some((source, config.into())), "{name}");
        }
    }
}
