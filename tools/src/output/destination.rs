//! The argument of `-o`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use ringtap_proto::folded::{self, FoldedWriter};
use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::script::ScriptWriter;
use ringtap_proto::{Header, Writer};

use super::{StagedFile, pictures};
use crate::terminal::{self, quoted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(name = "perf", aliases = ["data", "perf.data", "perf-data"])]
    PerfData,
    #[value(alias = "pftrace")]
    Perfetto,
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

const EXTENSIONS: [(&str, Format); 11] = [
    (".pb.gz", Format::Pprof),
    (".pprof", Format::Pprof),
    (".json", Format::Firefox),
    (".json.gz", Format::Firefox),
    (".svg", Format::Svg),
    (".dot", Format::Dot),
    (".txt", Format::Script),
    (".folded", Format::Folded),
    (".data", Format::PerfData),
    (".pftrace", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
];

impl Format {
    /// The format that grows during a recording. Others are converted from it at the end.
    pub fn while_recording(self) -> Self {
        if self == Self::PerfData { self } else { Self::Perfetto }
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
                Self::Script => Box::new(ScriptWriter::new(file.handle()?, header)),
                Self::Pprof | Self::Firefox => return Err(io::Error::other("not written yet")),
                Self::Svg => pictures::flame_graph(file.handle()?, header, presentation.weight())?,
                Self::Dot => pictures::call_graph(file.handle()?, header, presentation.weight())?,
                Self::Folded => {
                    let (weight, advice) = match presentation.weight {
                        Weight::Samples if header.traces_off_cpu() => {
                            (folded::Weight::Samples, "; --weight period adds the time off the CPU")
                        }
                        Weight::Samples => (folded::Weight::Samples, ""),
                        Weight::Period => (folded::Weight::Period, ""),
                    };
                    for event in weight.omitted(header) {
                        terminal::say(format_args!(
                            "note: folded stacks hold one event, so {event} is left out{advice}"
                        ));
                    }
                    Box::new(FoldedWriter::new(file.handle()?, header, weight, memory))
                }
            })
        };
        start().map_err(|error| file.explain(error))
    }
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
            None => {
                Err("the extension names no format: end the name with .data (perf.data), .pftrace \
                 (Perfetto), .folded or .txt (perf script), or put perf:, perfetto:, folded: or script: before it"
                    .to_owned())
            }
        }
    }

    /// Whether it is standard output, a pipe or a device.
    pub fn is_stream(&self) -> bool {
        self.path == Path::new("-")
            || self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    /// `NAME.STAMP.EXTENSION`, which sorts by time and keeps its format.
    pub fn with_stamp(&self, stamp: &str) -> Self {
        let stamped = self.path.with_extension(stamp);
        Self {
            format: self.format,
            path: stamped.with_added_extension(self.path.extension().unwrap_or_default()),
        }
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
        let next = match format {
            Format::PerfData => format!("perf report -i {}", quoted(path)),
            Format::Folded => "open it at https://www.speedscope.app".to_owned(),
            Format::Script => "open it at https://profiler.firefox.com".to_owned(),
            Format::Pprof => format!("ringtap report {}", quoted(path)),
            Format::Perfetto | Format::Firefox | Format::Svg => {
                format!("ringtap open {}", quoted(path))
            }
            Format::Dot => format!("dot -Tsvg -O {}", quoted(path)),
        };
        terminal::say(format_args!("wrote {} ({size}); next: {next}", path.display()));
    }
}
