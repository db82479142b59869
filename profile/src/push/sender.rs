//! The thread that sends the spool's requests, oldest first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::outbox::Outbox;
use super::server::{Outcome, Server};
use crate::Diagnostics;

/// The back-off doubles from the first to the second.
const MIN_BACK_OFF: Duration = Duration::from_millis(500);
const MAX_BACK_OFF: Duration = Duration::from_secs(30);
/// A server's `Retry-After` counts up to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A service runs for months, so a lasting fault is told again, and a flapping one no more often.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

pub struct Sender {
    server: Server,
    outbox: Arc<Outbox>,
    diagnostics: Diagnostics,
    /// When failures, and when rejections, were last told.
    failure_told: Option<Instant>,
    rejection_told: Option<Instant>,
}

impl Sender {
    pub fn new(server: Server, outbox: Arc<Outbox>, diagnostics: Diagnostics) -> Self {
        Self { server, outbox, diagnostics, failure_told: None, rejection_told: None }
    }

    pub fn run(mut self) {
        let (mut back_off, mut is_told_down) = (MIN_BACK_OFF, false);
        let base = &self.server.base;
        while let Some(path) = self.outbox.next() {
            match std::fs::read(path).map_or(Outcome::Damaged, |it| self.server.send(it)) {
                Outcome::Accepted => {
                    if std::mem::take(&mut is_told_down) {
                        self.diagnostics.info(format_args!("{base} takes profiles again"));
                    }
                    back_off = MIN_BACK_OFF;
                    self.outbox.remove(None);
                }
                Outcome::Rejected(reason) => {
                    if is_due(&mut self.rejection_told) {
                        self.diagnostics
                            .warn(format_args!("a profile for {base} is dropped: {reason}"));
                    }
                    self.outbox.remove(Some(|it| &mut it.rejected));
                }
                Outcome::Damaged => self.outbox.remove(Some(|it| &mut it.spool_failed)),
                Outcome::Failed { reason, retry_after } => {
                    if is_due(&mut self.failure_told) {
                        is_told_down = true;
                        self.diagnostics.warn(format_args!(
                            "cannot push to {base}, so profiles wait in the spool: {reason}"
                        ));
                    }
                    // Without the random part, a whole fleet would come back at once.
                    let wait = back_off.mul_f64(0.5 + fastrand::f64() / 2.0);
                    let asked = retry_after.unwrap_or_default();
                    self.outbox.retry_later(wait, asked.clamp(MIN_BACK_OFF / 2, MAX_RETRY_AFTER));
                    back_off = (2 * back_off).min(MAX_BACK_OFF);
                }
            }
        }
    }
}

/// Whether a warning that was `last` given then is to be given now.
fn is_due(last: &mut Option<Instant>) -> bool {
    let is_due = last.is_none_or(|it| it.elapsed() > WARNING_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
