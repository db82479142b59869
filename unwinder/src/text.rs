//! Making strings of bytes that lie in a mapped file.

/// The bytes as text, with a replacement character for whatever is not UTF-8.
///
/// Another process can change a mapped file at any time, and a `str` must stay valid once it has
/// been checked. So the bytes are copied first, and the copy is checked.
pub fn copy_text(mapped: &[u8]) -> String {
    String::from_utf8(mapped.to_vec())
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
