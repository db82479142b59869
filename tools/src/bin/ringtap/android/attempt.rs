//! One recording by one route, as both an ordinary run and `--check` make it.

use anyhow::Result;
use ringtap_android::{Job, Phone, Progress, Request, Route};
use ringtap_unwinder::SymbolOptions;

use super::pulled::PulledJob;
use super::stop::STOP;

/// Is told what happens on the phone.
pub trait Observer {
    fn progress(&mut self, progress: Progress);

    /// The recorder has ended, and its files are about to be pulled.
    fn recording_ended(&mut self) {}
}

/// A recording that has ended. Its job is still on the phone.
pub struct Attempt {
    pub job: Job,
    /// The recorder's exit status.
    pub status: i32,
    /// Its files on the desktop. If pulling them failed, the caller may still remove the job.
    pub pulled: Result<PulledJob>,
}

impl Attempt {
    pub fn run(
        phone: &Phone,
        route: Route,
        request: &Request,
        symbol_options: &SymbolOptions,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let (job, status) = phone.record(route, request, &STOP, |it| observer.progress(it))?;
        observer.recording_ended();
        let pulled = PulledJob::new(&job, symbol_options).and_then(|pulled| {
            // traced_perf says only in the phone's log why it has made no profile.
            if route == Route::TracedPerf && pulled.summary.is_none() {
                for line in phone.traced_perf_errors()? {
                    observer.progress(Progress::Said(line));
                }
            }
            Ok(pulled)
        });
        Ok(Self { job, status, pulled })
    }
}
