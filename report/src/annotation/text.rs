//! Annotated code for people.

use std::io::{self, Write};

use ringtap_profile::text::counted;
use ringtap_proto::Line;
use ringtap_proto::summary::{FileNames, Sum, Tally, percent, printable, shortened};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{Annotation, Listing, Row};
use crate::report::Report;
use crate::text::{write_heading, write_wrapped};

/// A row is marked if it has one part in this many of its function's time as its own.
const MARKED_DIVISOR: u64 = 10;
/// The width of the column of instructions. A longer one pushes its line to the right.
const INSTRUCTION_WIDTH: usize = 34;
/// The most columns for the name of an inlined function.
const INLINED_NAME_WIDTH: usize = 40;

/// The table of one listing: for each line its figures, and what follows them.
struct Layout<'a> {
    report: &'a Report,
    names: &'a FileNames,
    listing: &'a Listing,
    lines: Vec<([String; 4], String)>,
}

pub fn write(out: &mut dyn Write, annotation: &Annotation<'_>, columns: usize) -> io::Result<()> {
    let Annotation { report, listings, hidden, .. } = annotation;
    let rows = || listings.iter().flat_map(|it| it.rows.iter().chain(&it.inlined));
    let lines = rows().flat_map(|it| it.line.iter().chain(it.own_line.as_ref().map(|it| &it.0)));
    let names = &FileNames::new(lines.map(|it| &it.file));
    write_heading(out, report, columns)?;
    for listing in listings {
        let mut layout = Layout { report, names, listing, lines: Vec::new() };
        writeln!(out)?;
        for line in layout.heading() {
            write_wrapped(out, &printable(&line), columns)?;
        }
        match listing.rows.first().map(|it| it.address) {
            Some(Some(_)) => layout.add_instructions(),
            Some(None) => layout.add_source(),
            None => continue,
        }
        writeln!(out)?;
        layout.write(out, columns)?;
    }
    let skid = "A sample lands just after the instruction that was slow, so look above each ▶.";
    let skid = rows().any(|it| it.address.is_some() && it.text.is_some()).then(|| skid.to_owned());
    let more = counted(*hidden as u64, "more function matches", "more functions match");
    let more = (*hidden > 0).then(|| format!("{more}; -n 0 --min-percent 0 shows all."));
    for line in skid.into_iter().chain(more) {
        writeln!(out)?;
        write_wrapped(out, &line, columns)?;
    }
    Ok(())
}

