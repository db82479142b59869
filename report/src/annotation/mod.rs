//! Annotated code: the cost of each source line, or of each instruction, of some functions.

mod assembly;
mod json;
mod source;
mod text;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use foldhash::HashMap;
use regex_lite::Regex;
use ringtap_profile::Diagnostics;
use ringtap_profile::listing::{SourceFile, SourceFiles};
use ringtap_profile::selection::busiest;
use ringtap_proto::summary::{Sum, Tally};
use ringtap_proto::{Frame, Image, Line};

use crate::report::Report;

/// The listings of the functions that match a pattern, from a report [by address](crate::By::Address).
pub struct Annotation<'a> {
    report: &'a Report,
    listings: Vec<Listing>,
    /// How many more functions there would be without the report's limits.
    hidden: usize,
    /// Why some listings lack their text.
    warnings: BTreeSet<String>,
}

/// One function's lines or instructions.
#[derive(Default)]
struct Listing {
    name: String,
    library: String,
    tally: Tally,
    /// The file that its lines are from.
    source: Option<Arc<SourceFile>>,
    rows: Vec<Row>,
    /// The busiest lines of what was inlined into it.
    inlined: Vec<Row>,
}

#[derive(Default)]
struct Row {
    tally: Tally,
    /// The line itself, or an instruction's innermost line.
    line: Option<Line>,
    address: Option<u64>,
    /// That of the line or the instruction, if it was found.
    text: Option<String>,
    /// For an instruction: the innermost of its lines that is the program's own, with its text.
    own_line: Option<(Line, Option<String>)>,
}

/// What listings are made from.
struct Lister<'a> {
    report: &'a Report,
    pattern: &'a Regex,
    files: &'a SourceFiles,
    /// Each place of the tree that is code, with its frame.
    frames: Vec<(usize, &'a Frame)>,
    warnings: BTreeSet<String>,
}

impl<'a> Annotation<'a> {
    /// Lists source lines. Fails if no function matches.
    pub fn source(report: &'a Report, pattern: &'a Regex, files: &'a SourceFiles) -> Result<Self> {
        Self::new(report, pattern, files, source::listings)
    }

    /// Lists instructions. For an inlined function, those are of the functions that it is in.
    pub fn assembly(
        report: &'a Report,
        pattern: &'a Regex,
        files: &'a SourceFiles,
    ) -> Result<Self> {
        Self::new(report, pattern, files, assembly::listings)
    }

    fn new(
        report: &'a Report,
        pattern: &'a Regex,
        files: &'a SourceFiles,
        list: fn(&mut Lister<'_>) -> (Vec<Listing>, usize),
    ) -> Result<Self> {
        let mut frames: Vec<_> = report.details.frames.iter().map(|it| (*it.0, &**it.1)).collect();
        frames.sort_by_key(|it| it.0);
        let mut lister = Lister { report, pattern, files, frames, warnings: BTreeSet::new() };
        let (listings, hidden) = list(&mut lister);
        if listings.len() + hidden == 0 {
            let tallies = report.tree.by_place();
            let names = lister.frames.iter().filter_map(|(place, frame)| {
                Some((frame.name().into_owned(), tallies.get(place)?.own.weight))
            });
            bail!("no function matches --annotate {pattern}; the busiest are {}", busiest(names));
        }
        Ok(Self { report, listings, hidden, warnings: lister.warnings })
    }

    /// Writes the heading and the listings. With a number of `columns`, lines are cut to fit.
    pub fn write_text(&self, out: &mut dyn Write, columns: Option<usize>) -> io::Result<()> {
        text::write(out, self, columns.unwrap_or(usize::MAX))
    }

    /// Writes them for scripts.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(out, self)
    }

    /// Says which source files and binaries were not found.
    pub fn warn(&self, diagnostics: &Diagnostics) {
        self.warnings.iter().for_each(|it| diagnostics.warn(it));
    }
}

/// What the samples at each place count for. The flag says whether that is so for self time too.
type Keys<K> = HashMap<usize, Vec<(K, bool)>>;

impl Lister<'_> {
    fn tally<K: Copy + Eq + Hash>(&self, keys: &Keys<K>) -> HashMap<K, Tally> {
        let tree = &self.report.tree;
        let of_place = |place: usize| keys.get(&place).into_iter().flatten();
        let mut tallies = tree.tally_all(|node| of_place(tree.nodes[node].place).map(|it| it.0));
        tallies.values_mut().for_each(|it| it.own = Sum::default());
        for node in &tree.nodes {
            for (key, _) in of_place(node.place).filter(|it| it.1) {
                tallies.entry(*key).or_default().own += node.own;
            }
        }
        tallies
    }

    /// The heaviest functions, within the report's limits, and how many others there are.
    fn ranked<K: Ord>(&self, tallies: HashMap<K, Tally>) -> (Vec<(K, Tally)>, usize) {
        let (options, all) = (&self.report.options, tallies.len());
        let least = options.min_percent / 100.0 * self.report.tree.total().weight as f64;
        let mut ranked: Vec<_> =
            tallies.into_iter().filter(|it| it.1.total.weight as f64 >= least).collect();
        let rank = |it: &Tally| Reverse(it.total.weight);
        ranked.sort_by(|a, b| (rank(&a.1), &a.0).cmp(&(rank(&b.1), &b.0)));
        ranked.truncate(options.max_rows.unwrap_or(usize::MAX));
        let hidden = all - ranked.len();
        (ranked, hidden)
    }

    fn file(&self, path: &str, frame: &Frame) -> Result<Arc<SourceFile>> {
        self.files.find(path, image(frame), &self.report.main.header, &self.report.symbol_options)
    }

    fn text_of(&self, line: &Line, frame: &Frame) -> Option<String> {
        Some(self.file(&line.file, frame).ok()?.line(line.number)?.to_owned())
    }
}

fn image(frame: &Frame) -> Option<&Image> {
    frame.mapping.as_ref().map(|it| &*it.image)
}

/// The file name and the build id that tell a function from its namesakes in other libraries.
fn library(frame: &Frame) -> (&str, &[u8]) {
    image(frame).map_or(("", &[]), |it| (it.file_name(), &it.build_id))
}
