//! debuginfod and Breakpad servers.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use ringtap_unwinder::{Miss, SymbolFile, SymbolSource, Wanted};

use super::cache::Cache;
use super::directories::breakpad_paths;
use crate::diagnostics::ProgressReader;
use crate::network::{self, Refusal};
use crate::{Activity, Diagnostics};

/// No download may be larger, before or after it is decompressed.
const MAX_DOWNLOAD: u64 = 4 << 30;
/// The longest build id that is asked for, in bytes. Linkers make none that is longer.
const MAX_BUILD_ID: usize = 64;

#[derive(Clone, Copy)]
pub enum Protocol {
    Debuginfod,
    Breakpad,
}

/// The servers of one protocol. The cache is asked before any of them.
pub struct Servers {
    protocol: Protocol,
    servers: Vec<Server>,
    cache: Cache,
    diagnostics: Diagnostics,
}

struct Server {
    url: String,
    /// The URL without a user and a password, for messages.
    shown: String,
    /// Whether a failure has been reported. Only the first is.
    has_failed: bool,
    /// Whether it could not be reached. It is then not asked again.
    is_dead: bool,
}

/// Whether `text` can be the address of a symbol server.
pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

impl Servers {
    pub fn new(
        protocol: Protocol,
        urls: &[String],
        cache: Cache,
        diagnostics: Diagnostics,
    ) -> Self {
        let servers = urls.iter().map(|url| {
            let url = url.trim_end_matches('/');
            let (scheme, rest) = url.split_once("://").unwrap_or_default();
            let user = rest.split('/').next().and_then(|it| it.rfind('@')).map_or(0, |at| at + 1);
            let shown = format!("{scheme}://{}", &rest[user..]);
            Server { url: url.to_owned(), shown, has_failed: false, is_dead: false }
        });
        Self { protocol, servers: servers.collect(), cache, diagnostics }
    }

    /// Paths on a server, best first, each with the extension that its file has in the cache.
    fn requests(&self, wanted: &Wanted<'_>) -> Vec<(String, &'static str)> {
        let debuginfod = |kind| (format!("buildid/{}/{kind}", wanted.hex()), kind);
        match self.protocol {
            _ if wanted.build_id.len() > MAX_BUILD_ID => Vec::new(),
            Protocol::Debuginfod if wanted.takes_stripped => {
                ["debuginfo", "executable"].map(debuginfod).into()
            }
            Protocol::Debuginfod => vec![debuginfod("debuginfo")],
            Protocol::Breakpad => {
                let paths = breakpad_paths(wanted).into_iter();
                paths.map(|parts| (parts.map(|it| escaped(&it)).join("/"), "sym")).collect()
            }
        }
    }
}

impl SymbolSource for Servers {
    fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        let mut misses = Vec::new();
        for (path, extension) in self.requests(wanted) {
            if let Some(file) = self.cache.get(wanted, extension) {
                return Ok(file);
            }
            for server in &mut self.servers {
                let name = wanted.name.unwrap_or("shared debug information");
                let found = server.get(&path, name, &self.diagnostics).and_then(|data| {
                    Ok((SymbolFile::parse(data.clone(), wanted.build_id, &server.shown)?, data))
                });
                match found {
                    Ok((file, data)) => {
                        let (size, server) = (decimal_size(data.len()), &server.shown);
                        self.diagnostics.info(format_args!(
                            "fetched symbols for {name} ({size}) from {server}"
                        ));
                        self.cache.put(wanted, extension, &data);
                        return Ok(file);
                    }
                    Err(miss) => misses.push(miss),
                }
            }
        }
        // Any other reason tells the user more than "not on the server" does.
        let reason = misses.into_iter().min_by_key(|it| matches!(it, Miss::NotOnServer(_)));
        Err(reason.unwrap_or(Miss::NoFile))
    }
}

impl Server {
    /// A server that answers with an error is still asked for other files, because some stores
    /// answer 403 for a file that they do not have.
    fn get(&mut self, path: &str, name: &str, diagnostics: &Diagnostics) -> Result<Bytes, Miss> {
        if self.is_dead {
            return Err(Miss::Unreachable(self.shown.clone()));
        }
        let error = match download(&format!("{}/{path}", self.url), name, diagnostics) {
            Ok(data) => return data.ok_or_else(|| Miss::NotOnServer(self.shown.clone())),
            Err(error) => error,
        };
        self.is_dead = !error.is::<Refusal>();
        let server = self.shown.clone();
        if !std::mem::replace(&mut self.has_failed, true) {
            let error = format!("{error:#}").replace(&self.url, &self.shown);
            diagnostics.warn(format_args!("cannot get symbols from {server}: {error}"));
        }
        Err(if self.is_dead { Miss::Unreachable(server) } else { Miss::Refused(server) })
    }
}

/// Breakpad's stores hold their files gzipped, and send them so to every client.
fn download(url: &str, name: &str, diagnostics: &Diagnostics) -> Result<Option<Bytes>> {
    let progress = |action, size| {
        diagnostics.progress(Activity::LoadingSymbols { action, object: name }, size)
    };
    let mut waiting = progress("asking for", None);
    waiting(0);
    let Some(download) = network::get(url)? else { return Ok(None) };
    drop(waiting);
    let body =
        ProgressReader { source: download.body, progress: progress("fetching", download.size) };
    let mut body = BufReader::with_capacity(1 << 18, body);
    let is_gzipped = body.fill_buf()?.starts_with(b"\x1f\x8b");
    let body: Box<dyn Read> =
        if is_gzipped { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
    let mut data = Vec::new();
    if download.size > Some(MAX_DOWNLOAD)
        || body.take(MAX_DOWNLOAD + 1).read_to_end(&mut data)? as u64 > MAX_DOWNLOAD
    {
        bail!(Refusal(format!(
            "its file for {name} is over {} GB; download that by hand, for --symbol-paths",
            MAX_DOWNLOAD >> 30
        )));
    }
    Ok(Some(data.into()))
}

fn decimal_size(bytes: usize) -> String {
    match [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")].into_iter().find(|it| bytes as f64 >= it.0) {
        Some((scale, unit)) => format!("{:.2} {unit}", bytes as f64 / scale),
        None => format!("{bytes} B"),
    }
}

/// Percent-encodes `text` as one segment of a URL's path.
fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
