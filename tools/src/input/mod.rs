//! The files that a command reads. Their format is recognised by content.

mod origin;
mod perf;

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ringtap_proto::perfetto::{self, PerfettoReader};
use ringtap_proto::{Clocks, Reader, apple, firefox, folded, pprof, script};
use ringtap_unwinder::Naming;

use crate::terminal;

/// The inputs of a command.
#[derive(Args)]
pub struct Inputs {
    /// Profiles and system traces: files, URLs or - for standard input, plain, gzipped or zipped; several are merged
    #[arg(value_name = "IN", default_value = "-")]
    pub names: Vec<PathBuf>,
    /// Their format [default: recognised by content]
    #[arg(long, alias = "format", value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
}

impl Inputs {
    pub fn open(&self) -> Result<Vec<Input>> {
        let each = self.names.iter().map(|name| Input::open_all(name, self.input_format));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum InputFormat {
    #[value(name = "perf", aliases = ["data", "perf.data", "perf-data"])]
    PerfData,
    Pprof,
    #[value(alias = "pftrace")]
    Perfetto,
    #[value(aliases = ["json", "gecko"])]
    Firefox,
    Xctrace,
    Instruments,
    Sample,
    #[value(alias = "txt")]
    Script,
    Folded,
}

impl InputFormat {
    fn recognize(start: &[u8]) -> Option<Self> {
        if perf::recognizes(start) {
            return Some(Self::PerfData);
        }
        let mut text = Vec::new();
        decoded(start).read_to_end(&mut text).ok()?;
        // Text can pass for protobuf, whose first byte is often a line feed. But no real message
        // is without control characters, and no text has a NUL.
        let may_be_protobuf = text.iter().any(|&it| it < 0x1b && !it.is_ascii_whitespace());
        let may_be_text = !text.iter().take(4096).any(|&it| it == 0);
        Self::value_variants().iter().copied().find(|format| match format {
            Self::PerfData => false,
            Self::Pprof => may_be_protobuf && pprof::recognizes(start),
            Self::Perfetto => may_be_protobuf && perfetto::is_trace(start),
            _ if !may_be_text => false,
            Self::Firefox => firefox::recognizes(&text),
            Self::Xctrace => apple::xctrace::recognizes(&text),
            Self::Instruments => apple::deep_copy::recognizes(&text),
            Self::Sample => apple::sample::recognizes(&text),
            Self::Script => script::recognizes(&text),
            Self::Folded => folded::recognizes(&text),
        })
    }
}

/// As UTF-8, whatever its byte-order mark says.
fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes)
}

/// Why a file that begins with `start` is no profile, and what to do.
fn refusal(start: &[u8]) -> &'static str {
    match start {
        [0x7f, b'E', b'L', b'F', ..] => {
            "it is a program or a library, not a profile; profile a program with ringtap record"
        }
        [9..127, 0, 9..127, 0, 9..127, 0, ..] | [0, 9..127, 0, 9..127, 0, 9..127, ..] => {
            "it looks like UTF-16 without a byte-order mark; save it as UTF-8"
        }
        _ => {
            "it does not start as any known kind of profile does; name its kind with --input-format"
        }
    }
}

/// How much of a file its format is told by.
const PROBE_SIZE: u64 = 2 << 20;

/// An open file that can be read any number of times, one after another.
pub struct Input {
    pub name: PathBuf,
    pub format: InputFormat,
    file: File,
}

impl Input {
    /// One of our own recordings.
    pub fn open(name: &Path) -> Result<Self> {
        Self::open_all(name, None)?.pop().with_context(|| cannot_read(name))
    }

    /// An archive may hold several.
    fn open_all(name: &Path, format: Option<InputFormat>) -> Result<Vec<Self>> {
        if name == Path::new("-") && io::stdin().is_terminal() {
            terminal::say(
                "reading standard input: paste a profile and press Ctrl-D, or press Ctrl-C and name a file",
            );
        }
        let files = origin::unpack(name).with_context(|| cannot_read(name))?;
        let open = |(name, mut file): (PathBuf, File)| {
            let start = probe(&mut file).with_context(|| cannot_read(&name))?;
            if start.len() < PROBE_SIZE as usize && start.trim_ascii().is_empty() {
                bail!("{}: it is empty; record or copy the profile again", cannot_read(&name));
            }
            let Some(format) = format.or_else(|| InputFormat::recognize(&start)) else {
                bail!("{}: {}", cannot_read(&name), refusal(&start));
            };
            Ok(Self { name, format, file })
        };
        files.into_iter().map(open).collect()
    }

    /// A trace that is open already.
    pub fn of_trace(name: &Path, file: File) -> Self {
        Self { name: name.to_owned(), format: InputFormat::Perfetto, file }
    }

    pub fn rewound(&self) -> io::Result<BufReader<File>> {
        (&self.file).rewind()?;
        Ok(BufReader::with_capacity(1 << 18, self.file.try_clone()?))
    }

    /// See [`Self::reader`].
    pub fn lacks_clocks(&self) -> bool {
        perf::lacks_clocks(self)
    }

    /// `clocks` are for a file that has only one of its own.
    pub fn reader(&self, naming: &Naming, clocks: Option<Clocks>) -> Result<Box<dyn Reader>> {
        let bytes = || Ok(Box::new(self.rewound()?) as Box<dyn BufRead>);
        let text = || {
            Ok(Box::new(BufReader::with_capacity(1 << 16, decoded(self.rewound()?)))
                as Box<dyn BufRead>)
        };
        let open = || -> Result<Box<dyn Reader>> {
            Ok(match self.format {
                InputFormat::PerfData => perf::open(self, naming, clocks)?,
                InputFormat::Pprof => pprof::open(&bytes)?,
                InputFormat::Perfetto => Box::new(PerfettoReader::open(self.rewound()?)?),
                InputFormat::Firefox => firefox::open(&text)?,
                InputFormat::Xctrace => apple::xctrace::open(&text)?,
                InputFormat::Instruments => apple::deep_copy::open(&text)?,
                InputFormat::Sample => apple::sample::open(&text)?,
                InputFormat::Script => script::open(&text)?,
                InputFormat::Folded => folded::open(&text)?,
            })
        };
        open().with_context(|| cannot_read(&self.name))
    }

    /// The same as [`Self::copy_packets`], without what [`Self::reader`] gives.
    pub fn copy_all_but_samples(&self, out: impl Write) -> Result<bool> {
        perfetto::copy_all_but_samples(self.rewound()?, out)
            .with_context(|| format!("cannot copy {}", self.name.display()))
    }

    pub fn warn_of_truncation(&self) {
        terminal::warn(format_args!(
            "{} is cut short, and only its whole part is used",
            self.name.display()
        ));
    }

    /// Copies every packet of a trace. Returns whether the trace was cut short.
    pub fn copy_packets(&self, out: impl Write) -> Result<bool> {
        let copied = perfetto::copy_trace(self.rewound()?, io::BufWriter::new(out));
        copied.with_context(|| format!("cannot copy {}", self.name.display()))
    }
}

pub fn cannot_read(name: &Path) -> String {
    format!("cannot read {}", name.display())
}

fn probe(file: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(PROBE_SIZE).read_to_end(&mut start)?;
    file.rewind().map(|()| start)
}
