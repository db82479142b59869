//! Loosening the kernel's settings for one recording, and noticing when it tightens one by itself.

use std::fs;

use ringtap_proto::EventType;
use ringtap_proto::record::source;

use crate::error::Error;
use crate::machine;
use crate::warning::Warning;

/// Restores the settings when it is dropped, which must be after the events are closed: the
/// kernel refuses to change the depth of call chains while any are being taken.
#[derive(Default)]
pub struct Tuning {
    /// Each changed setting's name, and its earlier value.
    earlier: Vec<(&'static str, i64)>,
}

fn set(name: &str, value: i64) -> std::io::Result<()> {
    fs::write(format!("/proc/sys/kernel/{name}"), value.to_string())
}

impl Tuning {
    /// Changes the settings so that `rate` samples a second are allowed, and warns of each change.
    pub fn apply(rate: u64, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        if !nix::unistd::geteuid().is_root() {
            return Err(Error::TuneNeedsRoot);
        }
        let rate = rate.min(i32::MAX as u64) as i64;
        // A `perf_cpu_time_max_percent` of 0 stops the kernel from lowering the highest rate by
        // itself. The rate cannot be written after that, so it comes first.
        let changes: [(_, &dyn Fn(i64) -> i64); 4] = [
            ("perf_event_max_sample_rate", &|current| current.max(rate)),
            ("perf_cpu_time_max_percent", &|_| 0),
            ("perf_event_max_stack", &|current| current.max(1024)),
            ("kptr_restrict", &|current| current.min(1)),
        ];
        let mut tuning = Self::default();
        for (name, wanted) in changes {
            let Some(earlier) = machine::sysctl(name).filter(|&current| wanted(current) != current)
            else {
                continue;
            };
            let value = wanted(earlier);
            warnings.push(match set(name, value) {
                Ok(()) => {
                    tuning.earlier.push((name, earlier));
                    Warning::Tuned { name, earlier, value }
                }
                Err(cause) => Warning::NotTuned { name, cause: cause.to_string() },
            });
        }
        Ok(tuning)
    }

    /// Lowers `kptr_restrict` to 1. `None` if it is that low already, or may not be changed.
    pub fn lower_kptr_restrict() -> Option<Self> {
        const NAME: &str = "kptr_restrict";
        let earlier = machine::sysctl(NAME).filter(|&current| current > 1)?;
        set(NAME, 1).ok().map(|()| Self { earlier: vec![(NAME, earlier)] })
    }

    /// Restores the settings, and returns a warning for each that could not be restored.
    pub fn restore(&mut self) -> Vec<Warning> {
        let failed =
            self.earlier.drain(..).rev().filter(|&(name, value)| set(name, value).is_err());
        failed.map(|(name, earlier)| Warning::NotRestored { name, earlier }).collect()
    }
}

impl Drop for Tuning {
    fn drop(&mut self) {
        self.restore();
    }
}

/// `perf_event_max_sample_rate` at the start of a recording. Even without the deep copy, a hardware
/// event's interrupts can take long enough for the kernel to lower it.
pub struct RateLimit(i64);

impl RateLimit {
    /// `None` if none of the `events` can have that effect.
    pub fn now(events: &[EventType]) -> Option<Self> {
        let is_hardware =
            |it: &EventType| !matches!(it.source, source::SOFTWARE | source::TRACEPOINT);
        events.iter().any(is_hardware).then(Self::read).flatten().map(Self)
    }

    fn read() -> Option<i64> {
        machine::sysctl("perf_event_max_sample_rate")
    }

    pub fn warn_if_lowered(self) -> Option<Warning> {
        let limit = Self::read().filter(|&it| it < self.0)?;
        Some(Warning::RateLimitLowered { earlier: self.0, limit })
    }
}
