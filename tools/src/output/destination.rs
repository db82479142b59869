//! The argument of `-o`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[value(name = "perf", aliases = ["data", "perf.data", "perf-data"])]
    PerfData,
    #[value(alias = "pftrace")]
    Perfetto,
}

const EXTENSIONS: [(&str, Format); 3] = [
    (".data", Format::PerfData),
    (".pftrace", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
];

/// A file to write, and its format.
#[derive(Clone, Debug)]
pub struct Destination {
    pub format: Format,
    /// `-` is standard output.
    pub path: PathBuf,
}

impl Destination {
    /// `FORMAT:FILE`, or a file whose extension gives the format.
    pub fn parse(argument: OsString) -> Result<Self, String> {
        if let Some((prefix, path)) = argument.to_str().and_then(|text| text.split_once(':'))
            && let Ok(format) = Format::from_str(prefix, true)
        {
            let named = (!path.is_empty()).then(|| Self { format, path: path.into() });
            return named.ok_or_else(|| {
                format!("name a file after \"{prefix}:\", or - for standard output")
            });
        }
        let name = argument.to_string_lossy().to_lowercase();
        match EXTENSIONS.iter().find(|(extension, _)| name.ends_with(extension)) {
            Some(&(_, format)) => Ok(Self { format, path: argument.into() }),
            None => Err(
                "the extension names no format: end the name with .data (perf.data) or .pftrace \
                         (Perfetto), or put perf: or perfetto: before it"
                    .to_owned(),
            ),
        }
    }

    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }
}
