//! Reads the text that Instruments' Edit > Deep Copy puts on the clipboard. Each node of the call
//! tree is a row of `WEIGHT PERCENT SELF NAME`, with the name indented by its depth.
//!
//! The top rows are processes and threads, if the tree was separated by those.

use super::tree::{Indentation, Node, TreeReader};
use super::{split_process, split_thread};
use crate::text::{self, Comma, Lines};
use crate::{EventType, ReadError, Reader, Source, Synthesizer};

const EXPECTED: &str =
    "a row of a weight with a known unit, a percentage, a self weight and a name";
const MILLISECOND: u64 = 1_000_000;

/// What the weights of a tree measure.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quantity {
    Time,
    Cycles,
    Bytes,
}

/// What a unit measures, and its size in nanoseconds, cycles or bytes.
fn unit(name: &str) -> Option<(Quantity, u64)> {
    Some(match name {
        "h" | "hr" => (Quantity::Time, 3_600_000 * MILLISECOND),
        "min" => (Quantity::Time, 60_000 * MILLISECOND),
        "s" => (Quantity::Time, 1000 * MILLISECOND),
        "ms" => (Quantity::Time, MILLISECOND),
        // The micro sign, the Greek mu, and the replacement character that a legacy encoding
        // leaves.
        "\u{b5}s" | "\u{3bc}s" | "\u{fffd}s" | "us" => (Quantity::Time, 1000),
        "ns" => (Quantity::Time, 1),
        "Tc" => (Quantity::Cycles, 1_000_000_000_000),
        "Gc" => (Quantity::Cycles, 1_000_000_000),
        "Mc" => (Quantity::Cycles, 1_000_000),
        "Kc" | "kc" => (Quantity::Cycles, 1000),
        "cycles" | "cycle" | "c" => (Quantity::Cycles, 1),
        "GB" | "GiB" => (Quantity::Bytes, 1 << 30),
        "MB" | "MiB" => (Quantity::Bytes, 1 << 20),
        "KB" | "KiB" => (Quantity::Bytes, 1 << 10),
        "Bytes" | "bytes" | "Byte" => (Quantity::Bytes, 1),
        _ => return None,
    })
}

/// Whether `start`, the first bytes of a file, looks like a Deep Copy.
pub fn recognizes(start: &[u8]) -> bool {
    text::any_early_line(start, |line| is_heading(line) || Row::parse(line).is_some())
}

/// Parses the whole tree, and returns a reader of its samples.
pub fn open(source: Source<'_>) -> Result<Box<dyn Reader>, ReadError> {
    let (mut rows, is_unfinished) = read_rows(Lines::new(source()?))?;
    let quantity = rows.iter().find(|it| it.total > 0).map_or(Quantity::Time, |it| it.quantity);
    let (name, unit) = match quantity {
        Quantity::Time => ("cpu", "nanoseconds"),
        Quantity::Cycles => ("cycles", "cycles"),
        Quantity::Bytes => ("space", "bytes"),
    };
    match quantity {
        Quantity::Bytes => subtract_children(&mut rows),
        _ => estimate_counts(&mut rows, quantity),
    }
    let is_truncated = is_unfinished || lacks_rows(&rows);
    TreeReader::open(EventType::imported(name, unit), nodes(&rows), is_truncated)
}

fn is_heading(line: &str) -> bool {
    let starts = ["Weight", "Running Time", "Bytes Used", "Cycles"];
    starts.iter().any(|it| line.trim_start().starts_with(it)) && line.contains("Symbol Name")
}

struct Row {
    quantity: Quantity,
    /// The weight of the node with its descendants, in nanoseconds, cycles or bytes.
    total: u64,
    /// The weight of the node alone, in the same unit.
    own: u64,
    /// The number of samples or allocations.
    count: u64,
    indent: usize,
    name: String,
    /// The index of the parent's row.
    parent: Option<usize>,
}

