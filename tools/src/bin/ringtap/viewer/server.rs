//! Serving one document on loopback, to one site.
//!
//! The Perfetto UI's security policy lets it fetch only from port 9001. From any other port, a page of
//! ours opens the UI, fetches the document itself and posts it in.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use httparse::{EMPTY_HEADER, Request};

use super::document::Document;
use super::site::{Ui, Viewer};
use crate::interrupt;
use crate::terminal::{say, warn};

const PERFETTO_PORT: u16 = 9001;
/// The server stops if nothing is fetched for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// For how long a connection may stall.
const IO_TIMEOUT: Duration = Duration::from_secs(60);
/// The largest request head, in bytes. A browser sends the cookies of every other server on loopback too.
const MAX_HEAD: u64 = 256 << 10;
const MAX_HEADERS: usize = 100;
/// A flame graph or a page may run its own script, but may load nothing.
const PICTURE_POLICY: &str = "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:\r\n";

pub struct Server {
    address: String,
    port: u16,
    events: Receiver<ServerEvent>,
}

enum ServerEvent {
    Fetched,
    /// A request came from this origin, which is not the viewer's.
    Refused(String),
    Interrupted,
}

impl Server {
    /// A flame graph and a page have no `ui`.
    pub fn start(document: Document, ui: Option<Ui>, port: Option<u16>) -> Result<Self> {
        let listener = listen(port, document.viewer)?;
        let (port, directory) = (listener.local_addr()?.port(), secret_directory()?);
        let root = format!("http://127.0.0.1:{port}{directory}");
        let url = format!("{root}{}", document.name);
        let (address, origin, page) = match (document.viewer, ui) {
            (_, None) => (url, None, None),
            (Viewer::Firefox, Some(ui)) => {
                let escaped = url.replace(':', "%3A").replace('/', "%2F");
                (format!("{}from-url/{escaped}/", ui.url), Some(ui.origin), None)
            }
            (_, Some(ui)) if port == PERFETTO_PORT => {
                (format!("{}#!/?url={url}", ui.url), Some(ui.origin), None)
            }
            (_, Some(ui)) => (root, None, Some(relay_page(&ui, &document.name))),
        };
        let (sender, events) = mpsc::channel();
        let (path, interrupted) = (format!("{directory}{}", document.name), sender.clone());
        interrupt::handle(move || _ = interrupted.send(ServerEvent::Interrupted))?;
        let handler = Arc::new(Handler {
            directory,
            page,
            path,
            origin,
            document: document.into(),
            events: sender,
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let handler = Arc::clone(&handler);
                let _ = thread::Builder::new().spawn(move || handler.answer(stream));
            }
        });
        Ok(Self { address, port, events })
    }

    /// Where a browser shows the document.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Serves until Ctrl-C. The first fetch does not end it, since a reloaded tab fetches again.
    pub fn wait(self) {
        say("serving the profile until Ctrl-C, or until an hour passes without a fetch");
        loop {
            match self.events.recv_timeout(IDLE_TIMEOUT) {
                Ok(ServerEvent::Fetched) => {
                    say("the browser has the profile; Ctrl-C leaves its tab as it is")
                }
                Ok(ServerEvent::Refused(origin)) => warn(format_args!(
                    "refused the profile to {origin}; if that is your viewer, name it with --ui"
                )),
                Ok(ServerEvent::Interrupted) | Err(_) => {
                    return say("the profile is no longer served");
                }
            }
        }
    }
}

fn listen(port: Option<u16>, viewer: Viewer) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match port {
        Some(port) => bind(port)
            .with_context(|| format!("cannot listen on port {port}, so give --port another")),
        None if viewer == Viewer::Perfetto => Ok(bind(PERFETTO_PORT).or_else(|_| bind(0))?),
        None => Ok(bind(0)?),
    }
}

fn secret_directory() -> Result<String> {
    let mut secret = [0; 16];
    getrandom::fill(&mut secret)
        .map_err(|error| anyhow::anyhow!("cannot make a secret address: {error}"))?;
    Ok(format!("/{:032x}/", u128::from_ne_bytes(secret)))
}

fn relay_page(ui: &Ui, name: &str) -> String {
    include_str!("relay.html")
        .replace("{ui}", &ui.url)
        .replace("{origin}", &ui.origin)
        .replace("{name}", name)
}

