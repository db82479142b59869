//! Packing the tables for `ui/profile.js`, which describes each field.
//!
//! The data is one zlib stream: a line of JSON, and then columns of unsigned LEB128 numbers.

use std::io::{self, Write};
use std::ops::Range;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use foldhash::{HashMap, HashSet};
use ringtap_proto::summary::{Group, Kind, Measure, percent, printable, shortened};
use ringtap_proto::{Header, Stats};
use serde_json::{Value, json};

use super::listings::{Code, Listings};
use super::tables::{Entry, Function, Location, STATES, Set, Tables, Track};
use crate::text::counted;

/// The longest name, in character columns.
const MAX_NAME: usize = 2000;

/// What a page says about the profile as a whole.
#[derive(Default)]
pub struct About {
    pub header: Header,
    /// The names of its files.
    pub files: String,
    /// The same two for the base.
    pub base: Option<(String, Header)>,
    pub is_normalized: bool,
    pub stats: Stats,
    /// That of the first sample to arrive.
    pub first_time: Option<u64>,
}

/// Only the locations, functions and files that the stacks still refer to are written.
pub fn packed(about: &About, tables: &Tables, listings: &Listings) -> io::Result<Vec<u8>> {
    let positions = tables.stacks.positions();
    // In depth-first order: each node's depth and location.
    let mut nodes = vec![(0, 0); positions.len()];
    for (node, parent, location) in tables.stacks.nodes() {
        nodes[positions[node] as usize] = (nodes[positions[parent] as usize].0 + 1, location);
    }
    let used: Set<u32> = nodes.iter().map(|it| it.1).collect();
    let locations: Vec<_> = used.iter().map(|&it| tables.location(it)).collect();
    let functions: Set<u32> = locations.iter().map(|it| it.function).collect();
    let path = |it: &Location| &*tables.files[it.file as usize];
    let mut files: Set<&str> = locations.iter().map(path).collect();
    let code = listings.code.values().map(|it| code(it, &mut files));
    let code: Vec<_> =
        [json!({"name": "", "instructions": [], "note": ""})].into_iter().chain(code).collect();

    let span = time_span(tables);
    let origin = about.origin();
    let relative = |time: u64| (i128::from(time) - i128::from(origin)) as f64;
    let mut first = 0;
    let threads = tables.tracks.values().map(|it| {
        first += it.samples.len();
        thread(it, first - it.samples.len()..first, &relative)
    });
    let head = json!({
        "title": about.title(tables),
        "base": about.base.as_ref().map(|it| text(&it.0)),
        "isNormalized": about.is_normalized,
        "isTimed": !about.header.is_untimed,
        "hasSource": listings.sources.is_some(),
        "start": relative(span.start),
        "end": relative(span.end).max(relative(span.start) + 1.0),
        "facts": about.facts(),
        "notes": about.notes(tables),
        "events": about.header.events.len() + about.base.as_ref().map_or(0, |it| it.1.events.len()),
        "measures": about.measures(tables),
        "functions": Vec::from_iter(functions.iter().map(|&it| function(&tables.functions[it as usize]))),
        "threads": Vec::from_iter(threads),
        "files": Vec::from_iter(files.iter().map(|it| file(it, listings))),
        "code": code,
        "counts": {"locations": locations.len(), "nodes": nodes.len(), "samples": tables.sample_count},
    });

    let mut out = ZlibEncoder::new(Vec::new(), Compression::default());
    out.write_all(format!("{head}\n").as_bytes())?;
    let index = |found: Option<usize>| found.unwrap_or(0) as u64;
    column(&mut out, locations.iter().map(|it| index(functions.get_index_of(&it.function))))?;
    column(&mut out, locations.iter().map(|it| index(files.get_index_of(path(it)))))?;
    column(&mut out, locations.iter().map(|it| it.line.into()))?;
    column(&mut out, locations.iter().map(|it| it.code.into()))?;
    column(&mut out, locations.iter().map(|it| it.address))?;
    column(&mut out, [0].into_iter().chain(nodes.windows(2).map(|it| it[0].0 + 1 - it[1].0)))?;
    column(&mut out, nodes.iter().map(|it| index(used.get_index_of(&it.1))))?;
    let steps = tables.tracks.values().flat_map(|track| {
        let earlier = [span.start].into_iter().chain(track.samples.iter().map(|it| it.time));
        track.samples.iter().zip(earlier).map(|(it, earlier)| it.time.saturating_sub(earlier))
    });
    column(&mut out, tables.samples().map(|it| it.kind.into()))?;
    column(&mut out, steps)?;
    column(&mut out, tables.samples().map(|it| positions[it.stack as usize].into()))?;
    column(&mut out, tables.samples().map(|it| it.weight))?;
    column(&mut out, tables.samples().map(|it| it.count))?;
    out.finish()
}

