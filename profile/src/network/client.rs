//! The HTTP client.

use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response, StatusCode, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{ConnectProxyConnector, Connector, TcpConnector};
use ureq::{Agent, Body, Error, Proxy, Timeout};

use super::response::{Answer, Busy, Download, Refusal, recording_seconds};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The default read timeout, in seconds. It leaves room for Go's server, which records for 30.
const READ_TIMEOUT: u32 = 60;
const TIMEOUT_VARIABLE: &str = "RINGTAP_HTTP_TIMEOUT";
const MAX_REDIRECTS: u32 = 10;
/// How many bytes of a server's own explanation are quoted.
const MAX_EXPLANATION: u64 = 200;
/// How many bytes of the answer to an upload are read.
const MAX_ANSWER: u64 = 64 << 10;

/// Returns `None` for status 404. As in pprof, `https+insecure://` accepts any certificate.
pub fn get(url: &str) -> Result<Option<Download>> {
    let unverified = url.strip_prefix("https+insecure://").map(|rest| format!("https://{rest}"));
    let uri: Uri = unverified.as_deref().unwrap_or(url).parse().context("it is no valid URL")?;
    let timeout = u64::from(read_timeout()?) + u64::from(recording_seconds(url).unwrap_or(0));
    let agent = agent(&uri, unverified.is_some(), Duration::from_secs(timeout));
    let response = agent.get(uri).call().map_err(|error| explain(error, timeout))?;
    match response.status() {
        StatusCode::NOT_FOUND => Ok(None),
        status if status.is_success() => {
            let size = response.body().content_length();
            let body = Box::new(Explained { body: response.into_body().into_reader(), timeout });
            Ok(Some(Download { body, size }))
        }
        status => {
            let retry_after = retry_after(&response);
            let text = format!("the server answered {status}{}", explanation(response));
            if status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
            {
                bail!(Busy { text, retry_after });
            }
            bail!(Refusal(text))
        }
    }
}

/// Posts to one server, over a connection that is kept open.
pub struct Uploader {
    agent: Agent,
    /// In seconds.
    timeout: u64,
}

impl Uploader {
    pub fn new(uri: &Uri) -> Result<Self> {
        if uri.scheme_str() == Some("https") && !graviola::util::is_cpu_supported() {
            return Err(explain(Error::TlsRequired, 0));
        }
        let timeout = read_timeout()?.into();
        Ok(Self { agent: agent(uri, false, Duration::from_secs(timeout)), timeout })
    }

    /// A redirect is not followed: it would drop the body, or take `headers` to another server.
    pub fn post(&self, uri: &Uri, headers: HeaderMap, body: &[u8]) -> Result<Answer> {
        let mut request = Request::post(uri).body(body)?;
        *request.headers_mut() = headers;
        let request = self.agent.configure_request(request).max_redirects(0);
        let request = request.timeout_global(Some(Duration::from_secs(self.timeout))).build();
        let response = self.agent.run(request).map_err(|error| explain(error, self.timeout))?;
        let mut answer = Answer {
            status: response.status(),
            retry_after: retry_after(&response),
            is_text: matches!(response.body().mime_type(), Some("text/plain" | "application/json")),
            body: Vec::new(),
        };
        // The status counts, even if the rest is cut off.
        let _ = response.into_body().into_reader().take(MAX_ANSWER).read_to_end(&mut answer.body);
        Ok(answer)
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

fn read_timeout() -> Result<u32> {
    let Some(text) = std::env::var_os(TIMEOUT_VARIABLE) else { return Ok(READ_TIMEOUT) };
    let seconds = text.to_str().and_then(|it| it.parse().ok()).filter(|&it| it > 0);
    seconds.with_context(|| {
        format!("{TIMEOUT_VARIABLE} is {text:?}; set it to a whole number of seconds")
    })
}

fn agent(uri: &Uri, is_unverified: bool, timeout: Duration) -> Agent {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls_graviola::default_provider().into())
        .root_certs(ROOTS.clone())
        .disable_verification(is_unverified);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .proxy(Proxy::try_from_env().filter(|_| !is_loopback(uri)))
        .user_agent(concat!("ringtap/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(MAX_REDIRECTS)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(timeout))
        .build();
    if graviola::util::is_cpu_supported() {
        return config.into();
    }
    // graviola would panic on this CPU, so TLS is left out altogether:
    // even a plain request may be redirected to https.
    let without_tls = ().chain(ConnectProxyConnector::default()).chain(TcpConnector::default());
    Agent::with_parts(config, without_tls, DefaultResolver::default())
}

/// The system's root certificates, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`. A container may
/// have none, and then Mozilla's are used.
static ROOTS: LazyLock<RootCerts> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs().certs;
    let found: Vec<_> = found.iter().map(|it| Certificate::from_der(it).to_owned()).collect();
    if found.is_empty() { RootCerts::WebPki } else { RootCerts::Specific(found.into()) }
});

/// Requests to loopback bypass the proxy, which would reach its own machine instead of ours.
fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

/// Go says in plain text why it refuses, such as that another profile is being recorded.
fn explanation(response: Response<Body>) -> String {
    let mut text = Vec::new();
    if response.body().mime_type() == Some("text/plain") {
        let _ = response.into_body().into_reader().take(MAX_EXPLANATION).read_to_end(&mut text);
    }
    match String::from_utf8_lossy(&text).trim() {
        "" => String::new(),
        text => format!(": {text}"),
    }
}

fn explain(error: Error, timeout: u64) -> anyhow::Error {
    match error {
        Error::Timeout(Timeout::Connect) => anyhow!(
            "there is no connection after {} s; check the address, and HTTPS_PROXY if you need a proxy",
            CONNECT_TIMEOUT.as_secs()
        ),
        Error::Timeout(_) => anyhow!(
            "the server has sent nothing for {timeout} s; set {TIMEOUT_VARIABLE} to more seconds if it is only slow"
        ),
        Error::HostNotFound => anyhow!("there is no such host; check its spelling"),
        Error::TooManyRedirects => {
            anyhow!("the server redirects more than {MAX_REDIRECTS} times; it may want a login")
        }
        Error::TlsRequired => anyhow!(
            "https needs a CPU with AES instructions, and AVX2 and ADX on x86; use http, or download with curl"
        ),
        Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
            anyhow!("the connection was refused; check the port, and that the server is running")
        }
        // ureq wraps the errors of rustls, which is no direct dependency, so they are told by their text.
        Error::Io(error) if error.to_string().contains("certificate") => {
            anyhow!("{error}; for an authority of your own, name its PEM file in SSL_CERT_FILE")
        }
        Error::Io(error) if error.to_string().contains("InvalidContentType") => {
            anyhow!("the server does not speak https; try http://")
        }
        Error::Io(error) => error.into(),
        error => error.into(),
    }
}

/// A response body whose errors, such as a timeout, are reworded by [`explain`].
struct Explained<R> {
    body: R,
    timeout: u64,
}

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer).map_err(|error| match Error::from(error) {
            Error::Io(error) => error,
            error => io::Error::other(explain(error, self.timeout)),
        })
    }
}
