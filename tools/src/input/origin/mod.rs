//! Where inputs come from, and what they are packed in.

mod budget;
mod url;
mod zip;

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

use self::budget::Budget;
use super::{InputFormat, PROBE_SIZE};
use crate::terminal::{self, counted};

/// No input may be larger once it is decompressed, or if it comes through a pipe.
const MAX_SPOOLED: u64 = 32 << 30;
/// How many layers of gzip and zip a profile may be in.
const MAX_LAYERS: usize = 4;
/// How many entries an archive may have, with those of the archives in it.
const MAX_MEMBERS: usize = 20_000;
/// How many of the members that are skipped get named.
const NAMED_MEMBERS: usize = 3;

const GZIP: &[u8] = b"\x1f\x8b";

/// The plain files in `file`, each with a name for messages.
pub fn unpack(name: &Path, mut file: File) -> Result<Vec<(PathBuf, File)>> {
    let mut unpacker = Unpacker::new(file.metadata()?.len());
    let mut magic = Vec::new();
    (&file).take(4).read_to_end(&mut magic)?;
    file.rewind()?;
    if magic.starts_with(GZIP) {
        let budget = Rc::clone(&unpacker.budget);
        unpacker.add(name, &mut budget.packed(file, 0), 0)?;
    } else if zip::is_archive(&magic) {
        unpacker.add_archive(name, file, 0)?;
    } else {
        return Ok(vec![(name.to_owned(), file)]);
    }
    unpacker.finish(name)
}

/// `name` may be a URL, or `-` for standard input.
pub fn open(name: &Path) -> Result<File> {
    if name == Path::new("-") {
        return spool(io::stdin());
    } else if let Some(url) = url::named_by(name) {
        return url::download(&url);
    }
    let file = File::open(name)?;
    match file.metadata()? {
        it if it.is_file() => Ok(file),
        it if it.is_dir() && name.extension().is_some_and(|it| it == "trace") => bail!(
            "it is a document of Instruments; use Edit > Deep Copy there, or `xctrace export` its time-profile table"
        ),
        it if it.is_dir() => bail!("it is a directory; name the profiles in it"),
        _ => spool(file),
    }
}

/// Copies `source` into a file that has no name.
fn spool(source: impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()
        .context("cannot make a temporary file; check TMPDIR, and `ulimit -n` for many profiles")?;
    match io::copy(&mut BufReader::with_capacity(1 << 18, source.take(MAX_SPOOLED)), &mut file) {
        Ok(MAX_SPOOLED) => {
            bail!("it is larger than {} GB; write it to a plain file first", MAX_SPOOLED >> 30)
        }
        Err(error) if error.kind() == ErrorKind::StorageFull => {
            bail!("the temporary directory is full; set TMPDIR to one with more room")
        }
        copied => copied?,
    };
    file.rewind()?;
    Ok(file)
}

/// Takes the layers off one input.
struct Unpacker {
    budget: Rc<Budget>,
    members: usize,
    files: Vec<(PathBuf, File)>,
    skipped: Vec<PathBuf>,
}

impl Unpacker {
    fn new(size: u64) -> Self {
        Self {
            budget: Budget::new(size).into(),
            members: 0,
            files: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Adds `content`, which was inside so many `layers`.
    fn add(&mut self, name: &Path, content: &mut dyn Read, layers: usize) -> Result<()> {
        if layers > MAX_LAYERS {
            bail!("it is packed more than {MAX_LAYERS} layers deep; unpack it first");
        }
        let mut start = Vec::new();
        content.take(PROBE_SIZE).read_to_end(&mut start)?;
        let whole = start.chain(content);
        if start.starts_with(GZIP) {
            let budget = Rc::clone(&self.budget);
            let decoder = MultiGzDecoder::new(BufReader::new(whole));
            self.add(name, &mut budget.unpacked(UntilCut::new(name, decoder)), layers + 1)?;
        } else if zip::is_archive(&start) {
            self.add_archive(name, spool(whole)?, layers)?;
        } else if self.members == 0 || !start.is_empty() && InputFormat::recognize(&start).is_some()
        {
            self.files.push((name.to_owned(), spool(whole)?));
        } else {
            self.skipped.push(name.to_owned());
        }
        Ok(())
    }

    fn finish(self, name: &Path) -> Result<Vec<(PathBuf, File)>> {
        let inside =
            |member: &PathBuf| member.strip_prefix(name).unwrap_or(member).display().to_string();
        let mut names: Vec<_> = self.skipped.iter().take(NAMED_MEMBERS).map(inside).collect();
        if self.skipped.len() > NAMED_MEMBERS {
            names.push(counted((self.skipped.len() - NAMED_MEMBERS) as u64, "other", "others"));
        }
        match (&self.files[..], names.join(", ").as_str()) {
            ([], "") => bail!("the archive holds no file; pack it again"),
            ([], names) => bail!(
                "the archive holds no known kind of profile, only {names}; unpack it, and name a file's kind with --input-format"
            ),
            (_, "") => {}
            (_, names) => terminal::say(format_args!(
                "note: skipped in {}, as no profile: {names}",
                name.display()
            )),
        }
        Ok(self.files)
    }
}

/// Ends, with a warning, where its source is cut off.
struct UntilCut<'a, R> {
    name: &'a Path,
    source: Option<R>,
}

impl<'a, R> UntilCut<'a, R> {
    fn new(name: &'a Path, source: R) -> Self {
        Self { name, source: Some(source) }
    }
}

impl<R: Read> Read for UntilCut<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.source.as_mut().map_or(Ok(0), |source| source.read(buffer)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                terminal::warn(format_args!(
                    "the end of {} is missing, and only what comes before is used",
                    self.name.display()
                ));
                self.source = None;
                Ok(0)
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Err(io::Error::other(format!("it is damaged ({error}); copy or pack it again")))
            }
            read => read,
        }
    }
}
