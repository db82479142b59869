//! Sending a recording to a fleet's backend.
//!
//! ```text
//! events -> Pusher (a profile for each period) -> Spool (a file for each request) -> Sender (a thread)
//! ```
//!
//! Every sample is in the end either sent, waiting in the spool, or counted as [`Dropped`].

mod headers;
mod outbox;
mod sender;
mod server;
mod spool;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;
use ringtap_proto::push::{Collector, Request};
use ringtap_proto::{Event, Header};

pub use self::headers::HEADERS_VARIABLE;
use self::outbox::Outbox;
pub use self::outbox::{Delivery, PushStats};
use self::sender::Sender;
pub use self::server::Protocol;
use self::server::Server;
pub use self::spool::Dropped;
use self::spool::Spool;
use crate::Diagnostics;

/// Where profiles go, and where they wait.
#[derive(Clone)]
#[non_exhaustive]
pub struct PushOptions {
    /// The server's base.
    pub url: String,
    /// What the server speaks.
    pub protocol: Protocol,
    /// A file of HTTP headers, besides those in [`HEADERS_VARIABLE`].
    pub headers_file: Option<PathBuf>,
    /// The directory in which profiles wait. By default, each server has one in `$XDG_STATE_HOME`.
    pub spool: Option<PathBuf>,
    /// How many bytes may wait. Past that, the oldest profiles are dropped.
    pub spool_size: u64,
    /// How long a time each profile covers.
    pub period: Duration,
}

impl PushOptions {
    /// The defaults, for a server that speaks Pyroscope's push API.
    pub fn new(url: &str) -> Self {
        Self {
            url: url.to_owned(),
            protocol: Protocol::Pyroscope,
            headers_file: None,
            spool: None,
            spool_size: 256 << 20,
            period: Duration::from_secs(10),
        }
    }

    /// Checks the options and takes the spool. Nothing is sent yet.
    pub fn open(&self, diagnostics: &Diagnostics) -> Result<PushTarget> {
        let headers = headers::read(self.headers_file.as_deref())?;
        let server = Server::new(&self.url, self.protocol, headers)?;
        let spool = match &self.spool {
            Some(directory) => Spool::open(directory, self.spool_size),
            None => Spool::open_default(&server.spool_name(), self.spool_size),
        }?;
        Ok(PushTarget { server, spool, period: self.period, diagnostics: diagnostics.clone() })
    }
}

/// A server and a spool that are ready for a recording.
pub struct PushTarget {
    server: Server,
    spool: Spool,
    period: Duration,
    diagnostics: Diagnostics,
}

impl PushTarget {
    /// Starts the thread that sends, first of all what earlier runs have left. The profiles of a
    /// period may take `memory` bytes; if they need more, the period ends early.
    pub fn start(self, header: &Header, memory: usize) -> io::Result<Pusher> {
        let Self { server, spool, period, diagnostics } = self;
        let outbox = Arc::new(Outbox::new(spool, diagnostics.clone()));
        let sender = Sender::new(server, Arc::clone(&outbox), diagnostics);
        thread::Builder::new().name("ringtap-push".into()).spawn(move || sender.run())?;
        let period = period.as_nanos() as u64;
        let due = header.start.monotonic.saturating_add(period);
        Ok(Pusher { collector: Collector::new(header), outbox, period, due, memory })
    }
}

/// Takes the events of a recording. It never waits for the server.
pub struct Pusher {
    collector: Collector,
    outbox: Arc<Outbox>,
    period: u64,
    /// The time at which the period ends.
    due: u64,
    memory: usize,
}

impl Pusher {
    /// Adds an event to the profile of its period.
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.finish_period_if_due(event.time())?;
        if let Some(full) = self.collector.add(event)? {
            self.enqueue(vec![full]);
        }
        Ok(())
    }

    /// Is called a few times a second, when all events before `time` have been written.
    pub fn reached(&mut self, time: u64) -> io::Result<()> {
        self.finish_period_if_due(time)?;
        if self.collector.memory() > self.memory {
            self.finish_period(time)?;
        }
        self.enqueue(Vec::new());
        Ok(())
    }

    /// Ends the last period. The sender goes on for a few seconds, if it has to.
    pub fn finish(mut self, time: u64) -> io::Result<Delivery> {
        self.finish_period(time)?;
        Ok(Delivery::new(self.outbox))
    }

    fn finish_period_if_due(&mut self, time: u64) -> io::Result<()> {
        let Some(late) = time.checked_sub(self.due) else { return Ok(()) };
        let end = time - late % self.period;
        self.due = end + self.period;
        self.finish_period(end)
    }

    fn finish_period(&mut self, time: u64) -> io::Result<()> {
        let requests = self.collector.finish_period(time)?;
        self.enqueue(requests);
        Ok(())
    }

    fn enqueue(&self, requests: Vec<Request>) {
        self.outbox.add(requests, self.collector.samples());
    }
}
