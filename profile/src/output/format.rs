//! The formats that can be written.

use std::io;
use std::path::Path;

use ringtap_proto::firefox::FirefoxWriter;
use ringtap_proto::folded::{FoldedWriter, Weight};
use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::script::ScriptWriter;
use ringtap_proto::studio::StudioWriter;
use ringtap_proto::{Header, Writer};

use super::atomic_file::AtomicFile;
use super::pictures;
use crate::page::PageWriter;

/// A format that can be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputFormat {
    /// perf.data.
    PerfData,
    /// A Perfetto trace.
    Perfetto,
    /// simpleperf's samples as Android Studio opens them.
    Studio,
    /// Folded stacks, as flamegraph.pl takes them.
    Folded,
    /// The text of `perf script`.
    Script,
    /// pprof's protobuf, gzipped.
    Pprof,
    /// The JSON of the Firefox Profiler.
    Firefox,
    /// A flame graph.
    Svg,
    /// A call graph for Graphviz.
    Dot,
    /// One HTML page that needs no other file, with a timeline, flame graphs and listings.
    Html,
}

const EXTENSIONS: [(&str, OutputFormat); 17] = [
    (".pb.gz", OutputFormat::Pprof),
    (".pprof", OutputFormat::Pprof),
    (".pprof.gz", OutputFormat::Pprof),
    (".prof", OutputFormat::Pprof),
    (".pb", OutputFormat::Pprof),
    (".json", OutputFormat::Firefox),
    (".json.gz", OutputFormat::Firefox),
    (".svg", OutputFormat::Svg),
    (".dot", OutputFormat::Dot),
    (".html", OutputFormat::Html),
    (".htm", OutputFormat::Html),
    (".txt", OutputFormat::Script),
    (".folded", OutputFormat::Folded),
    (".data", OutputFormat::PerfData),
    (".pftrace", OutputFormat::Perfetto),
    (".perfetto-trace", OutputFormat::Perfetto),
    (".trace", OutputFormat::Studio),
];

impl OutputFormat {
    /// The format that a user means by `name`, in any case.
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "perf" | "data" | "perf.data" | "perf-data" => Self::PerfData,
            "perfetto" | "pftrace" => Self::Perfetto,
            "studio" => Self::Studio,
            "folded" => Self::Folded,
            "script" | "txt" => Self::Script,
            "pprof" => Self::Pprof,
            "firefox" | "json" => Self::Firefox,
            "svg" | "flamegraph" => Self::Svg,
            "dot" => Self::Dot,
            "html" => Self::Html,
            _ => return None,
        })
    }

    /// A name that [`Self::from_name`] takes.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::PerfData => "perf",
            Self::Perfetto => "perfetto",
            Self::Studio => "studio",
            Self::Folded => "folded",
            Self::Script => "script",
            Self::Pprof => "pprof",
            Self::Firefox => "firefox",
            Self::Svg => "svg",
            Self::Dot => "dot",
            Self::Html => "html",
        }
    }

    /// The format that is written while recording. Only perf.data and Perfetto traces can be
    /// recovered after a crash, so the others are converted from a trace at the end.
    pub fn recording_format(self) -> Self {
        if self == Self::PerfData { self } else { Self::Perfetto }
    }

    /// Whether it stores the time of each sample.
    pub(crate) fn has_times(self) -> bool {
        matches!(
            self,
            Self::PerfData
                | Self::Perfetto
                | Self::Studio
                | Self::Script
                | Self::Firefox
                | Self::Html
        )
    }

    /// Whether it needs samples one by one, so that an input's sums must be split.
    pub(crate) fn splits_sums(self) -> bool {
        self.has_times() && !matches!(self, Self::Firefox | Self::Html)
    }

    /// Whether it is made for people to look at, and not for a program to read.
    pub(crate) fn is_picture(self) -> bool {
        matches!(self, Self::Svg | Self::Dot | Self::Html)
    }

    /// What a message calls it.
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::PerfData => "perf.data",
            Self::Perfetto => "a Perfetto trace",
            Self::Studio => "Android Studio's format",
            Self::Folded => "folded text",
            Self::Script => "perf script text",
            Self::Pprof => "pprof",
            Self::Firefox => "Firefox JSON",
            Self::Svg => "a flame graph",
            Self::Dot => "a call graph",
            Self::Html => "a page",
        }
    }

    /// The format that the extension of `name` stands for.
    pub fn from_file_name(name: &Path) -> Option<Self> {
        let name = name.to_string_lossy().to_lowercase();
        Some(EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension))?.1)
    }

    /// Starts writing at the end of `file`, with about `memory` bytes for interning stacks.
    /// `weight` is used only by folded stacks.
    pub fn writer(
        self,
        file: &AtomicFile,
        header: &Header,
        weight: Weight,
        memory: usize,
    ) -> io::Result<Box<dyn Writer + Send>> {
        let start = || -> io::Result<Box<dyn Writer + Send>> {
            Ok(match self {
                Self::PerfData => {
                    Box::new(PerfDataWriter::new(file.handle()?, file.create_journal()?, header)?)
                }
                Self::Perfetto => Box::new(PerfettoWriter::new(file.handle()?, header, memory)?),
                Self::Studio => Box::new(StudioWriter::new(file.handle()?, header)),
                Self::Script => Box::new(ScriptWriter::new(file.handle()?, header)),
                Self::Pprof => Box::new(PprofWriter::new(file.handle()?, header, Roots::default())),
                Self::Firefox => {
                    Box::new(FirefoxWriter::new(file.handle()?, header, is_gzip(file.name())))
                }
                Self::Svg => pictures::flame_graph(file.handle()?, header)?,
                Self::Dot => pictures::call_graph(file.handle()?, header)?,
                Self::Html => Box::new(PageWriter::new(file.handle()?, header)),
                Self::Folded => Box::new(FoldedWriter::new(file.handle()?, header, weight, memory)),
            })
        };
        start().map_err(|error| file.add_context(error))
    }
}

pub(super) fn is_gzip(name: &Path) -> bool {
    name.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"))
}
