//! The two text formats. A line of each is two numbers and a name, which may hold spaces.

use std::ops::Range;

fn fields(line: &str) -> Option<(&str, &str, &str)> {
    let (first, rest) = line.split_once(char::is_whitespace)?;
    let (second, name) = rest.trim_start().split_once(char::is_whitespace)?;
    Some((first, second, name.trim_start()))
}

/// A perf map's `START SIZE NAME`, in hexadecimal.
pub fn function(line: &str) -> Option<(Range<u64>, &str)> {
    let hex = |text: &str| {
        u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16).ok()
    };
    let (start, size, name) = fields(line)?;
    let start = hex(start)?;
    Some((start..start.checked_add(hex(size)?)?, name))
}

/// A marker file's `START END NAME`, in nanoseconds of the monotonic clock.
pub fn marker(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, end, name) = fields(line)?;
    let span = start.parse().ok()?..end.parse().ok()?;
    (span.start <= span.end && span.end <= i64::MAX as u64).then_some((span, name))
}
