//! debuginfod and Breakpad servers.

use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use ringtap_unwinder::{Miss, SymbolFile, SymbolSource, Wanted};

use super::cache::Cache;
use super::directories::breakpad_paths;
use crate::diagnostics::ProgressReader;
use crate::network::{self, Busy, Refusal};
use crate::{Activity, Diagnostics};

/// No download may be larger, before or after it is decompressed.
const MAX_DOWNLOAD: u64 = 4 << 30;
/// The longest build id that is asked for, in bytes. Linkers make none that is longer.
const MAX_BUILD_ID: usize = 64;
/// How long to wait before each retry of a request, unless the server asks for longer.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A server is given up once this many requests in a row have failed, with all their retries.
/// For one that has never answered, the first is enough.
const MAX_FAILED_REQUESTS: u32 = 3;

/// A file with its bytes, or why the server has none.
type Answer = Result<(SymbolFile, Bytes), Miss>;

#[derive(Debug, thiserror::Error)]
#[error("the download for {0} broke off")]
struct BrokenDownload(String);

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

#[derive(Default)]
struct Server {
    url: String,
    /// The URL without a user and a password, for messages.
    shown: String,
    /// Whether a failure has been reported. Only the first is.
    has_warned: bool,
    has_answered: bool,
    /// Since the last one that was answered.
    failed_requests: u32,
}

/// Whether `text` can be the address of a symbol server.
pub fn is_url(text: &str) -> bool {
    text.starts_with("http://") || text.starts_with("https://")
}

/// `url` without a user and a password, for messages.
pub fn without_user(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let user = rest.split('/').next().and_then(|it| it.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[user..])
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
            Server { url: url.to_owned(), shown: without_user(url), ..Server::default() }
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

    fn fetch(
        &mut self,
        requests: Vec<(String, &str)>,
        wanted: &Wanted<'_>,
    ) -> Result<SymbolFile, Miss> {
        let mut misses = Vec::new();
        for (path, extension) in requests {
            if let Some(file) = self.cache.get(wanted, extension) {
                return Ok(file);
            }
            for server in &mut self.servers {
                match server.get(&path, wanted, &self.diagnostics) {
                    Ok((file, data)) => {
                        let (name, size, server) =
                            (name_of(wanted), decimal_size(data.len()), &server.shown);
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

impl SymbolSource for Servers {
    fn find(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        self.fetch(self.requests(wanted), wanted)
    }

    fn find_code(&mut self, wanted: &Wanted<'_>) -> Result<SymbolFile, Miss> {
        let mut requests = self.requests(wanted);
        requests.retain(|it| it.1 == "executable");
        self.fetch(requests, wanted)
    }

    fn is_remote(&self) -> bool {
        true
    }
}

impl Server {
    /// A server that refuses a file is still asked for others, because some stores answer 403 for
    /// one that they do not have.
    fn get(&mut self, path: &str, wanted: &Wanted<'_>, diagnostics: &Diagnostics) -> Answer {
        if self.failed_requests >= MAX_FAILED_REQUESTS {
            return Err(Miss::Unreachable(self.shown.clone()));
        }
        let mut pauses = PAUSES.into_iter();
        let (miss, error) = loop {
            let (miss, error) = match self.attempt(path, wanted, diagnostics) {
                Ok(answer) => {
                    (self.has_answered, self.failed_requests) = (true, 0);
                    return answer;
                }
                Err(fault) => fault,
            };
            self.has_answered |= !matches!(miss, Miss::Unreachable(_));
            let Some(pause) = pauses.next() else { break (miss, error) };
            let asked = error.downcast_ref::<Busy>().and_then(|it| it.retry_after);
            std::thread::sleep(asked.unwrap_or_default().clamp(pause, MAX_PAUSE));
        };
        self.failed_requests += if self.has_answered { 1 } else { MAX_FAILED_REQUESTS };
        let remedy = match miss {
            Miss::Unreachable(_) if !self.has_answered => "",
            _ => "; try again later, or name another server",
        };
        self.warn(&format!("{error:#} (tried {} times){remedy}", PAUSES.len() + 1), diagnostics);
        Err(miss)
    }

    /// The server's answer, or else a fault that may pass, as a miss and in full.
    fn attempt(
        &mut self,
        path: &str,
        wanted: &Wanted<'_>,
        diagnostics: &Diagnostics,
    ) -> Result<Answer, (Miss, anyhow::Error)> {
        let (server, name) = (self.shown.clone(), name_of(wanted));
        match download(&format!("{}/{path}", self.url), name, diagnostics) {
            Ok(None) => Ok(Err(Miss::NotOnServer(server))),
            Ok(Some(data)) => match SymbolFile::parse(data.clone(), wanted.build_id, &server) {
                // Without a Content-Length, nothing else shows that the connection broke.
                Err(miss @ Miss::Damaged(_)) if data.starts_with(b"\x7fELF") || data.is_empty() => {
                    Err((miss, anyhow!("its file for {name} is incomplete")))
                }
                parsed => Ok(parsed.map(|file| (file, data))),
            },
            Err(error) if error.is::<Refusal>() => {
                self.warn(&format!("{error:#}"), diagnostics);
                Ok(Err(Miss::Refused(server)))
            }
            Err(error) if error.is::<Busy>() => Err((Miss::Refused(server), error)),
            Err(error) if error.is::<BrokenDownload>() => Err((Miss::Damaged(server), error)),
            Err(error) => Err((Miss::Unreachable(server), error)),
        }
    }

    fn warn(&mut self, cause: &str, diagnostics: &Diagnostics) {
        if !std::mem::replace(&mut self.has_warned, true) {
            let cause = cause.replace(&self.url, &self.shown);
            diagnostics.warn(format_args!("cannot get symbols from {}: {cause}", self.shown));
        }
    }
}

fn name_of<'a>(wanted: &Wanted<'a>) -> &'a str {
    wanted.name.unwrap_or("shared debug information")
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
    let broken = || BrokenDownload(name.to_owned());
    let is_gzipped = body.fill_buf().with_context(broken)?.starts_with(b"\x1f\x8b");
    let body: Box<dyn Read> =
        if is_gzipped { Box::new(MultiGzDecoder::new(body)) } else { Box::new(body) };
    let mut data = Vec::new();
    if download.size > Some(MAX_DOWNLOAD)
        || body.take(MAX_DOWNLOAD + 1).read_to_end(&mut data).with_context(broken)? as u64
            > MAX_DOWNLOAD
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
pub fn escaped(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