impl Layout<'_> {
    fn heading(&self) -> [String; 2] {
        let Listing { name, library, tally, source, rows, .. } = self.listing;
        let [own, total] = [tally.own, tally.total].map(|sum| match self.figures(sum) {
            [amount, _] if amount.is_empty() => "none".to_owned(),
            [amount, share] => format!("{amount} ({share})"),
        });
        let recorded =
            rows.first().filter(|it| it.address.is_none()).and_then(|it| it.line.as_ref());
        let file = match (source, recorded) {
            (Some(source), _) if source.is_newer => format!("; {}, changed since", source.origin),
            (Some(source), _) => format!("; {}", source.origin),
            (None, Some(line)) => format!("; {}, not found", line.file),
            (None, None) if rows.is_empty() => "; nothing to list".to_owned(),
            (None, None) => String::new(),
        };
        let title = if library.is_empty() { name.clone() } else { format!("{name} in {library}") };
        [title, format!("  self {own}, total {total}{file}")]
    }

    fn figures(&self, sum: Sum) -> [String; 2] {
        let (measure, whole) = (self.report.measure(), self.report.tree.total().weight);
        match sum.weight {
            0 => Default::default(),
            weight => [measure.amount(weight), percent(weight, whole)],
        }
    }

    fn add_titles(&mut self, titles: &str) {
        self.lines.push((["Self", "%", "Total", "%"].map(String::from), format!("  {titles}")));
    }

    fn add_text(&mut self, text: &str) {
        self.lines.push((Default::default(), format!("  {text}")));
    }

    fn add(&mut self, tally: Tally, text: &str) {
        let ([own, own_share], [total, share]) =
            (self.figures(tally.own), self.figures(tally.total));
        let is_marked = tally.own.weight > self.listing.tally.total.weight / MARKED_DIVISOR;
        let mark = if is_marked { '▶' } else { ' ' };
        self.lines.push(([own, own_share, total, share], format!("{mark} {text}")));
    }

    /// `FILE:LINE`, the function if it is an inlined one, and the line's text.
    fn quoted(&self, line: &Line, text: Option<&str>) -> String {
        let mut quoted = self.names.line(&line.file, line.number);
        if *line.function != self.listing.name {
            quoted += &format!(" {}", shortened(&line.function, INLINED_NAME_WIDTH));
        }
        text.into_iter().fold(quoted, |quoted, text| format!("{quoted}:  {}", text.trim_start()))
    }

    fn add_source(&mut self) {
        let Listing { rows, inlined, source, .. } = self.listing;
        self.add_titles(" Line  Source");
        let mut previous = 0;
        for Row { tally, line, text, .. } in rows {
            let number = line.as_ref().map_or(0, |it| it.number);
            if source.is_some() && previous > 0 && number - previous > 1 {
                self.add_text("    …");
            }
            previous = number;
            match number {
                0 => self.add(*tally, "       (code that the compiler gave no line)"),
                _ => self.add(*tally, &format!("{number:5}  {}", text.as_deref().unwrap_or(""))),
            }
        }
        if !inlined.is_empty() {
            self.add_text("");
            self.add_text("The busiest lines of what was inlined into it:");
        }
        for Row { tally, line, text, .. } in inlined {
            let quoted = line.as_ref().map(|it| self.quoted(it, text.as_deref()));
            self.add(Tally { total: Sum::default(), ..*tally }, &quoted.unwrap_or_default());
        }
    }

    fn add_instructions(&mut self) {
        let rows = &self.listing.rows;
        let last = rows.last().and_then(|it| it.address).unwrap_or(0);
        let width = format!("{last:#x}").len().max("Address".len());
        self.add_titles(&format!(
            "{:>width$}  {:INSTRUCTION_WIDTH$}  Line",
            "Address", "Instruction"
        ));
        let mut previous = None;
        for Row { tally, line, address, text, own_line } in rows {
            if let Some((own, text)) = own_line.as_ref().filter(|it| Some(*it) != previous) {
                self.add_text(&self.quoted(own, text.as_deref()));
            }
            previous = own_line.as_ref();
            let line =
                line.as_ref().map_or(String::new(), |it| self.names.line(&it.file, it.number));
            let (address, text) = (address.unwrap_or(0), text.as_deref().unwrap_or(""));
            self.add(*tally, &format!("{address:#width$x}  {text:INSTRUCTION_WIDTH$}  {line}"));
        }
    }

    fn write(&self, out: &mut dyn Write, columns: usize) -> io::Result<()> {
        let widths = [0, 1, 2, 3]
            .map(|at| self.lines.iter().map(|it| it.0[at].width()).max().unwrap_or_default());
        for (figures, text) in &self.lines {
            let figures = figures.iter().zip(widths).map(|(it, width)| format!("{it:>width$}"));
            let line = format!("{} {}", figures.collect::<Vec<_>>().join("  "), printable(text));
            writeln!(out, "{}", cut(line.trim_end(), columns))?;
        }
        Ok(())
    }
}

fn cut(line: &str, columns: usize) -> String {
    if line.width() <= columns {
        return line.to_owned();
    }
    let mut used = 0;
    let fits = |it: &char| {
        used += it.width().unwrap_or(1);
        used < columns
    };
    line.chars().take_while(fits).chain(['…']).collect()
}