fn column(out: &mut impl Write, values: impl Iterator<Item = u64>) -> io::Result<()> {
    let mut bytes = Vec::new();
    for mut value in values {
        while value >= 0x80 {
            bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        bytes.push(value as u8);
    }
    out.write_all(&bytes)
}

fn text(name: &str) -> String {
    shortened(&printable(name), MAX_NAME)
}

/// From the first sample or marker to just after the last.
fn time_span(tables: &Tables) -> Range<u64> {
    let length = |it: &Entry| if it.kind.is_multiple_of(STATES) { 1 } else { it.weight };
    let spans = tables.tracks.values().filter(|it| !it.is_base).flat_map(|track| {
        let samples = track.samples.iter().map(|it| it.time..it.time.saturating_add(length(it)));
        samples.chain(track.markers.iter().map(|it| it.0.clone()))
    });
    spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
}

fn thread(track: &Track, samples: Range<usize>, relative: &impl Fn(u64) -> f64) -> Value {
    let Track { thread, is_base, markers, .. } = track;
    let markers = markers.iter().map(|(span, name)| {
        json!({"start": relative(span.start), "end": relative(span.end), "name": text(name)})
    });
    json!({
        "name": Group::Thread.name(thread, false).as_deref().map(text),
        "tid": thread.tid,
        "process": Group::Process.name(thread, false).as_deref().map(text),
        "pid": thread.process.pid,
        "isBase": is_base,
        "first": samples.start,
        "end": samples.end,
        "markers": Vec::from_iter(markers),
    })
}

fn function(Function { place, is_own, is_thread }: &Function) -> Value {
    let kind = match place.kind {
        _ if *is_thread => "thread",
        Kind::Program => "program",
        Kind::Library => "library",
        Kind::Managed => "managed",
        Kind::Kernel => "kernel",
        Kind::Unnamed => "unnamed",
        Kind::Label => "label",
    };
    let mut function = json!({
        "name": text(&place.name),
        "library": text(&place.library),
        "kind": kind,
        "isOwn": is_own,
    });
    if place.line.is_some() {
        function["title"] = text(&place.title()).into();
    }
    function
}

fn code<'a>(code: &'a Code, files: &mut Set<&'a str>) -> Value {
    let instructions = code.instructions().map(|it| {
        let (file, line) = it.lines.first().map_or(("", 0), |it| (&*it.file, it.number));
        json!([format!("{:x}", it.address), text(&it.text), files.insert_full(file).0, line])
    });
    let note = code.error.as_ref().map(|it| format!("There is no assembly: {}.", text(it)));
    let instructions = Vec::from_iter(instructions);
    json!({"name": text(&code.frame.name()), "instructions": instructions, "note": note.unwrap_or_default()})
}

fn file(path: &str, listings: &Listings) -> Value {
    let excerpts = listings.sources.as_ref().and_then(|it| it.get(path));
    let lines = excerpts.iter().flat_map(|it| &it.lines);
    let lines = lines.map(|(number, line)| (number.to_string(), printable(line).into()));
    let note = excerpts.map_or(String::new(), |it| text(&it.note));
    json!({"path": text(path), "text": serde_json::Map::from_iter(lines), "note": note})
}

