//! Stopping a recording on the phone with Ctrl-C.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::interrupt;
use crate::terminal::{self, say};

/// Set by the first Ctrl-C. `Phone::record` polls it.
pub static STOP: AtomicBool = AtomicBool::new(false);

pub fn is_requested() -> bool {
    STOP.load(Ordering::Relaxed)
}

/// Makes the first Ctrl-C stop the recording, and a second one exit at once.
pub fn handle_interrupts() -> Result<()> {
    interrupt::handle(on_interrupt)
}

/// `timeout` and `sudo` deliver one signal twice, so a second one counts only if it comes later.
fn on_interrupt() {
    static FIRST: OnceLock<Instant> = OnceLock::new();
    if !STOP.swap(true, Ordering::Relaxed) {
        say("stopping; the phone may take a few seconds");
    }
    if FIRST.get_or_init(Instant::now).elapsed() > Duration::from_millis(100) {
        terminal::error(
            "interrupted again; if the recording had begun, `ringtap android --resume` fetches it",
        );
        std::process::exit(130);
    }
}
