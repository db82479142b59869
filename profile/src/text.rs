//! Decoding text files, and the phrases that many messages share.

use std::io::Read;
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use ringtap_proto::summary::grouped;

/// Converts `bytes` to UTF-8 from the encoding that their byte-order mark names, if they have one.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes)
}

/// The start of an error message about the input `name`.
pub fn cannot_read(name: &Path) -> String {
    format!("cannot read {}", name.display())
}

/// `path` as it would be typed in a shell.
pub fn quoted(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

/// `count` with thousands separators, followed by the singular or the plural.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

/// A build id in hexadecimal.
pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
