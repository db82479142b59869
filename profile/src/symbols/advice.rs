//! What would give names to code that has none. Each remedy fits the code that was found.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ringtap_proto::{Image, Sample, Shared};
use ringtap_unwinder::{Miss, SymbolOptions};

use crate::own_code::{is_system_source, is_users};

/// Past this many stacks or frames, all are forgotten.
const MAX_SEEN: usize = 100_000;
const NO_BUILD_IDS: &str = "the profile has no build ids by which to find debug files, so give the recording that it was made from, or link with a build id and record again";

/// A runtime that generates code, and names it only when it is told to.
#[derive(Clone, Copy)]
enum JitRuntime {
    Java,
    Node,
    Ruby,
    DotNet,
    Erlang,
}

impl JitRuntime {
    /// The one whose program or library the sample is in, or that its process is called after.
    fn of(sample: &Sample) -> Option<Self> {
        let mappings = sample.stack.frames.iter().filter_map(|it| it.mapping.as_ref());
        let mut names =
            mappings.map(|it| it.image.file_name()).chain([&*sample.thread.process.name]);
        names.find_map(|name| {
            let stem =
                name.split(['.', '-']).next()?.trim_end_matches(|it: char| it.is_ascii_digit());
            Some(match stem {
                "java" | "libjvm" => Self::Java,
                "node" | "nodejs" | "libnode" => Self::Node,
                "ruby" | "libruby" => Self::Ruby,
                "dotnet" | "libcoreclr" => Self::DotNet,
                "beam" => Self::Erlang,
                _ => return None,
            })
        })
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Java => {
                "`ringtap record` names the methods of OpenJDK 11 to 25 while it can read the process; otherwise, record Java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
            }
            Self::Node => "record Node with --perf-prof",
            Self::Ruby => "record Ruby with --yjit-perf",
            Self::DotNet => "record .NET with DOTNET_PerfMapEnabled=1",
            Self::Erlang => "record Erlang with +JPperf true",
        }
    }
}

/// Watches samples for what decides how their missing names and lines can be had.
#[derive(Default)]
pub struct SymbolAdvice {
    /// The images in which a leaf frame has no name, by their file names.
    unnamed: HashMap<String, (Shared<Image>, Option<JitRuntime>)>,
    has_build_ids: bool,
    /// The programs and libraries of the user's, by their file names.
    own: BTreeMap<String, OwnImage>,
    /// The `Shared::id`s of the stacks and frames that have been looked at.
    seen: HashSet<u64>,
}

struct OwnImage {
    image: Shared<Image>,
    /// The lines of a standard library that was linked into it do not count.
    has_own_lines: bool,
    lacks_lines: bool,
}

