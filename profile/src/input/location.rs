//! Where an input comes from: a file, standard input or a URL.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::file::{TolerateTruncation, spool};
use crate::diagnostics::ProgressReader;
use crate::{Activity, Diagnostics, network};

const SCHEMES: [&str; 3] = ["http", "https", "https+insecure"];
/// The path that a URL without one gets, as in pprof. Go's servers record a CPU profile for it.
const GO_PROFILE: &str = "/debug/pprof/profile";

/// How long Go's server records, unless the URL says otherwise.
const GO_PROFILE_SECONDS: u32 = 30;

/// Opens what a command line names: a path, a URL, or `-` for standard input.
pub(super) fn open_argument(name: &Path, diagnostics: &Diagnostics) -> Result<File> {
    if name == Path::new("-") {
        if io::stdin().is_terminal() {
            diagnostics.info(
                "reading standard input: paste a profile and press Ctrl-D, or press Ctrl-C and name a file",
            );
        }
        return spool(io::stdin());
    }
    match as_url(name) {
        Some(url) => download(&url, diagnostics),
        None => open_path(name),
    }
}

/// Opens a file. A pipe or a device is copied first, because inputs are read more than once.
pub(super) fn open_path(path: &Path) -> Result<File> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() && path.extension().is_some_and(|it| it == "trace") {
        bail!(
            "it is a document of Instruments; use Edit > Deep Copy there, or `xctrace export` its time-profile table"
        );
    }
    if metadata.is_dir() {
        bail!("it is a directory; name the profiles in it");
    }
    if metadata.is_file() { Ok(file) } else { spool(file) }
}

/// The URL that `name` stands for. `HOST:PORT/PATH` needs no scheme, unless a file has that name.
fn as_url(name: &Path) -> Option<String> {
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

fn download(url: &str, diagnostics: &Diagnostics) -> Result<File> {
    let default_seconds = url.ends_with(GO_PROFILE).then_some(GO_PROFILE_SECONDS);
    if let Some(seconds) = network::recording_seconds(url).or(default_seconds) {
        diagnostics.info(format_args!("waiting {seconds} s while the server records"));
    }
    let download =
        network::get(url)?.context("the server answered 404 Not Found; check the path")?;
    let progress = diagnostics.progress(Activity::DownloadingProfile, download.size);
    let body = ProgressReader { source: download.body, progress };
    spool(TolerateTruncation::new(Path::new(url), body, diagnostics))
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
            assert_eq!(as_url(Path::new(name)).as_deref(), url);
        }
    }
}
