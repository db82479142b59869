//! The name and the format of an output.

use std::io;
use std::path::{Path, PathBuf};

use same_file::is_same_file;

use super::atomic_file::AtomicFile;
use super::format::{OutputFormat, is_gzip};
use crate::text::quoted;
use crate::{Diagnostics, UsageError};

/// A file to write, and its format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Destination {
    /// The format.
    pub format: OutputFormat,
    /// The path, or `-` for standard output.
    pub path: PathBuf,
}

impl Destination {
    /// The extension of `path` need not fit `format`.
    pub fn new(format: OutputFormat, path: impl Into<PathBuf>) -> Self {
        Self { format, path: path.into() }
    }

    /// Whether it is standard output, a pipe or a device.
    pub fn is_stream(&self) -> bool {
        self.path == Path::new("-")
            || self.path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
    }

    /// Fails now if the file could not be written later. It leaves no temporary file, because
    /// Ctrl-C would not clean that up.
    pub fn check_writable(&self) -> io::Result<()> {
        if self.is_stream() { Ok(()) } else { AtomicFile::create(&self.path).map(drop) }
    }

    /// Fails if writing the file would replace one of `inputs`.
    pub fn refuse_if_input(&self, inputs: &[PathBuf]) -> Result<(), UsageError> {
        let is_same = |it: &PathBuf| it.is_file() && is_same_file(it, &self.path).unwrap_or(false);
        if self.path.is_file() && inputs.iter().any(is_same) {
            let name = self.path.display();
            return Err(UsageError::new(format!(
                "{name} is an input too, and would be lost; choose another name"
            )));
        }
        Ok(())
    }

    /// Turns `NAME.EXTENSION` into `NAME.SUFFIX.EXTENSION`, which still shows its format.
    pub fn with_suffix(&self, suffix: &str) -> Self {
        let gzip = self.path.extension().filter(|_| is_gzip(&self.path));
        let plain = if gzip.is_some() { self.path.with_extension("") } else { self.path.clone() };
        let mut path = plain.with_extension(suffix);
        plain.extension().into_iter().chain(gzip).for_each(|it| _ = path.add_extension(it));
        Self { format: self.format, path }
    }
}

/// An output that is complete.
#[non_exhaustive]
pub struct WrittenFile {
    /// Where it is.
    pub destination: Destination,
    /// How many samples it holds.
    pub samples: u64,
}

impl WrittenFile {
    /// Describes a file that has been committed.
    pub fn new(destination: Destination, samples: u64) -> Self {
        Self { destination, samples }
    }

    /// Reports the name and size of the file, and the command that shows it.
    pub fn announce(&self, diagnostics: &Diagnostics) {
        let Destination { format, path } = &self.destination;
        let Ok(bytes @ 1..) = path.metadata().map(|metadata| metadata.len()) else { return };
        let size = if bytes < 1_000_000 {
            format!("{} KB", bytes.div_ceil(1000))
        } else {
            format!("{:.1} MB", bytes as f64 / 1e6)
        };
        let name = quoted(path);
        let next = match format {
            OutputFormat::Svg => format!("ringtap open {name}"),
            OutputFormat::Html => format!("open it in a browser, or run ringtap open {name}"),
            OutputFormat::Dot => format!("dot -Tsvg -O {name}"),
            OutputFormat::Studio => {
                format!("ringtap report {name}, or File > Open in Android Studio")
            }
            _ => format!("ringtap report {name}, or ringtap open {name}"),
        };
        diagnostics.info(format_args!("wrote {} ({size}); next: {next}", path.display()));
    }
}
