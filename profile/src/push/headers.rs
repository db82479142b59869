//! The user's own HTTP headers. They hold credentials, so no message quotes any part of them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::UsageError;
use crate::text::{cannot_read, decoded};

/// The environment variable with headers for the server, as lines of `Name: value`.
pub const HEADERS_VARIABLE: &str = "RINGTAP_PUSH_HEADERS";
const MAX_SIZE: usize = 64 << 10;
const OURS: [HeaderName; 4] = [
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
    header::TRANSFER_ENCODING,
];

/// The headers of the environment and of `file`. Where both have a name, the file's counts.
pub fn read(file: Option<&Path>) -> Result<HeaderMap> {
    let variable = std::env::var_os(HEADERS_VARIABLE).unwrap_or_default();
    let mut headers = parse(&variable.to_string_lossy(), HEADERS_VARIABLE)?;
    if let Some(path) = file {
        let (name, mut text) = (path.display().to_string(), String::new());
        File::open(path)
            .and_then(|it| decoded(it).take(MAX_SIZE as u64 + 1).read_to_string(&mut text))
            .with_context(|| cannot_read(path))?;
        if text.len() > MAX_SIZE {
            bail!("{name} has more than 64 KB; name a file that holds only HTTP headers");
        }
        headers.extend(parse(&text, &name)?);
    }
    Ok(headers)
}

fn parse(text: &str, source: &str) -> Result<HeaderMap, UsageError> {
    let mut headers = HeaderMap::new();
    let lines = (1..).zip(text.lines().map(str::trim));
    for (number, line) in lines.filter(|it| !it.1.is_empty() && !it.1.starts_with('#')) {
        let wrong = |what| UsageError::new(format!("line {number} of {source} {what}"));
        let (name, mut value) = header_of(line).ok_or_else(|| {
            wrong("is no HTTP header; write each as in `Authorization: Bearer TOKEN`")
        })?;
        if OURS.contains(&name) {
            return Err(wrong("describes the body, which ringtap does itself; leave it out"));
        }
        value.set_sensitive(true);
        headers.try_insert(name, value).map_err(|_| wrong("is one header too many"))?;
    }
    Ok(headers)
}

fn header_of(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':').filter(|it| it.1.is_ascii() && !it.1.is_empty())?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

/// `text`, which a server has sent, without any word of the values of `headers`.
pub fn redacted(text: &str, headers: &HeaderMap) -> String {
    let words = headers.values().filter_map(|it| it.to_str().ok()).flat_map(str::split_whitespace);
    words.fold(text.to_owned(), |text, word| text.replace(word, "***"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_windows_saves_it_gives_the_same_headers() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "\u{feff}# for the shop\r\n\r\nAuthorization : Bearer a:b \r\nX-Scope-OrgID:7";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            std::fs::write(&file, bytes).unwrap();
            let headers = read(Some(file.path())).unwrap();
            assert_eq!(headers.len(), 2);
            assert_eq!([&headers["authorization"], &headers["x-scope-orgid"]], ["Bearer a:b", "7"]);
        }
    }

    #[test]
    fn no_error_quotes_its_line() {
        for line in ["s3cret", "Bearer s3cret: x", "A: s3cret\u{7f}", "Content-Type: s3cret"] {
            let message = parse(&format!("B: c\n{line}"), "f").unwrap_err().to_string();
            assert!(
                message.starts_with("line 2 of f ") && !message.contains("s3cret"),
                "{message}"
            );
        }
    }
}