/// Answers requests. It serves only the document and the relay page.
struct Handler {
    /// The secret path that the relay `page` is served at, if there is one.
    directory: String,
    page: Option<String>,
    /// The path that the `document` is served at.
    path: String,
    document: Mutex<Document>,
    /// The only other site that may read it.
    origin: Option<String>,
    events: Sender<ServerEvent>,
}

impl Handler {
    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(IO_TIMEOUT))?;
        stream.set_write_timeout(Some(IO_TIMEOUT))?;
        let (head, mut headers) = (read_head(&mut stream)?, [EMPTY_HEADER; MAX_HEADERS]);
        let mut request = Request::new(&mut headers);
        if !request.parse(&head).is_ok_and(|it| it.is_complete()) {
            return send_head(&stream, "400 Bad Request", "", 0);
        }
        let header = |name: &str| {
            let found = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
            found.map(|it| String::from_utf8_lossy(it.value).into_owned())
        };
        let path = request.path.and_then(|it| it.split('?').next()).unwrap_or_default();
        let page = self.page.as_ref().filter(|_| path == self.directory);
        if !header("host").is_some_and(|it| is_loopback(&it)) {
            return send_head(&stream, "403 Forbidden", "", 0);
        } else if path != self.path && page.is_none() {
            return send_head(&stream, "404 Not Found", "", 0);
        }
        let access = match header("origin") {
            None => String::new(),
            Some(origin) if Some(&origin) == self.origin.as_ref() => {
                format!("Access-Control-Allow-Origin: {origin}\r\n")
            }
            Some(origin) => {
                let _ = self.events.send(ServerEvent::Refused(origin));
                return send_head(&stream, "403 Forbidden", "", 0);
            }
        };
        match (request.method.unwrap_or_default(), page) {
            // Chrome asks this before a public site may reach a private address.
            ("OPTIONS", _) => {
                let allowed = "Access-Control-Allow-Methods: GET\r\nAccess-Control-Allow-Private-Network: true\r\n";
                send_head(&stream, "200 OK", &(access + allowed), 0)
            }
            ("GET", Some(page)) => {
                send_head(&stream, "200 OK", "Content-Type: text/html\r\n", page.len() as u64)?;
                stream.write_all(page.as_bytes())
            }
            ("GET", None) => self.send_document(stream, &access),
            _ => send_head(&stream, "405 Method Not Allowed", "Allow: GET, OPTIONS\r\n", 0),
        }
    }

    fn send_document(&self, mut stream: TcpStream, access: &str) -> io::Result<()> {
        let Document { viewer, file, .. } =
            &mut *self.document.lock().unwrap_or_else(PoisonError::into_inner);
        let size = file.metadata()?.len();
        file.rewind()?;
        let headers = format!("{access}{PICTURE_POLICY}Content-Type: {}\r\n", viewer.media_type());
        send_head(&stream, "200 OK", &headers, size)?;
        io::copy(&mut file.take(size), &mut stream)?;
        let _ = self.events.send(ServerEvent::Fetched);
        Ok(())
    }
}

/// Sends the head of a response. Each of `headers` ends its own line.
fn send_head(mut stream: &TcpStream, status: &str, headers: &str, size: u64) -> io::Result<()> {
    let head = format!(
        "HTTP/1.1 {status}\r\n{headers}Content-Length: {size}\r\nConnection: close\r\n\
         Cache-Control: no-store\r\nReferrer-Policy: no-referrer\r\n\
         X-Content-Type-Options: nosniff\r\nCross-Origin-Resource-Policy: same-origin\r\n\r\n"
    );
    stream.write_all(head.as_bytes())
}

fn read_head(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let (mut lines, mut head) = (BufReader::new(stream.take(MAX_HEAD)), Vec::new());
    while lines.read_until(b'\n', &mut head)? > "\r\n".len() {}
    Ok(head)
}

/// Checks the Host header against DNS rebinding. The port is ignored, since a tunnel may change it.
fn is_loopback(host: &str) -> bool {
    matches!(host.rsplit_once(':').map_or(host, |it| it.0), "127.0.0.1" | "localhost")
}
