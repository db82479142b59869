//! A report for people.

use std::io::{self, Write};

use ringtap_profile::text::counted;
use ringtap_proto::summary::{FileNames, Sum, grouped, percent, printable, shortened};
use unicode_width::UnicodeWidthStr;

use crate::options::{By, Order};
use crate::report::{Report, Totals};
use crate::rows::{Relation, Row, Rows};

/// The library column is left out if it would leave names less than this many columns.
const NAME_ROOM: usize = 40;
/// The widest library column on a terminal.
const MAX_LIBRARY: usize = 20;

/// A line of the table. The default is a blank line.
#[derive(Default)]
struct Line {
    figures: Vec<String>,
    library: String,
    /// What comes before the name: the branches of a tree, or "called by".
    prefix: String,
    name: String,
    /// What comes after the name: how often it calls itself.
    suffix: String,
}

struct Layout<'a> {
    report: &'a Report,
    order: Order,
    file_names: FileNames,
    /// Whether there are columns for the time asleep and the time preempted.
    has_states: bool,
    lines: Vec<Line>,
}

pub fn write(out: &mut dyn Write, report: &Report, rows: &Rows, columns: usize) -> io::Result<()> {
    write_heading(out, report, columns)?;
    let Sum { weight, off_cpu, .. } = report.tree.total();
    if !rows.rows.is_empty() {
        let file_names = FileNames::of_places(&report.tree.places);
        let has_states = report.has_whole_places()
            && !report.tree.compares
            && (off_cpu == weight || report.preempted() > 0);
        let mut table =
            Layout { report, order: rows.order, file_names, has_states, lines: Vec::new() };
        table.add_titles(report.options.by);
        for row in &rows.rows {
            table.add_with_related(row);
        }
        writeln!(out)?;
        table.write(out, columns)?;
    }
    if rows.hidden > 0 {
        let more = counted(rows.hidden as u64, "more row", "more rows");
        writeln!(out)?;
        write_wrapped(out, &format!("{more}; {}.", advice(rows)), columns)?;
    }
    if report.options.trims_waits && off_cpu > 0 {
        let text = "Time off the CPU counts for the program's own function that waited; --tree shows in what.";
        writeln!(out)?;
        write_wrapped(out, text, columns)?;
    }
    Ok(())
}

pub fn write_heading(out: &mut dyn Write, report: &Report, columns: usize) -> io::Result<()> {
    heading(report).iter().try_for_each(|line| write_wrapped(out, &printable(line), columns))
}

/// How to see the hidden rows.
fn advice(rows: &Rows) -> String {
    let options = match (rows.rows.len() == rows.limits.rows, rows.limits.percent > 0.0) {
        (true, true) => "-n 0 --min-percent 0",
        (true, false) => "-n 0",
        (false, _) => "--min-percent 0",
    };
    let others =
        if rows.order == Order::Own { ". See also --sort total, --tree and --callers" } else { "" };
    format!("{options} shows all{others}")
}

fn width(text: &str) -> usize {
    text.width()
}

pub fn write_wrapped(out: &mut dyn Write, text: &str, columns: usize) -> io::Result<()> {
    let mut line = String::new();
    for word in text.split_inclusive(' ') {
        if !line.is_empty() && width(&line) + width(word.trim_end()) > columns {
            writeln!(out, "{}", std::mem::take(&mut line).trim_end())?;
        }
        line += word;
    }
    writeln!(out, "{line}")
}

fn heading(report: &Report) -> Vec<String> {
    let mut lines = describe("", &report.main);
    if let Some(base) = &report.base {
        lines.extend(describe("Base ", base));
        let [amount, share] = change(report, report.tree.total());
        lines.push(match report.tree.is_normalized {
            true => "The base is scaled to the same total, so this compares shares.".to_owned(),
            false => format!("Change: {amount} ({share}). Percentages are of the base's total."),
        });
    }
    lines
}

fn describe(role: &str, totals: &Totals) -> Vec<String> {
    let Totals { name, measure, sum, cut, selected, filtered, lost, records_losses, .. } = totals;
    let read = selected.saturating_add(*filtered);
    let mut facts = Vec::new();
    if *filtered > 0 {
        facts.push(format!(
            "selected: {} of {}",
            percent(*selected, read),
            counted(read, "sample", "samples")
        ));
    }
    let cut_share = match (percent(cut.samples, sum.samples), percent(cut.weight, sum.weight)) {
        (by_count, by_weight) if by_count == by_weight => by_count,
        (by_count, by_weight) => format!("{by_count} of samples, {by_weight} by weight"),
    };
    let faults = [
        ("cut stacks", cut.samples, cut_share),
        ("lost samples", *lost, percent(*lost, lost.saturating_add(read))),
    ];
    facts.extend(faults.into_iter().filter_map(|(what, count, share)| match count {
        0 => records_losses.then(|| format!("{what}: none")),
        _ => Some(format!("{what}: {} ({share})", grouped(count))),
    }));
    let total = match *sum == Sum::default() {
        true => format!("{role}{name}: no samples of {}", measure.event),
        false => format!("{role}{name}: {}", measure.describe(*sum)),
    };
    [total]
        .into_iter()
        .chain((!facts.is_empty()).then(|| format!("  {}", facts.join("; "))))
        .collect()
}

/// The change from the base: as an amount, and as a share of the base's total.
fn change(report: &Report, sum: Sum) -> [String; 2] {
    let (distance, whole) = (sum.distance(), report.tree.total().base);
    let sign = if sum.weight > sum.base { "+" } else { "-" };
    let share = match percent(distance, whole) {
        _ if whole == 0 && distance > 0 => "new".to_owned(),
        share if distance == 0 || share.starts_with('<') => share,
        share => format!("{sign}{share}"),
    };
    [
        format!("{}{}", if distance == 0 { "" } else { sign }, report.measure().amount(distance)),
        share,
    ]
}

