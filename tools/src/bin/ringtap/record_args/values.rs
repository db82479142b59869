//! Parsers for the values of options. Each error says what would be right.

use std::time::Duration;

use ringtap_proto::Clock;
use ringtap_proto::record::{CallGraph, MAX_STACK_COPY, parse_cpu_list};
use ringtap_unwinder::Stepper;

pub fn positive(text: &str) -> Result<u64, &'static str> {
    let number = text.parse().ok().filter(|number| (1..=i64::MAX as u64).contains(number));
    number.ok_or("give a whole number of at least 1, such as 1000")
}

pub fn id(text: &str) -> Result<u32, &'static str> {
    text.parse()
        .ok()
        .filter(|id| (1..=i32::MAX as u32).contains(id))
        .ok_or("give a number above 0, as ps shows it")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text
        .parse()
        .ok()
        .filter(|&seconds| seconds < 1e9)
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration
        .filter(|it| it.as_millis() > 0)
        .ok_or("give a number of seconds above 0, such as 10 or 0.5")
}

pub fn pages(text: &str) -> Result<usize, &'static str> {
    let pages =
        text.parse().ok().filter(|pages: &usize| pages.is_power_of_two() && *pages <= 1 << 18);
    pages.ok_or("give a power of two up to 262144, such as 1024")
}

/// Bytes, with K, M or G for powers of 1024.
pub fn size(text: &str) -> Result<u64, &'static str> {
    let (number, unit) =
        text.split_at(text.find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g"]
        .iter()
        .position(|it| *it == unit.to_lowercase().trim_end_matches(['i', 'b']));
    let bytes = power
        .zip(number.parse::<f64>().ok())
        .map(|(power, number)| (number * 1024f64.powi(power as i32)) as u64);
    bytes.filter(|&bytes| bytes > 0).ok_or("give a size above 0, such as 500K, 100M or 2G")
}

pub fn call_graph(text: &str) -> Result<CallGraph, String> {
    match text.split_once(',') {
        None if text == "fp" => Ok(CallGraph::FramePointers),
        None if text == "dwarf" => Ok(CallGraph::Dwarf(None)),
        Some(("dwarf", bytes)) => match bytes.parse::<u32>() {
            Ok(bytes @ 8..=65536) => {
                Ok(CallGraph::Dwarf(Some(bytes.next_multiple_of(8).min(MAX_STACK_COPY))))
            }
            _ => Err(format!("the kernel copies between 8 and {MAX_STACK_COPY} bytes of stack")),
        },
        _ => Err("choose dwarf, dwarf,BYTES or fp".to_owned()),
    }
}

#[derive(Clone)]
pub struct CpuList(pub Vec<u32>);

pub fn cpus(text: &str) -> Result<CpuList, &'static str> {
    parse_cpu_list(text).map(CpuList).ok_or("give CPU numbers and ranges, such as 0,2-3")
}

pub fn stepper(text: &str) -> Result<Stepper, &'static str> {
    match text {
        "framehop" => Ok(Stepper::Framehop),
        "builtin" => Ok(Stepper::Builtin),
        _ => Err("choose framehop or builtin"),
    }
}

pub fn clock(text: &str) -> Result<Clock, &'static str> {
    let name = text.to_lowercase();
    let name = name.trim_start_matches("clock_");
    let short = |clock| match clock {
        Clock::Monotonic => "mono",
        Clock::Boottime => "boot",
        Clock::MonotonicRaw => "raw",
        Clock::Realtime => "real",
    };
    let clock = Clock::ALL
        .into_iter()
        .find(|&it| it.name() == name || short(it) == name || (it as u32).to_string() == name);
    clock.ok_or("choose monotonic, boottime, monotonic_raw or realtime")
}

pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.is_empty());
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("give KEY=VALUE")
}

/// The events in a list. A comma between slashes, as in `cpu/event=1,umask=2/`, does not end one.
pub fn events(list: &str) -> impl Iterator<Item = &str> {
    let mut in_terms = false;
    list.split(move |character| {
        in_terms ^= character == '/';
        character == ',' && !in_terms
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units() {
        assert_eq!(
            ["7", "2K", "1.5m", "3MiB", "1GB"].map(|it| size(it).unwrap()),
            [7, 2048, 3 << 19, 3 << 20, 1 << 30]
        );
        assert!(["", "M", "0", "-1K", "1T", "1,5M"].iter().all(|it| size(it).is_err()));
    }

    #[test]
    fn commas_between_slashes_belong_to_one_event() {
        assert_eq!(
            events("a:u,cpu/event=1,umask=2/k,b").collect::<Vec<_>>(),
            ["a:u", "cpu/event=1,umask=2/k", "b"]
        );
    }
}
