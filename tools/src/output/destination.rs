//! The argument of `-o`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ringtap_proto::firefox::FirefoxWriter;
use ringtap_proto::folded::{self, FoldedWriter};
use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::pprof::{PprofWriter, Roots};
use ringtap_proto::script::ScriptWriter;
use ringtap_proto::studio::StudioWriter;
use ringtap_proto::{Header, Writer};
use same_file::is_same_file;

use super::{StagedFile, pictures};
use crate::Usage;
use crate::terminal::{self, quoted};

/// What `-o` takes.
pub const OUTPUT_HELP: &str = "NAME.data (perf.data), NAME.pftrace (Perfetto), NAME.pb.gz (pprof), \
    NAME.trace (Android Studio), NAME.json[.gz] (Firefox Profiler), NAME.folded, NAME.txt (perf script), \
    NAME.svg (flame graph), NAME.dot (call graph), or any name after perf:, perfetto:, pprof:, studio:, \
    firefox:, folded:, script:, svg: or dot:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(name = "perf", aliases = ["data", "perf.data", "perf-data"])]
    PerfData,
    #[value(alias = "pftrace")]
    Perfetto,
    Studio,
    Folded,
    #[value(alias = "txt")]
    Script,
    Pprof,
    #[value(alias = "json")]
    Firefox,
    #[value(alias = "flamegraph")]
    Svg,
    Dot,
}

/// How profiles are put into formats that hold less than a recording.
#[derive(Args, Clone, Copy, Default)]
pub struct Presentation {
    /// What folded stacks count
    #[arg(long, value_enum, default_value_t)]
    weight: Weight,
}

impl Presentation {
    pub fn weight(&self) -> folded::Weight {
        match self.weight {
            Weight::Samples => folded::Weight::Samples,
            Weight::Period => folded::Weight::Period,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Weight {
    #[default]
    Samples,
    /// Nanoseconds for a clock, with those off the CPU
    Period,
}

const EXTENSIONS: [(&str, Format); 15] = [
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".pprof.gz", Format::Pprof),
    (".prof", Format::Pprof),
    (".pb", Format::Pprof),
    (".json", Format::Firefox),
    (".json.gz", Format::Firefox),
    (".svg", Format::Svg),
    (".dot", Format::Dot),
    (".txt", Format::Script),
    (".folded", Format::Folded),
    (".data", Format::PerfData),
    (".pftrace", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
    (".trace", Format::Studio),
];

impl Format {
    /// The format that grows during a recording. Others are converted from it at the end.
    pub fn while_recording(self) -> Self {
        if self == Self::PerfData { self } else { Self::Perfetto }
    }

    pub fn has_times(self) -> bool {
        matches!(
            self,
            Self::PerfData | Self::Perfetto | Self::Studio | Self::Script | Self::Firefox
        )
    }

    /// What a sentence calls a file of it.
    pub fn title(self) -> &'static str {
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
        }
    }

    pub fn of_name(name: &Path) -> Option<Self> {
        let name = name.to_string_lossy().to_lowercase();
        Some(EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension))?.1)
    }

    /// Starts writing at the end of `file`, with about `memory` bytes to remember stacks in.
    pub fn writer(
        self,
        file: &StagedFile,
        header: &Header,
        presentation: Presentation,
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
                Self::Folded => Box::new(FoldedWriter::new(
                    file.handle()?,
                    header,
                    presentation.weight(),
                    memory,
                )),
            })
        };
        start().map_err(|error| file.explain(error))
    }
}

fn is_gzip(name: &Path) -> bool {
    name.extension().is_some_and(|it| it.eq_ignore_ascii_case("gz"))
}

/// A file to write, and its format.
#[derive(Clone, Debug)]
pub struct Destination {
    pub format: Format,
    /// `-` is standard output.
    pub path: PathBuf,
}

impl Destination {
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        OsStringValueParser::new().try_map(Self::parse)
    }

    /// `FORMAT:FILE`, or a file whose extension gives the format.
    fn parse(argument: OsString) -> Result<Self, String> {
        if let Some((prefix, path)) = argument.to_str().and_then(|text| text.split_once(':'))
            && let Ok(format) = Format::from_str(prefix, true)
        {
            let named = (!path.is_empty()).then(|| Self { format, path: path.into() });
            return named.ok_or_else(|| {
                format!("name a file after \"{prefix}:\", or - for standard output")
            });
        }
        match Format::of_name(argument.as_ref()) {
            Some(format) => Ok(Self { format, path: argument.into() }),
            None => Err(format!("the extension names no format: write {OUTPUT_HELP}")),
        }
    }

    /// Whether it is standard output, a pipe or a device.
    pub fn is_stream(&self) -> bool {
        self.path == Path::new("-")
            || self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    /// Fails now if the file could not be written later. It makes none yet, because Ctrl-C would
    /// leave that behind.
    pub fn probe(&self) -> io::Result<()> {
        if self.is_stream() { Ok(()) } else { StagedFile::create(&self.path).map(drop) }
    }

    /// Refuses to be one of `inputs`.
    pub fn spare(&self, inputs: &[PathBuf]) -> Result<(), Usage> {
        let is_same = |it: &PathBuf| it.is_file() && is_same_file(it, &self.path).unwrap_or(false);
        if self.path.is_file() && inputs.iter().any(is_same) {
            let name = self.path.display();
            return Err(Usage(format!(
                "{name} is an input too, and would be lost; choose another name"
            )));
        }
        Ok(())
    }

    /// `NAME.STAMP.EXTENSION`, which sorts by time and keeps its format.
    pub fn with_stamp(&self, stamp: &str) -> Self {
        let gzip = self.path.extension().filter(|_| is_gzip(&self.path));
        let plain = if gzip.is_some() { self.path.with_extension("") } else { self.path.clone() };
        let mut path = plain.with_extension(stamp);
        plain.extension().into_iter().chain(gzip).for_each(|it| _ = path.add_extension(it));
        Self { format: self.format, path }
    }
}

/// A file that is complete.
pub struct Written {
    pub destination: Destination,
    pub samples: u64,
}

impl Written {
    /// Tells of the file, and of what to do with it.
    pub fn announce(&self) {
        let Destination { format, path } = &self.destination;
        let Ok(bytes @ 1..) = path.metadata().map(|metadata| metadata.len()) else { return };
        let size = if bytes < 1_000_000 {
            format!("{} KB", bytes.div_ceil(1000))
        } else {
            format!("{:.1} MB", bytes as f64 / 1e6)
        };
        let name = quoted(path);
        let next = match format {
            Format::Svg => format!("ringtap open {name}"),
            Format::Dot => format!("dot -Tsvg -O {name}"),
            Format::Studio => format!("ringtap report {name}, or File > Open in Android Studio"),
            _ => format!("ringtap report {name}, or ringtap open {name}"),
        };
        terminal::say(format_args!("wrote {} ({size}); next: {next}", path.display()));
    }
}