impl Layout<'_> {
    fn add_titles(&mut self, by: By) {
        let titles: &[&str] = match (self.report.tree.compares, self.order) {
            (false, Order::Own) => &["Self", "%", "Total", "%"],
            (false, Order::Total) => &["Total", "%", "Self", "%"],
            (true, Order::Own) => &["Δ self", "%", "Before", "After", "Δ total"],
            (true, Order::Total) => &["Δ total", "%", "Before", "After", "Δ self"],
        };
        let name = match by {
            By::Function => "Function",
            By::Line => "Line",
            By::Address => "Address",
            By::Library => "Library",
            By::Thread => "Thread",
            By::Process => "Process",
            By::Container => "Container",
            By::Label => &self.report.options.label,
        };
        let states = ["Sleeping", "Preempted"].iter().filter(|_| self.has_states);
        let figures = titles.iter().chain(states).map(|&it| it.to_owned()).collect();
        self.lines.push(Line {
            figures,
            library: "Library".into(),
            name: name.to_owned(),
            ..Line::default()
        });
    }

    fn add_with_related(&mut self, row: &Row) {
        if self.lines.len() > 1 && !row.related.is_empty() {
            self.lines.push(Line::default());
        }
        self.add(row, &row.branches, true);
        for (relation, related) in &row.related {
            let prefix = match relation {
                Relation::Callers => "  called by ",
                Relation::Callees => "  calls ",
                Relation::Functions => "  ",
            };
            let is_call = *relation != Relation::Functions;
            related.rows.iter().for_each(|it| self.add(it, prefix, !is_call));
            if is_call && related.hidden > 0 {
                let name = format!("{} more", grouped(related.hidden as u64));
                self.lines.push(Line { prefix: prefix.to_owned(), name, ..Line::default() });
            }
        }
    }

    fn add(&mut self, row: &Row, prefix: &str, shows_own: bool) {
        let (tree, measure) = (self.report.tree(), self.report.measure());
        let (own, total) = (row.tally.own, row.tally.total);
        let (first, second) = if self.order == Order::Own { (own, total) } else { (total, own) };
        let pair = |sum: Sum| match tree.compares {
            true => change(self.report, sum),
            false => [measure.amount(sum.weight), percent(sum.weight, tree.total().weight)],
        };
        let mut figures = pair(first).to_vec();
        if tree.compares {
            figures.extend([first.base, first.weight].map(|it| measure.amount(it)));
        }
        if shows_own && second != Sum::default() {
            figures.extend(pair(second).into_iter().take(if tree.compares { 1 } else { 2 }));
        }
        if self.has_states && own.off_cpu > 0 {
            let states = self.report.sleeping_and_preempted(row.place, own);
            figures.extend(states.map(|it| measure.amount(it)));
        }
        let (place, address) = self.report.place(row.place);
        let mut name = self.file_names.title(&place);
        name.extend(self.report.command_line(&place).map(|it| format!(" {it}")));
        self.lines.push(Line {
            figures,
            library: printable(&place.library),
            prefix: address.map_or(prefix.to_owned(), |it| format!("{prefix}{it:#x} ")),
            name: printable(&name),
            suffix: if row.repeats > 0 { format!(" ×{}", row.repeats + 1) } else { String::new() },
        });
    }

    fn write(&self, out: &mut dyn Write, columns: usize) -> io::Result<()> {
        let widest = |text: &dyn Fn(&Line) -> Option<&String>| {
            self.lines.iter().filter_map(text).map(|it| width(it)).max().unwrap_or(0)
        };
        let widths: Vec<_> =
            (0..self.lines[0].figures.len()).map(|at| widest(&|it| it.figures.get(at))).collect();
        let mut room = columns.saturating_sub(widths.iter().map(|it| it + 2).sum());
        let mut library = widest(&|it| Some(&it.library));
        if columns != usize::MAX {
            library = library.min(MAX_LIBRARY);
        }
        let name_room =
            NAME_ROOM.min(widest(&|it| Some(&it.prefix)) + widest(&|it| Some(&it.name)));
        let has_libraries = self.lines[1..].iter().any(|it| !it.library.is_empty())
            && room >= library + 2 + name_room;
        room -= if has_libraries { library + 2 } else { 0 };

        for line in &self.lines {
            let mut text = String::new();
            for (at, column) in widths.iter().enumerate() {
                text += &format!("{:>column$}  ", line.figures.get(at).map_or("", String::as_str));
            }
            if has_libraries {
                let name = shortened(&line.library, library);
                text += &(name.clone() + &" ".repeat(library.saturating_sub(width(&name)) + 2));
            }
            // A long prefix is cut at its start, because the innermost branches matter most.
            let excess = line.prefix.chars().count().saturating_sub((room / 2).max(20));
            let prefix: String = line.prefix.chars().skip(excess).collect();
            let name = shortened(
                &line.name,
                room.saturating_sub(width(&prefix) + width(&line.suffix)).max(8),
            );
            writeln!(out, "{}", format!("{text}{prefix}{name}{}", line.suffix).trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::Limits;

    #[test]
    fn the_advice_names_the_limits_that_hid_rows() {
        let with_one_row = |rows, percent| {
            let (limits, rows) = (Limits { rows, percent }, vec![Row::default()]);
            advice(&Rows { rows, order: Order::Total, hidden: 1, limits, is_tree: false })
        };
        assert_eq!(with_one_row(1, 0.0), "-n 0 shows all");
        assert_eq!(with_one_row(25, 5.0), "--min-percent 0 shows all");
        assert_eq!(with_one_row(1, 0.5), "-n 0 --min-percent 0 shows all");
    }
}
