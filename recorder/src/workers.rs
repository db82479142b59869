//! The threads that unwind. The draining thread is the first of them, and often the only one.

use std::io;
use std::thread::{self, JoinHandle};

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use ringtap_unwinder::{Batch, Job, UnwindOptions, Unwinder};

use crate::error::Error;
use crate::machine::ARCH;
use crate::{sys, threads};

/// How many records a round has for each worker. They take up ring space until the round is over.
const RECORDS_PER_WORKER: usize = 64;
/// Fewer samples than this are not worth waking a thread for.
const MIN_SAMPLES_PER_WORKER: usize = 16;
/// At most this many bytes of the next sample's stack are prefetched.
const MAX_PREFETCH: usize = 4096;

pub struct Workers {
    /// One for each worker.
    unwinders: Vec<Unwinder>,
    /// The threads of all workers but the first.
    pool: Option<ThreadPool>,
    pool_threads: Vec<JoinHandle<()>>,
}

impl Workers {
    pub fn start(count: usize, options: &UnwindOptions) -> Result<Self, Error> {
        let unwinders = (0..count.max(1)).map(|_| Unwinder::with_options(ARCH, options)).collect();
        let mut workers = Self { unwinders, pool: None, pool_threads: Vec::new() };
        if count > 1 {
            let pool = ThreadPoolBuilder::new()
                .num_threads(count - 1)
                .start_handler(|_| sys::prefer_prompt_wakeups())
                .spawn_handler(|worker| {
                    let builder = thread::Builder::new().name(threads::UNWIND.to_owned());
                    workers.pool_threads.push(builder.spawn(|| worker.run())?);
                    Ok(())
                })
                .build();
            let pool = pool.map_err(io::Error::other).map_err(Error::system("start a thread"))?;
            workers.pool = Some(pool);
        }
        Ok(workers)
    }

    /// How many records to take from the rings before calling [`Self::run`].
    pub fn round_size(&self) -> usize {
        RECORDS_PER_WORKER * self.unwinders.len()
    }

    pub fn count(&self) -> usize {
        self.unwinders.len()
    }

    /// How many stacks needed pages from the deep copy, and were complete with them.
    pub fn completed_by_deep_copy(&self) -> u64 {
        self.unwinders.iter().map(|it| it.completed_by_pages).sum()
    }

    /// Unwinds the `jobs`, calls `on_unwound` for each, and moves their samples into `batch`.
    pub fn run(
        &mut self,
        jobs: &mut Vec<Job<'_>>,
        on_unwound: impl FnMut(&Job<'_>),
        batch: &mut Batch,
    ) {
        let chunk_size = jobs.len().div_ceil(self.unwinders.len()).max(MIN_SAMPLES_PER_WORKER);
        let mut chunks = self.unwinders.iter_mut().zip(jobs.chunks_mut(chunk_size));
        let Some((own_unwinder, own_jobs)) = chunks.next() else { return };
        match &self.pool {
            Some(pool) => pool.in_place_scope(|scope| {
                for (unwinder, jobs) in chunks {
                    scope.spawn(|_| unwind_all(unwinder, jobs));
                }
                unwind_all(own_unwinder, own_jobs);
            }),
            None => unwind_all(own_unwinder, own_jobs),
        }
        jobs.iter().for_each(on_unwound);
        let mut jobs = jobs.drain(..);
        for unwinder in &mut self.unwinders {
            unwinder.deliver(jobs.by_ref().take(chunk_size), batch);
        }
    }
}

impl Drop for Workers {
    /// Dropping the pool tells its threads to exit, but does not wait for them.
    fn drop(&mut self) {
        self.pool = None;
        for thread in self.pool_threads.drain(..) {
            let _ = thread.join();
        }
    }
}

/// Another CPU wrote the stacks, so without prefetching, each frame would be a cache miss. A copy
/// often extends far beyond the outermost frame, so only as much is prefetched as recent stacks used.
fn unwind_all(unwinder: &mut Unwinder, jobs: &mut [Job<'_>]) {
    let mut recently_used = 0;
    for index in 0..jobs.len() {
        recently_used = unwinder.reach.min(MAX_PREFETCH).max(recently_used - recently_used / 8);
        if let Some(user) = jobs.get(index + 1).and_then(|next| next.raw.user.as_ref()) {
            sys::prefetch(&user.stack[..user.stack.len().min(recently_used + 64)]);
        }
        unwinder.unwind(&mut jobs[index]);
    }
}
