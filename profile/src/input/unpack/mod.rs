//! Taking profiles out of gzip and zip, in any nesting.

mod limit;
mod zip;

use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use flate2::bufread::MultiGzDecoder;

use self::limit::DecompressionLimit;
use self::zip::Member;
use super::file::{TolerateTruncation, spool};
use super::format::{InputFormat, PROBE_SIZE};
use crate::Diagnostics;
use crate::text::counted;

/// How many layers of gzip and zip a profile may be inside.
const MAX_LAYERS: usize = 4;
/// How many members an archive may have, including those of the archives in it.
const MAX_MEMBERS: usize = 20_000;
/// How many skipped members a message lists by name.
const MAX_LISTED: usize = 3;

const GZIP: &[u8] = b"\x1f\x8b";

/// Returns the plain files in `file`, each with a name for messages.
pub fn unpack(
    name: &Path,
    mut file: File,
    diagnostics: &Diagnostics,
) -> Result<Vec<(PathBuf, File)>> {
    let limit = DecompressionLimit::new(file.metadata()?.len());
    let mut unpacker =
        Unpacker { limit: &limit, diagnostics, members: 0, files: Vec::new(), skipped: Vec::new() };
    let mut magic = Vec::new();
    (&file).take(4).read_to_end(&mut magic)?;
    file.rewind()?;
    if magic.starts_with(GZIP) {
        unpacker.add(name, &mut limit.count_input(file, 0), 0)?;
    } else if zip::is_archive(&magic) {
        unpacker.add_archive(name, file, 0)?;
    } else {
        return Ok(vec![(name.to_owned(), file)]);
    }
    unpacker.finish(name)
}

/// Collects the profiles in one input.
struct Unpacker<'a> {
    limit: &'a DecompressionLimit,
    diagnostics: &'a Diagnostics,
    /// How many members of archives have been seen.
    members: usize,
    files: Vec<(PathBuf, File)>,
    /// The members that are not profiles.
    skipped: Vec<PathBuf>,
}

impl Unpacker<'_> {
    /// Adds `content`, which is nested `layers` deep.
    fn add(&mut self, name: &Path, content: &mut dyn Read, layers: usize) -> Result<()> {
        if layers > MAX_LAYERS {
            bail!("it is packed more than {MAX_LAYERS} layers deep; unpack it first");
        }
        let mut start = Vec::new();
        content.take(PROBE_SIZE).read_to_end(&mut start)?;
        let whole = start.chain(content);
        if start.starts_with(GZIP) {
            let decoder = MultiGzDecoder::new(BufReader::new(whole));
            let content = TolerateTruncation::new(name, decoder, self.diagnostics);
            let limit = self.limit;
            return self.add(name, &mut limit.count_output(content), layers + 1);
        }
        if zip::is_archive(&start) {
            return self.add_archive(name, spool(whole)?, layers);
        }
        // A file that is in no archive is kept whatever it holds, since its format may be given.
        if self.members == 0 || !start.is_empty() && InputFormat::recognize(&start).is_some() {
            self.files.push((name.to_owned(), spool(whole)?));
        } else {
            self.skipped.push(name.to_owned());
        }
        Ok(())
    }

    /// Adds the members of the zip archive `file`, which is nested `layers` deep.
    fn add_archive(&mut self, name: &Path, file: File, layers: usize) -> Result<()> {
        let archive =
            zip::Archive { name, layers, limit: self.limit, diagnostics: self.diagnostics };
        archive.for_each_member(file, &mut |member, content| {
            self.add_member(name, member, content, layers)
        })
    }

    fn add_member(
        &mut self,
        archive: &Path,
        member: &Member,
        content: &mut dyn Read,
        layers: usize,
    ) -> Result<()> {
        self.members += 1;
        if self.members > MAX_MEMBERS {
            bail!("it has more than {MAX_MEMBERS} members; unpack it, and name the profiles");
        }
        if member.is_never_a_profile() {
            self.skipped.push(member.name_in(archive));
        } else if !member.path.ends_with('/') {
            self.add(&member.name_in(archive), content, layers + 1).context(member.path.clone())?;
        }
        Ok(())
    }

    fn finish(self, name: &Path) -> Result<Vec<(PathBuf, File)>> {
        let inside =
            |member: &PathBuf| member.strip_prefix(name).unwrap_or(member).display().to_string();
        let mut names: Vec<_> = self.skipped.iter().take(MAX_LISTED).map(inside).collect();
        if self.skipped.len() > MAX_LISTED {
            names.push(counted((self.skipped.len() - MAX_LISTED) as u64, "other", "others"));
        }
        match (&self.files[..], names.join(", ").as_str()) {
            ([], "") => bail!("the archive holds no file; pack it again"),
            ([], names) => bail!(
                "the archive holds no known kind of profile, only {names}; unpack it, and name a file's kind with --input-format"
            ),
            (_, "") => {}
            (_, names) => self
                .diagnostics
                .note(format_args!("skipped in {}, as no profile: {names}", name.display())),
        }
        Ok(self.files)
    }
}
