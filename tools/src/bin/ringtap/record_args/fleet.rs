//! The options that label a recording, and send it to a fleet's backend.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use ringtap_profile::push::{Protocol, PushOptions};
use ringtap_proto::{Header, labels};

use super::values;
use crate::error::usage;

pub const FLEET: &str = "Labels, and pushing to a server";

#[derive(Args)]
#[command(next_help_heading = FLEET)]
pub struct FleetArgs {
    /// Give all samples a label, besides their host, service, container and pod; repeatable
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Send a profile to the server with this base URL, every 10 seconds or every --rotate
    #[arg(long, value_name = "URL")]
    pub push: Option<String>,
    /// What the server speaks [default: pyroscope]
    #[arg(long, value_enum, value_name = "FORMAT", requires = "push")]
    push_format: Option<FormatArg>,
    /// A file of HTTP headers, such as Authorization, besides those in $RINGTAP_PUSH_HEADERS
    #[arg(long, value_name = "FILE", requires = "push")]
    push_headers: Option<PathBuf>,
    /// Where profiles wait until the server has them [default: in $XDG_STATE_HOME/ringtap/spool]
    #[arg(long, value_name = "DIR", requires = "push")]
    spool: Option<PathBuf>,
    /// How much may wait there; past that, the oldest are dropped and counted [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = values::size, requires = "push")]
    spool_size: Option<u64>,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatArg {
    /// Pyroscope's push API
    Pyroscope,
    /// OTLP profiles over HTTP; experimental, since the format is not stable yet
    Otlp,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = values::key_and_value(text)?;
    labels::check(&key, &value).map(|()| (key, value))
}

impl FleetArgs {
    /// Fails if a backend would refuse the labels together, or one would hide another.
    pub fn check_labels(&self) -> Result<()> {
        if self.labels.len() > labels::MAX_LABELS {
            return usage(format!("give --label at most {} times", labels::MAX_LABELS));
        }
        // Pyroscope turns dots into underscores.
        let mut keys = std::collections::HashSet::new();
        match self.labels.iter().find(|it| !keys.insert(it.0.replace('.', "_"))) {
            Some((key, _)) => usage(format!("the label {key} is given twice: give it once")),
            None => Ok(()),
        }
    }

    /// `header` with the recording's own labels.
    pub fn labelled(&self, header: &Header) -> Header {
        let mut labelled = header.clone();
        let host = Some(header.hostname.as_str()).filter(|it| !it.is_empty());
        labelled.set_label(labels::HOST, host.unwrap_or("unknown"));
        self.labels.iter().for_each(|(key, value)| labelled.set_label(key, value));
        labelled
    }

    pub fn push_options(&self, period: Option<Duration>) -> Option<PushOptions> {
        let mut options = PushOptions::new(self.push.as_ref()?);
        if let Some(FormatArg::Otlp) = self.push_format {
            options.protocol = Protocol::Otlp;
        }
        options.headers_file = self.push_headers.clone();
        options.spool = self.spool.clone();
        options.spool_size = self.spool_size.unwrap_or(options.spool_size);
        options.period = period.unwrap_or(options.period);
        Some(options)
    }
}
