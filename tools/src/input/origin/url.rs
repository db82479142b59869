//! Inputs that are URLs, as pprof takes them.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::{UntilCut, spool};
use crate::{network, terminal};

const SCHEMES: [&str; 3] = ["http", "https", "https+insecure"];
/// What a URL without a path asks for.
const GO_PROFILE: &str = "/debug/pprof/profile";

/// `HOST:PORT/PATH` needs no scheme, unless there is a file of that name.
pub fn named_by(name: &Path) -> Option<String> {
    let text = name.to_str()?;
    let explicit = text.split_once("://").filter(|it| SCHEMES.contains(&&*it.0.to_lowercase()));
    let (scheme, rest) = explicit.unwrap_or(("http", text));
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let has_port = authority
        .rsplit_once(':')
        .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    let path = if matches!(path, "" | "/") { GO_PROFILE } else { path };
    (explicit.is_some() || has_port && !name.exists())
        .then(|| format!("{}://{authority}{path}{query}", scheme.to_lowercase()))
}

pub fn download(url: &str) -> Result<File> {
    let is_gos = url.ends_with(GO_PROFILE);
    if let Some(seconds) = network::seconds_asked(url).or(is_gos.then_some(30)) {
        terminal::say(format_args!("waiting {seconds} s while the server records"));
    }
    let download =
        network::get(url)?.context("the server answered 404 Not Found; check the path")?;
    let (progress, template) = match download.size {
        Some(size) => {
            (ProgressBar::new(size), "ringtap: downloaded {bytes} of {total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "ringtap: downloaded {bytes}"),
    };
    let progress = progress
        .with_style(ProgressStyle::with_template(template)?)
        .with_finish(ProgressFinish::AndClear);
    spool(UntilCut::new(Path::new(url), progress.wrap_read(download.body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_told_from_files() {
        let cases = [
            ("HTTPS://example.org/a.pb.gz?b=c", Some("https://example.org/a.pb.gz?b=c")),
            ("localhost:6060/debug/pprof/heap", Some("http://localhost:6060/debug/pprof/heap")),
            ("[::1]:6060?seconds=5", Some("http://[::1]:6060/debug/pprof/profile?seconds=5")),
            ("http://example.org/", Some("http://example.org/debug/pprof/profile")),
            ("example.org/perf.data", None),
            ("runs/12:30", None),
            ("12:30.data", None),
            (r"C:\perf.data", None),
        ];
        for (name, url) in cases {
            assert_eq!(named_by(Path::new(name)).as_deref(), url);
        }
    }
}