impl About {
    /// The time that `--time` counts from.
    fn origin(&self) -> u64 {
        let start =
            Some(self.header.start.monotonic).filter(|&it| it > 0 && !self.header.is_imported);
        start.or(self.first_time).unwrap_or(0)
    }

    /// The app or the busiest process, and the files.
    fn title(&self, tables: &Tables) -> String {
        let mut samples = HashMap::<&str, usize>::default();
        for track in tables.tracks.values().filter(|it| !it.is_base) {
            *samples.entry(&track.thread.process.name).or_default() += track.samples.len();
        }
        let busiest = samples.iter().max_by_key(|it| (it.1, it.0)).map(|it| *it.0);
        let subject = self.header.value(Header::PACKAGE_KEY).or(busiest).unwrap_or_default();
        text(&match (subject, &*self.files) {
            ("", "") => "profile".to_owned(),
            (only, "") | ("", only) => only.to_owned(),
            (subject, files) => format!("{subject} in {files}"),
        })
    }

    /// The host's name and the command line are left out, because pages get shared.
    fn facts(&self) -> Vec<(&str, String)> {
        let (header, Stats { samples, cut, .. }) = (&self.header, &self.stats);
        let kernel = &header.kernel_release;
        let events: Vec<_> = header.events.iter().map(|it| it.name.as_str()).collect();
        let cut = cut.values().fold(0, |sum: u64, it| sum.saturating_add(*it));
        let facts = [
            Some(("Events", events.join(", "))),
            (!kernel.is_empty())
                .then(|| ("Machine", format!("{}, Linux {kernel}", header.arch.name()))),
            (cut > 0).then(|| ("Cut stacks", format!("{} of the samples", percent(cut, *samples)))),
            Some(("Written by", format!("ringtap {}", env!("CARGO_PKG_VERSION")))),
        ];
        facts.into_iter().flatten().map(|(name, value)| (name, text(&value))).collect()
    }

    fn notes(&self, tables: &Tables) -> Vec<String> {
        let (lost, dropped) = (self.stats.lost(), Vec::from_iter(tables.dropped.notes()));
        let share = percent(lost, lost.saturating_add(self.stats.samples));
        let lost = (lost > 0).then(|| {
            format!(
                "The profile lacks {} ({share}), lost while recording.",
                counted(lost, "sample", "samples")
            )
        });
        let full =
            (!dropped.is_empty()).then(|| format!("The page is full: {}.", dropped.join("; ")));
        lost.into_iter().chain(full).collect()
    }

    /// One for each event that has samples. Time off the CPU goes with a clock, if there is one.
    fn measures(&self, tables: &Tables) -> Vec<Value> {
        let sampled: HashSet<_> = tables.samples().map(|it| (it.kind / STATES) as usize).collect();
        let events = &self.header.events;
        let has_clock = events
            .iter()
            .enumerate()
            .any(|(at, it)| it.is_clock() && (at == 0 || sampled.contains(&at)));
        let is_shown = |&at: &usize| {
            at == 0 || sampled.contains(&at) && !(events[at].is_off_cpu() && has_clock)
        };
        (0..events.len().max(1)).filter(is_shown).map(|it| self.measure(it)).collect()
    }

    fn measure(&self, index: usize) -> Value {
        let (measure, count) = (Measure::new(&self.header, index), self.header.events.len());
        let base = self.base.as_ref().map(|(_, header)| {
            let same = header.events.iter().position(|it| it.name == measure.event);
            Measure::new(header, same.unwrap_or(0))
        });
        let of_base = base.iter().flat_map(Measure::counted_events).map(|it| count + it);
        json!({
            "name": text(&measure.event),
            "unit": text(&measure.unit),
            "noun": text(&measure.noun()),
            "steps": measure.steps(),
            "showsSamples": measure.shows_samples,
            "events": Vec::from_iter(measure.counted_events().chain(of_base)),
            "isComparable": base.as_ref().is_none_or(|it| it.is_comparable(&measure)),
        })
    }
}
