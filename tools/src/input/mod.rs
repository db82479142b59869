//! The files that a command reads. Their format is recognised by content.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use ringtap_proto::perf_data::{self, PerfDataReader};
use ringtap_proto::perfetto::{self, PerfettoReader};
use ringtap_proto::{Clocks, Reader};
use ringtap_unwinder::{Naming, SimpleperfReader};

use crate::output::{Format, journal_of};
use crate::terminal;

/// No input may be larger once it is decompressed, or if it comes through a pipe.
const MAX_SPOOLED: u64 = 32 << 30;
/// How much of a file its format is told by.
const PROBE_SIZE: u64 = 2 << 20;

/// An open file that can be read any number of times, one after another.
pub struct Input {
    pub name: PathBuf,
    pub format: Format,
    file: File,
}

impl Input {
    /// `-` is standard input.
    pub fn open(name: &Path) -> Result<Self> {
        let open = || {
            let mut file = if name == Path::new("-") {
                spool(io::stdin())?
            } else {
                seekable(File::open(name)?)?
            };
            if probe(&mut file)?.starts_with(b"\x1f\x8b") {
                file = spool(MultiGzDecoder::new(file)).context("it cannot be decompressed")?;
            }
            let format = match probe(&mut file)? {
                start if start.is_empty() => bail!("it is empty; record again"),
                start if start.starts_with(perf_data::MAGIC) => Format::PerfData,
                start if perfetto::is_trace(&start) => Format::Perfetto,
                _ => bail!(
                    "it does not start as a perf.data file or a Perfetto trace does; name one of those"
                ),
            };
            Ok(Self { name: name.to_owned(), format, file })
        };
        open().with_context(|| cannot_read(name))
    }

    /// A trace that is open already.
    pub fn of_trace(name: &Path, file: File) -> Self {
        Self { name: name.to_owned(), format: Format::Perfetto, file }
    }

    fn rewound(&self) -> io::Result<BufReader<File>> {
        (&self.file).rewind()?;
        Ok(BufReader::with_capacity(1 << 18, self.file.try_clone()?))
    }

    pub fn is_simpleperfs(&self) -> bool {
        self.rewound()
            .and_then(|mut it| it.fill_buf().map(perf_data::is_simpleperfs))
            .unwrap_or(false)
    }

    /// `clocks` are for a file that has only one of its own.
    pub fn reader(&self, naming: &Naming, clocks: Option<Clocks>) -> Result<Box<dyn Reader>> {
        let open = || -> Result<Box<dyn Reader>> {
            Ok(match self.format {
                Format::Perfetto => Box::new(PerfettoReader::open(self.rewound()?)?),
                _ if self.is_simpleperfs() => {
                    Box::new(SimpleperfReader::open(self.rewound()?, naming, clocks)?)
                }
                _ => {
                    let journal = fs::read(journal_of(&self.name)).unwrap_or_default();
                    Box::new(PerfDataReader::open(self.rewound()?, &journal)?)
                }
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

fn seekable(file: File) -> Result<File> {
    if file.metadata()?.is_file() { Ok(file) } else { spool(file) }
}

fn spool(source: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    if io::copy(&mut source.take(MAX_SPOOLED), &mut file)? == MAX_SPOOLED {
        bail!("it is larger than {} GB; write it to a plain file first", MAX_SPOOLED >> 30);
    }
    file.rewind()?;
    Ok(file)
}
