//! Loosening the kernel's settings for one recording.

use std::fs;

use crate::{Error, Warning, machine};

/// Restores the settings when it is dropped, which must be after the events are closed: the
/// kernel refuses to change the depth of call chains while any are being taken.
#[derive(Default)]
pub struct Tuning {
    earlier: Vec<(&'static str, i64)>,
}

fn set(name: &str, value: i64) -> std::io::Result<()> {
    fs::write(format!("/proc/sys/kernel/{name}"), value.to_string())
}

impl Tuning {
    pub fn apply(rate: u64, warnings: &mut Vec<Warning>) -> Result<Self, Error> {
        if !nix::unistd::geteuid().is_root() {
            return Err(Error::TuneNeedsRoot);
        }
        let rate = rate.min(i32::MAX as u64) as i64;
        // In this order: the highest rate cannot be written while the share of CPU time is 0,
        // which stops the kernel from lowering that rate by itself.
        let wishes: [(_, &dyn Fn(i64) -> i64); 4] = [
            ("perf_event_max_sample_rate", &|now| now.max(rate)),
            ("perf_cpu_time_max_percent", &|_| 0),
            ("perf_event_max_stack", &|now| now.max(1024)),
            ("kptr_restrict", &|now| now.min(1)),
        ];
        let mut tuning = Self::default();
        for (name, wish) in wishes {
            let Some(earlier) = machine::sysctl(name).filter(|&now| wish(now) != now) else {
                continue;
            };
            let value = wish(earlier);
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

    /// `None` if it is low already, or may not be changed.
    pub fn lower_kptr_restrict() -> Option<Self> {
        const NAME: &str = "kptr_restrict";
        let earlier = machine::sysctl(NAME).filter(|&now| now > 1)?;
        set(NAME, 1).ok().map(|()| Self { earlier: vec![(NAME, earlier)] })
    }

    /// Restores the settings, and tells of each that could not be.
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
