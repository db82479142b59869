//! Collecting the warnings that the `ringtap` command would print.

use std::sync::{Mutex, PoisonError};

use ringtap_profile::{Level, Listener};

/// Keeps each distinct note and warning, in the order in which they came.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn to_vec(&self) -> Vec<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Listener for Warnings {
    fn message(&self, level: Level, text: &str) {
        let mut warnings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if level != Level::Info && !warnings.iter().any(|it| it == text) {
            warnings.push(text.to_owned());
        }
    }
}