/// Takes a number from the start of `text`, and returns it in billionths. Instruments never prints
/// three decimals, so the comma in `1,234` separates thousands.
fn take_number(text: &mut &str) -> Option<u128> {
    let rest = text.trim_start();
    let is_part = |it: char| it.is_ascii_digit() || ".,'\u{2019}\u{a0}\u{202f}".contains(it);
    let number = rest[..rest.find(|it| !is_part(it)).unwrap_or(rest.len())].trim_end();
    *text = &rest[number.len()..];
    text::billionths(number, Comma::Thousands)
}

fn take_unit(text: &mut &str) -> Option<(Quantity, u64)> {
    let rest = text.strip_prefix([' ', '\u{a0}', '\u{202f}']).unwrap_or(text);
    let (word, rest) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
    unit(word).inspect(|_| *text = rest)
}

fn scaled(billionths: u128, size: u64) -> Option<u64> {
    text::rounded(billionths.checked_mul(size.into())?)
}

impl Row {
    fn parse(mut rest: &str) -> Option<Self> {
        let (total, (quantity, size)) = (take_number(&mut rest)?, take_unit(&mut rest)?);
        let total = scaled(total, size)?;
        let mut after = rest;
        let percent = take_number(&mut after).and(after.trim_start().strip_prefix('%'));
        rest = percent.or(rest.starts_with('\t').then_some(rest))?;

        let (mut own, mut count) = (0, 0);
        if let Some(after) = rest.trim_start().strip_prefix(['-', '\u{2013}', '\u{2014}']) {
            rest = after;
        } else {
            match (take_number(&mut rest)?, take_unit(&mut rest), quantity) {
                (0, ..) => {}
                (number, None, Quantity::Time) => own = scaled(number, MILLISECOND)?,
                (number, None, Quantity::Bytes) => count = scaled(number, 1)?,
                (number, unit, _) => own = scaled(number, unit.filter(|it| it.0 == quantity)?.1)?,
            }
        }
        // Versions of Instruments differ in the columns before the name, and pasting may turn tabs
        // into spaces.
        let is_parted = rest.split_once('\t').map_or(rest.starts_with(' '), |it| it.0.trim() == "");
        let indented = rest.rsplit('\t').next().filter(|_| is_parted)?;
        let name = Some(indented.trim_start()).filter(|it| !it.is_empty())?;
        let indent = indented[..indented.len() - name.len()].chars().count();
        let name = name.replace('\u{a0}', " ");
        Some(Self { quantity, total, own, count, indent, name, parent: None })
    }
}

/// Parses all rows. Also returns whether the text ends in the middle of a row.
fn read_rows(mut lines: Lines<'_>) -> Result<(Vec<Row>, bool), ReadError> {
    let (mut rows, mut indentation) = (Vec::new(), Indentation::new(1));
    let (mut quantity, mut has_begun) = (None, false);
    while lines.advance()? {
        let line = lines.text();
        if let Some(mut row) = Row::parse(line) {
            if row.total > 0 && *quantity.get_or_insert(row.quantity) != row.quantity {
                return Err(lines.error(
                    "its unit measures something else than the rows above; convert each tree alone",
                ));
            }
            row.parent = indentation.add(row.indent, &lines)?;
            rows.push(row);
            has_begun = true;
        } else if is_heading(line) {
            let is_own = |it: &str| it == "Count" || it.starts_with("Self") && !it.contains('#');
            let ends_with_names = line.trim_end_matches('s').ends_with("Symbol Name");
            if !ends_with_names || line.split('\t').nth(1).is_some_and(|it| !is_own(it.trim())) {
                return Err(lines.error(
                    "the self weight must come second and the name last; hide other columns, and copy again",
                ));
            }
            indentation.restart();
            has_begun = true;
        } else if line.is_empty() || line.starts_with('#') {
            continue;
        } else if lines.is_unfinished() && !rows.is_empty() {
            return Ok((rows, true));
        } else if has_begun || line.contains("%\t") {
            return Err(lines.unexpected(EXPECTED));
        }
    }
    if !has_begun {
        let cause =
            "it has no call tree; in Instruments, select the top rows and choose Edit > Deep Copy";
        return Err(ReadError::Invalid(cause.to_owned()));
    }
    Ok((rows, false))
}

