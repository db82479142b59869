//! One attempt to send a request, and what its answer means.

use std::time::Duration;

use anyhow::Result;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use ringtap_proto::push::{is_complete, otlp_rejection, to_otlp};

use super::headers::{HEADERS_VARIABLE, redacted};
use crate::UsageError;
use crate::network::{Answer, Uploader};

/// The header by which Pyroscope tells its tenants apart.
const TENANT: &str = "x-scope-orgid";
/// How many characters of a server's own explanation are quoted.
const MAX_EXPLANATION: usize = 300;

/// What a server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Pyroscope's push API.
    Pyroscope,
    /// OTLP profiles over HTTP, as of opentelemetry-proto 1.10. They are not stable yet.
    Otlp,
}

impl Protocol {
    fn path(self) -> &'static str {
        match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp => "/v1development/profiles",
        }
    }
}

pub enum Outcome {
    Accepted,
    /// The server will never take this request, for the reason given.
    Rejected(String),
    /// The file in the spool holds no whole request.
    Damaged,
    /// The request is to be sent again, and not before the time that the server has asked for.
    Failed {
        reason: String,
        retry_after: Option<Duration>,
    },
}

pub struct Server {
    /// What messages call it.
    pub base: String,
    uri: Uri,
    protocol: Protocol,
    users_headers: HeaderMap,
    uploader: Uploader,
}

impl Server {
    pub fn new(url: &str, protocol: Protocol, users_headers: HeaderMap) -> Result<Self> {
        let (base, uri) = endpoint(url, protocol)?;
        Ok(Self { base, uploader: Uploader::new(&uri)?, uri, protocol, users_headers })
    }

    /// A file name that differs between servers and between tenants, and tells no secret.
    pub fn spool_name(&self) -> String {
        let mut hash = flate2::Crc::new();
        hash.update(self.base.as_bytes());
        hash.update(self.users_headers.get(TENANT).map_or(&[], HeaderValue::as_bytes));
        let host = self.uri.host().unwrap_or_default();
        format!("{}-{:08x}", host.replace(|it: char| !it.is_ascii_alphanumeric(), "_"), hash.sum())
    }

    pub fn send(&self, request: Vec<u8>) -> Outcome {
        let (body, content_type) = match self.protocol {
            _ if !is_complete(&request) => return Outcome::Damaged,
            Protocol::Pyroscope => (Ok(request), "application/proto"),
            Protocol::Otlp => (to_otlp(&request), "application/x-protobuf"),
        };
        let Ok(body) = body else { return Outcome::Damaged };
        let mut headers = self.users_headers.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        match self.protocol {
            Protocol::Pyroscope => headers.insert("connect-protocol-version", 1.into()),
            Protocol::Otlp => headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip")),
        };
        match self.uploader.post(&self.uri, headers, &body) {
            Ok(answer) => self.outcome(answer),
            Err(error) => Outcome::Failed { reason: format!("{error:#}"), retry_after: None },
        }
    }

    /// Only a fault of the profile itself drops it. Any other may be mended while the profile waits.
    fn outcome(&self, Answer { status, retry_after, is_text, body }: Answer) -> Outcome {
        let quoted = |text: &str| match redacted(text.trim(), &self.users_headers) {
            text if text.is_empty() => text,
            text => format!(": {}", &text[..text.floor_char_boundary(MAX_EXPLANATION)]),
        };
        if status.is_success() {
            let rejection = otlp_rejection(&body).filter(|_| self.protocol == Protocol::Otlp);
            let rejected = |it: String| Outcome::Rejected(format!("it refused one{}", quoted(&it)));
            return rejection.map_or(Outcome::Accepted, rejected);
        }
        let explanation = if is_text { &body[..] } else { &[] };
        let answer =
            format!("it answered {status}{}", quoted(&String::from_utf8_lossy(explanation)));
        let reason = match status {
            StatusCode::BAD_REQUEST
            | StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY => return Outcome::Rejected(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                format!("{answer}; check the headers in --push-headers or {HEADERS_VARIABLE}")
            }
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => answer,
            _ if status.is_server_error() => answer,
            _ => format!("{answer}; check that the URL is the server's base, and --push-format"),
        };
        Outcome::Failed { reason, retry_after }
    }
}

/// The server's base, and the address to post to. No error quotes `url`, which may hold a password.
fn endpoint(url: &str, protocol: Protocol) -> Result<(String, Uri), UsageError> {
    let wrong = |what: &str| UsageError::new(format!("the URL of --push {what}"));
    let invalid = || wrong("is not valid; give the server's base, as in http://localhost:4040");
    if url.contains('@') {
        return Err(wrong(&format!(
            "holds a user or a password, which every user could read on the command line; put an \
             Authorization header into {HEADERS_VARIABLE}, or into a file for --push-headers"
        )));
    } else if url.contains(['?', '#']) {
        return Err(wrong("is the server's base, so it has no ? or #; give labels with --label"));
    }
    let base = url.trim_end_matches('/').trim_end_matches(protocol.path());
    let uri: Uri = format!("{base}{}", protocol.path()).parse().map_err(|_| invalid())?;
    let (host, authority) = uri.host().zip(uri.authority()).ok_or_else(invalid)?;
    let is_port_valid = authority == host || uri.port_u16().is_some_and(|it| it > 0);
    let is_http = ["http://", "https://"].iter().any(|it| base.starts_with(it));
    if !is_http || host.is_empty() || !is_port_valid {
        return Err(invalid());
    }
    Ok((base.to_owned(), uri))
}

#[test]
fn a_url_is_the_base_and_holds_no_secret() {
    let posted = |url| endpoint(url, Protocol::Otlp).map(|it| it.1.to_string());
    for (url, base) in [
        ("http://localhost:4318/", "http://localhost:4318"),
        ("https://[::1]/a/b", "https://[::1]/a/b"),
        ("http://localhost/v1development/profiles", "http://localhost"),
    ] {
        assert_eq!(posted(url).unwrap(), format!("{base}/v1development/profiles"));
    }
    for url in [
        "",
        "localhost:4040",
        "http://",
        "http://:80",
        "grpc://localhost",
        "http://localhost:0",
        "http://localhost:99999",
        "http://local host",
        "http://u:s3cret@localhost",
        "http://localhost?key=s3cret",
    ] {
        assert!(!posted(url).unwrap_err().to_string().contains("s3cret"), "{url}");
    }
}
