//! The threads that unwind. The draining thread is the first of them, and often the only one.

use rayon_core::{ThreadPool, ThreadPoolBuilder};
use ringtap_unwinder::{Batch, Job, Settings, Unwinder};

use crate::machine::ARCH;
use crate::{Error, sys};

/// How many records each gets in a round. They keep their room in the rings until it is over.
const SHARE: usize = 64;
/// Fewer samples than this are not worth waking a thread for.
const LEAST_SHARE: usize = 16;
/// At most so much of the next sample's stack is loaded ahead.
const PREFETCHED: usize = 4096;

pub struct Workers {
    unwinders: Vec<Unwinder>,
    /// The threads of all but the first.
    pool: Option<ThreadPool>,
}

impl Workers {
    pub fn start(count: usize, settings: &Settings) -> Result<Self, Error> {
        let pool = (count > 1).then(|| {
            ThreadPoolBuilder::new()
                .num_threads(count - 1)
                .thread_name(|_| "ringtap-unwind".to_owned())
                .start_handler(|_| sys::prefer_prompt_wakeups())
                .build()
        });
        Ok(Self {
            unwinders: (0..count.max(1)).map(|_| Unwinder::new(ARCH, settings)).collect(),
            pool: pool
                .transpose()
                .map_err(|error| Error::system("start a thread")(std::io::Error::other(error)))?,
        })
    }

    pub fn round_size(&self) -> usize {
        SHARE * self.unwinders.len()
    }

    pub fn count(&self) -> usize {
        self.unwinders.len()
    }

    pub fn completed_by_pages(&self) -> u64 {
        self.unwinders.iter().map(|it| it.completed_by_pages).sum()
    }

    /// Does the jobs, shows each to `review`, and moves them to their places in `batch`.
    pub fn run(
        &mut self,
        jobs: &mut Vec<Job<'_>>,
        review: impl FnMut(&Job<'_>),
        batch: &mut Batch,
    ) {
        let share = jobs.len().div_ceil(self.unwinders.len()).max(LEAST_SHARE);
        let mut shares = self.unwinders.iter_mut().zip(jobs.chunks_mut(share));
        match (shares.next(), &self.pool) {
            (Some(own), Some(pool)) => pool.in_place_scope(|scope| {
                shares.for_each(|share| scope.spawn(|_| work(share)));
                work(own);
            }),
            (own, _) => own.into_iter().for_each(work),
        }
        jobs.iter().for_each(review);
        let mut jobs = jobs.drain(..);
        for unwinder in &mut self.unwinders {
            unwinder.deliver(jobs.by_ref().take(share), batch);
        }
    }
}

/// Another CPU wrote the stacks, so unwinding would wait for memory at every frame. A copy often goes
/// on far beyond the root, so only as much is loaded as recent stacks have needed.
fn work((unwinder, jobs): (&mut Unwinder, &mut [Job<'_>])) {
    let mut needed = 0;
    for index in 0..jobs.len() {
        needed = unwinder.reach.min(PREFETCHED).max(needed - needed / 8);
        if let Some(user) = jobs.get(index + 1).and_then(|next| next.raw.user.as_ref()) {
            sys::prefetch(&user.stack[..user.stack.len().min(needed + 64)]);
        }
        unwinder.unwind(&mut jobs[index]);
    }
}
