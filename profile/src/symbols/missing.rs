//! Which libraries still lack symbols or source lines after symbolizing, and why.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use foldhash::HashMap;
use ringtap_proto::{ArtPart, Event, Frame, Image, ImageKind, Shared, Stack, Synthesizer};
use ringtap_unwinder::{Miss, Symbolizer};

use crate::Diagnostics;
use crate::text::{counted, hex};

/// How many distinct stacks are collected before they are added up by library.
const MAX_WAITING: usize = 100_000;
/// How many libraries each list has.
const MAX_LISTED: usize = 20;

/// Counts the samples whose stacks have a frame without a name, or without a line.
#[derive(Default)]
pub struct MissingSymbols {
    samples: u64,
    /// The stacks that are not yet added up, each with its number of samples, by `Shared::id`.
    waiting: HashMap<u64, (Shared<Stack>, u64)>,
    /// By path and build id. Frames in no mapping have neither.
    libraries: BTreeMap<(String, Vec<u8>), Library>,
}

#[derive(Default)]
struct Library {
    image: Option<Shared<Image>>,
    samples: u64,
    unnamed: u64,
    has_lines: bool,
}

impl MissingSymbols {
    /// Counts `event`, if it is a sample.
    pub fn add(&mut self, event: &Event) {
        let Event::Sample(sample) = event else { return };
        self.samples = self.samples.saturating_add(sample.count);
        let entry = self.waiting.entry(sample.stack.id());
        let (_, count) = entry.or_insert_with(|| (sample.stack.clone(), 0));
        *count = count.saturating_add(sample.count);
        if self.waiting.len() > MAX_WAITING {
            self.add_up();
        }
    }

    fn add_up(&mut self) {
        let image = |frame: &Frame| frame.mapping.as_ref().map(|it| it.image.clone());
        for (_, (stack, count)) in self.waiting.drain() {
            let mut frames: Vec<_> = stack.frames.iter().map(|it| (image(it), it)).collect();
            frames.sort_by(|a, b| key(&a.0).cmp(&key(&b.0)));
            for frames in frames.chunk_by(|a, b| key(&a.0) == key(&b.0)) {
                let (path, build_id) = key(&frames[0].0);
                let library = self.libraries.entry((path.into(), build_id.into())).or_default();
                library.image.clone_from(&frames[0].0);
                library.samples = library.samples.saturating_add(count);
                library.has_lines |= frames.iter().any(|it| !it.1.lines.is_empty());
                if frames.iter().any(|it| !it.1.is_named()) {
                    library.unnamed = library.unnamed.saturating_add(count);
                }
            }
        }
    }

    /// Lists the libraries, with the reasons that `symbolizer` has for each.
    pub fn report(&mut self, symbolizer: &Symbolizer, diagnostics: &Diagnostics) {
        self.add_up();
        let listed = |weight: fn(&Library) -> u64| {
            let mut libraries: Vec<_> =
                self.libraries.values().map(|it| (weight(it), it)).collect();
            libraries.retain(|it| it.0 > 0);
            libraries.sort_by_key(|it| Reverse(it.0));
            libraries
        };
        let (without_lines, unnamed) = (listed(Library::without_lines), listed(|it| it.unnamed));
        self.list("named, but without source lines:", &without_lines, symbolizer, diagnostics);
        self.list(
            "still unnamed, by the samples that run through it:",
            &unnamed,
            symbolizer,
            diagnostics,
        );
        self.list_missing_dwarf(symbolizer, diagnostics);
        if unnamed.is_empty() && self.samples > 0 {
            diagnostics.info("every frame has a name");
        }
        let images = without_lines.iter().chain(&unnamed).filter_map(|it| it.1.image.as_ref());
        let files = images.filter(|it| is_file(it) && !is_java(it));
        let misses: Vec<_> = files.flat_map(|it| symbolizer.misses(it)).collect();
        if misses.contains(&Miss::NoBuildId) {
            diagnostics.info(
                "no symbol file can be matched without a build id; link with one, and record again",
            );
        }
        if misses.iter().any(|it| !matches!(it, Miss::NoBuildId | Miss::NotCovered(_))) {
            diagnostics.info(
                "for more, give unstripped files or their directories to --symbol-paths, or a server to --debuginfod or --breakpad-symbol-server",
            );
        }
    }