impl SymbolAdvice {
    /// Takes note of a sample.
    pub fn add(&mut self, sample: &Sample) {
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
        }
        if self.seen.insert(sample.stack.id()) {
            self.add_own_frames(sample);
        }
        let frames = &sample.stack.frames;
        let mut images = frames.iter().filter_map(|it| Some(&it.mapping.as_ref()?.image));
        self.has_build_ids = self.has_build_ids
            || images.any(|it| !it.build_id.is_empty() && it.path.starts_with('/'));
        let Some(leaf) = frames.first().filter(|it| !it.is_named()) else { return };
        let Some(image) = leaf.mapping.as_ref().map(|it| &it.image) else { return };
        match self.unnamed.get_mut(image.file_name()) {
            Some((_, runtime @ None)) if is_generated(image) => *runtime = JitRuntime::of(sample),
            Some(_) => {}
            None => {
                let runtime = JitRuntime::of(sample);
                self.unnamed.insert(image.file_name().to_owned(), (image.clone(), runtime));
            }
        }
    }

    fn add_own_frames(&mut self, sample: &Sample) {
        for frame in sample.stack.frames.iter().filter(|it| self.seen.insert(it.id())) {
            let image = frame.mapping.as_ref().map(|it| &it.image);
            let Some(image) = image.filter(|it| is_users(it)) else { continue };
            let name = image.file_name().to_owned();
            if !frame.is_named() {
                self.unnamed.entry(name.clone()).or_insert_with(|| (image.clone(), None));
            }
            let new =
                || OwnImage { image: image.clone(), has_own_lines: false, lacks_lines: false };
            let own = self.own.entry(name).or_insert_with(new);
            own.has_own_lines |= frame.lines.iter().any(|it| !is_system_source(&it.file));
            own.lacks_lines |= frame.lines.is_empty();
        }
    }

    /// Whether the library of this file name is one that the user may well have built.
    pub fn is_users(&self, library: &str) -> bool {
        self.own.contains_key(library)
    }

    /// A message for each of the user's programs and libraries that has no source lines.
    pub fn on_own_lines(&self, options: &SymbolOptions) -> Vec<String> {
        const MAX_LISTED: usize = 3;
        let lacking = self.own.iter().filter(|(_, it)| it.lacks_lines && !it.has_own_lines);
        let messages = lacking.take(MAX_LISTED).map(|(name, OwnImage { image, .. })| {
            let misses = options.symbolizer.as_ref().map(|it| it.misses(image));
            let remedy = match misses.unwrap_or_default().first() {
                Some(Miss::NoBuildId) => NO_BUILD_IDS.to_owned(),
                Some(Miss::NoDebugInfo(_) | Miss::NotCovered(_)) | None => {
                    "build it with -g (in Cargo, debug = true), or name its debug file with --symbol-paths".to_owned()
                }
                Some(miss) => format!("the search ended with: {miss}; name the recorded build, or its debug file, with --symbol-paths"),
            };
            format!("no source lines were found for {name}; {remedy}")
        });
        messages.collect()
    }

    /// The file name of each library with unnamed code, and a text on that code and what would name it.
    pub fn on_names(&self, options: &SymbolOptions) -> impl Iterator<Item = (String, String)> {
        let unnamed = self.unnamed.iter();
        unnamed.map(|(name, (image, runtime))| (name.clone(), advise(image, *runtime, options)))
    }

    /// What would give source lines to a profile that has none.
    pub fn on_lines(&self) -> &'static str {
        match self.has_build_ids {
            true => "build with -g, and name the debug files with --symbol-paths",
            false => NO_BUILD_IDS,
        }
    }
}

fn advise(image: &Image, runtime: Option<JitRuntime>, options: &SymbolOptions) -> String {
    if is_generated(image) {
        let unknown = "have the program write a perf map or a jitdump";
        let remedy = runtime.map_or(unknown, JitRuntime::remedy);
        return format!("generated code that has no names; {remedy}");
    }
    let mut misses = options.symbolizer.as_ref().map(|it| it.misses(image)).unwrap_or_default();
    misses.retain(|it| !matches!(it, Miss::NoFile | Miss::NoDebugInfo(_)));
    let remedy = match misses.first() {
            _ if image.art_part().is_some() && image.build_id.is_empty() => {
                "Android's runtime tells them only while recording".to_owned()
            }
            _ if image.build_id.is_empty() => {
                "the profile has no build id by which to find its symbols, so record a build that is not stripped".to_owned()
            }
            Some(miss @ Miss::NotCovered(_)) => format!("it lies {miss}"),
            Some(miss) => format!("the search for symbols ended with: {miss}; name the debug file of this build with --symbol-paths"),
            None => "name its debug file with --symbol-paths or a server with --debuginfod, or install its debug package and run `ringtap symbolize`".to_owned(),
        };
    format!("code of {} that has no names; {remedy}", image.file_name())
}

/// Text formats know such an image only by its name.
fn is_generated(image: &Image) -> bool {
    let name = image.file_name();
    image.art_part().is_none() && name.starts_with("perf-") && name.ends_with(".map")
}
