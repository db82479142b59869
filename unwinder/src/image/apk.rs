//! The files that Android maps straight from an APK. They are stored in it without compression.

use std::ops::Range;

use bytes::Bytes;
use rawzip::{CompressionMethod, ZipArchive};

/// Stands between an archive's path and that of a file in it.
pub const SEPARATOR: &str = "!/";

pub struct Member {
    pub name: String,
    /// Where it is in the archive.
    pub range: Range<u64>,
}

/// There are none if `archive` is no zip file.
pub fn members(archive: &[u8]) -> Vec<Member> {
    let Some(Ok(zip)) = archive.starts_with(b"PK").then(|| ZipArchive::from_slice(archive)) else {
        return Vec::new();
    };
    let (mut entries, mut members) = (zip.entries(), Vec::new());
    while let Ok(Some(entry)) = entries.next_entry() {
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        if entry.compression_method() == CompressionMethod::STORE
            && (name.ends_with(".so") || name.ends_with(".dex"))
            && let Ok(located) = zip.get_entry(entry.wayfinder())
        {
            let (start, end) = located.compressed_data_range();
            members.push(Member { name, range: start..end });
        }
    }
    members
}

impl Member {
    pub fn content(&self, archive: &Bytes) -> Option<Bytes> {
        let range =
            usize::try_from(self.range.start).ok()?..usize::try_from(self.range.end).ok()?;
        Some(archive.slice_ref(archive.get(range)?))
    }

    pub fn path_in(&self, archive: &str) -> String {
        format!("{archive}{SEPARATOR}{}", self.name)
    }
}
