//! Handling Ctrl-C, SIGTERM and SIGHUP.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

type Handler = Box<dyn Fn() + Send>;

/// Installs `handler`, replacing any earlier one. It runs on a thread of its own.
pub fn handle(handler: impl Fn() + Send + 'static) -> Result<()> {
    static HANDLER: Mutex<Option<Handler>> = Mutex::new(None);
    let current = || HANDLER.lock().unwrap_or_else(PoisonError::into_inner);
    if current().replace(Box::new(handler)).is_some() {
        return Ok(());
    }
    ctrlc::set_handler(move || current().iter().for_each(|handler| handler()))
        .context("cannot handle Ctrl-C")
}