    fn list_missing_dwarf(&self, symbolizer: &Symbolizer, diagnostics: &Diagnostics) {
        let images = self.libraries.values().filter_map(|it| it.image.as_ref());
        let missing = images.filter_map(|it| Some((&it.path, symbolizer.missing_dwarf(it)?)));
        for (library, (file, miss)) in missing.take(MAX_LISTED) {
            diagnostics.note(format_args!(
                "{library} lacks inlined functions, which its debug information leaves to {file}: {miss}; give that file of this build, or its directory, to --symbol-paths"
            ));
        }
    }

    fn list(
        &self,
        title: &str,
        libraries: &[(u64, &Library)],
        symbolizer: &Symbolizer,
        diagnostics: &Diagnostics,
    ) {
        if !libraries.is_empty() {
            diagnostics.info(title);
        }
        for &(samples, library) in libraries.iter().take(MAX_LISTED) {
            let share = 100.0 * samples as f64 / self.samples as f64;
            let samples = counted(samples, "sample", "samples");
            let what = explain(library.image.as_deref(), symbolizer);
            diagnostics.info(format_args!("  {share:5.1}% {samples:>15}  {what}"));
        }
        if let Some(more @ 1..) = libraries.len().checked_sub(MAX_LISTED) {
            diagnostics.info(format_args!("  and {more} more, with fewer samples"));
        }
    }
}

impl Library {
    /// Its number of samples if it has all its names but no source lines, and otherwise 0.
    fn without_lines(&self) -> u64 {
        let could_have = self.image.as_deref().is_some_and(|it| is_file(it) && !is_java(it));
        if could_have && self.unnamed == 0 && !self.has_lines { self.samples } else { 0 }
    }
}

fn is_file(image: &Image) -> bool {
    matches!(image.kind, ImageKind::Elf | ImageKind::Opaque) && !image.path.starts_with('[')
}

/// Java frames get their source lines while they are recorded, or never.
fn is_java(image: &Image) -> bool {
    image.art_part().is_some_and(|it| it != ArtPart::Runtime)
}

fn key(image: &Option<Shared<Image>>) -> (&str, &[u8]) {
    image.as_ref().map_or(("", &[]), |it| (&it.path, &it.build_id))
}

/// The search passes over a file that it cannot open, as if there were none.
fn describe(miss: &Miss, image: &Image) -> String {
    let path = Path::new(&image.path);
    // On Windows, a path with two slashes in front is on another machine.
    let is_local = image.path.starts_with('/') && !image.path[1..].starts_with(['/', '\\']);
    match (*miss == Miss::NoFile && is_local && path.is_file()).then(|| File::open(path)) {
        Some(Err(error)) => format!("the file cannot be read: {error}"),
        _ => miss.to_string(),
    }
}

fn explain(image: Option<&Image>, symbolizer: &Symbolizer) -> String {
    let Some(image) = image else {
        return format!(
            "{}: the profile does not say what was mapped there",
            Synthesizer::NO_LIBRARY
        );
    };
    let why = match image.kind {
        ImageKind::Kernel => "the kernel's functions can be named only while recording".to_owned(),
        ImageKind::Generated if image.art_part().is_none() => format!(
            "no perf map names this code; have the runtime write one, and give it to --symbol-paths as {}",
            image.file_name()
        ),
        ImageKind::Generated | ImageKind::Dex => {
            "a runtime's code can be named only while recording".to_owned()
        }
        ImageKind::Elf | ImageKind::Opaque => {
            let misses: Vec<_> =
                symbolizer.misses(image).iter().map(|it| describe(it, image)).collect();
            let own = format!(" in {}", image.path);
            let misses: Vec<_> =
                misses.iter().map(|it| it.strip_suffix(&own).unwrap_or(it)).collect();
            misses.join("; ")
        }
    };
    let id = hex(&image.build_id);
    if id.is_empty() {
        format!("{}: {why}", image.path)
    } else {
        format!("{} ({id}): {why}", image.path)
    }
}