/// Computes each row's own weight and count. An allocation tree gives only totals.
fn subtract_children(rows: &mut [Row]) {
    for index in 0..rows.len() {
        let Row { total, count, parent, .. } = rows[index];
        rows[index].own = total;
        if let Some(parent) = parent.map(|it| &mut rows[it]) {
            parent.own = parent.own.saturating_sub(total);
            parent.count = parent.count.saturating_sub(count);
        }
    }
    rows.iter_mut().for_each(|it| it.count = it.count.max(1));
}

/// Estimates each row's number of samples. The copy has no counts, but outputs that count samples
/// must keep its proportions. Instruments takes a sample every million nanoseconds or cycles, or
/// ten times as often in its high-frequency mode.
fn estimate_counts(rows: &mut [Row], quantity: Quantity) {
    let least =
        rows.iter().map(|it| it.own).filter(|&it| it > 0 && quantity == Quantity::Time).min();
    let interval = if least.is_some_and(|it| it < MILLISECOND) { 100_000 } else { 1_000_000 };
    for row in rows {
        row.count = (row.own.saturating_add(interval / 2) / interval).max(1);
    }
}

/// Whether rows are missing: the last tree's own weights add up to less than its total, by more
/// than rounding explains.
fn lacks_rows(rows: &[Row]) -> bool {
    let Some(root) = rows.iter().rposition(|it| it.parent.is_none()) else { return false };
    let sum: u128 = rows[root..].iter().map(|it| u128::from(it.own)).sum();
    sum * 100 < u128::from(rows[root].total) * 98
}

fn nodes(rows: &[Row]) -> Vec<Node> {
    // A sibling of a thread's row is a thread even if it has no id, and their parent is a process.
    let mut has_threads = vec![false; rows.len()];
    for parent in rows.iter().filter_map(|it| split_thread(&it.name).and(it.parent)) {
        has_threads[parent] = rows[parent].parent.is_none();
    }
    let (mut synthesizer, mut nodes) = (Synthesizer::default(), Vec::<Node>::new());
    for (index, Row { name, parent, count, own, .. }) in rows.iter().enumerate() {
        let mut frame = None;
        let thread = match (*parent, split_process(name), split_thread(name)) {
            (None, Some((name, pid)), _) => synthesizer.thread(pid, name, 0, ""),
            (None, ..) if has_threads[index] => synthesizer.thread(0, name, 0, ""),
            (None, _, Some((name, tid))) => synthesizer.thread(0, "", tid, name),
            (Some(parent), _, thread) if has_threads[parent] => {
                let (process, (name, tid)) =
                    (&nodes[parent].thread.process, thread.unwrap_or((name, 0)));
                synthesizer.thread(process.pid, &process.name, tid, name)
            }
            _ => {
                frame = Some(super::frame(&mut synthesizer, Synthesizer::NO_LIBRARY, name, None));
                parent
                    .map_or_else(|| synthesizer.thread(0, "", 0, ""), |it| nodes[it].thread.clone())
            }
        };
        nodes.push(Node { parent: *parent, thread, frame, count: *count, weight: *own });
    }
    nodes
}

#[test]
fn a_damaged_copy_is_read_or_refused() {
    let text = "\
Weight\tSelf Weight\t\tSymbol Name
1.00 min  100.0%\t0 s\t \tApp (12)
1.00 min  100.0%\t-\t \t Main Thread  0x1ee7
60,00 s  100,0 %\t59.90 s\t \t  main
100.00 ms  0.1%\t100000.00 µs\t \t   a::_$LT$b$GT$::h0123456789abcdef
";
    crate::damage::assert_survives_damage(text, recognizes, open);
}
