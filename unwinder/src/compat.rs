//! The released names of items that have been renamed or superseded. Nothing else in the crate uses them.

#![expect(deprecated)]

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_proto::{Arch, Event, Header};

use crate::{
    Batch, Failure, Filter, FrameRewriter, Inspector, Kallsyms, Kernel, PostProcessor,
    SkippedRange, StackSnapshot, SymbolOptions, SymbolPaths, System, Tracker, UnwindOptions,
    Unwinder,
};

/// The former name of [`SkippedRange`].
#[deprecated = "use `SkippedRange`"]
pub type Hollow = SkippedRange;

/// The former name of [`SymbolOptions`].
#[deprecated = "use `SymbolOptions`"]
pub type Naming = SymbolOptions;

/// The former name of [`FrameRewriter`].
#[deprecated = "use `FrameRewriter`"]
pub type Polisher = FrameRewriter;

/// The former name of [`StackSnapshot`].
#[deprecated = "use `StackSnapshot`"]
pub type StackReading = StackSnapshot;

impl FrameRewriter {
    /// The former name of [`Self::rewrite`].
    #[deprecated = "use `rewrite`"]
    pub fn polish(&mut self, event: &Event) -> Option<Event> {
        self.rewrite(event)
    }

    /// From now on, a live recording's stacks may run through ART.
    #[deprecated = "use `runtime_loaded`"]
    pub fn expect_art(&mut self) {
        self.runtime_loaded("ART");
    }
}

/// A source of the kernel's function names.
#[deprecated = "give a closure to `Kernel::with_lookup`"]
pub trait KernelLookup: Send {
    /// The bounds and name of the function around `address`.
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)>;
}

impl KernelLookup for Kallsyms {
    fn function(&mut self, address: u64) -> Option<(Range<u64>, String)> {
        self.find(address)
    }
}

impl Kernel {
    /// As [`Self::with_lookup`].
    #[deprecated = "use `with_lookup`"]
    pub fn new(start: u64, build_id: Vec<u8>, mut lookup: Box<dyn KernelLookup>) -> Self {
        Self::with_lookup(start, build_id, move |address| lookup.function(address))
    }
}

/// Takes snapshots of stacks.
#[deprecated = "implement `Inspector::watch_stack` and `Inspector::take_stack_snapshots`"]
pub trait StackWatcher: Send + Sync {
    /// As [`Inspector::watch_stack`].
    fn watch(&self, tid: u32, sp: u64);

    /// As [`Inspector::take_stack_snapshots`].
    fn readings(&self) -> Vec<StackSnapshot>;
}

/// What [`UnwindOptions`] has superseded.
#[derive(Clone, Default)]
#[deprecated = "use `UnwindOptions`"]
pub struct Settings {
    /// Where to seek debug files, besides the usual places.
    pub symbol_paths: Arc<SymbolPaths>,
    /// If there is one, stacks that are deeper than their copies may be stitched.
    pub watcher: Option<Arc<dyn StackWatcher>>,
    /// If there is one, language runtimes are asked about their code.
    pub inspector: Option<Arc<dyn Inspector>>,
    /// Whether to keep a few [`Failure`]s.
    pub keep_failed: bool,
}

impl Settings {
    fn options(&self) -> UnwindOptions {
        let inspector = match self.watcher.clone() {
            Some(watcher) => Some(Arc::new(WithWatcher(self.inspector.clone(), watcher)) as _),
            None => self.inspector.clone(),
        };
        UnwindOptions {
            symbol_paths: Arc::clone(&self.symbol_paths),
            inspector,
            stitch_stacks: self.watcher.is_some(),
            keep_failed: self.keep_failed,
            only_watches: self.inspector.is_none(),
            ..UnwindOptions::default()
        }
    }
}

/// The two traits that have become one.
struct WithWatcher(Option<Arc<dyn Inspector>>, Arc<dyn StackWatcher>);

impl Inspector for WithWatcher {
    fn now(&self) -> u64 {
        self.0.as_ref().map_or(0, |inspector| inspector.now())
    }

    fn read(&self, pid: u32, address: u64, size: usize) -> Option<Vec<u8>> {
        self.0.as_ref()?.read(pid, address, size)
    }

    fn mapping_at(&self, pid: u32, address: u64) -> Option<(Mmap<'static>, Option<Bytes>)> {
        self.0.as_ref()?.mapping_at(pid, address)
    }

    fn watch_stack(&self, tid: u32, sp: u64) {
        self.1.watch(tid, sp);
    }

    fn take_stack_snapshots(&self) -> Vec<StackSnapshot> {
        self.1.readings()
    }
}

impl<S: System> Tracker<S> {
    /// As [`Self::with_options`].
    #[deprecated = "use `with_options`"]
    pub fn new(arch: Arch, system: S, filter: Filter, settings: &Settings) -> Self {
        Self::with_options(arch, system, filter, &settings.options())
    }
}

impl Unwinder {
    /// As [`Self::with_options`].
    #[deprecated = "use `with_options`"]
    pub fn new(arch: Arch, settings: &Settings) -> Self {
        Self::with_options(arch, &settings.options())
    }
}

/// What [`PostProcessor`] has superseded.
#[deprecated = "use `PostProcessor`"]
pub struct Namer {
    inner: PostProcessor,
    /// Whether any process has had Android's runtime.
    pub has_met_art: bool,
}

impl Namer {
    /// As [`PostProcessor::new`].
    pub fn new(header: &Header, kernel: Kernel, settings: &Settings, memory: usize) -> Self {
        let inner = PostProcessor::new(header, kernel, &settings.options(), memory);
        Self { inner, has_met_art: false }
    }

    /// As [`PostProcessor::take`].
    pub fn take(&mut self, batch: &mut Batch, time: u64, has_ended: bool) {
        self.inner.take(batch, time, has_ended);
        self.has_met_art |= self.inner.runtimes().contains(&"ART");
    }

    /// As [`PostProcessor::emit`].
    pub fn emit<E>(
        &mut self,
        time: u64,
        is_urgent: bool,
        emit: impl FnMut(Event) -> Result<(), E>,
    ) -> Result<u64, E> {
        self.inner.emit(time, is_urgent, emit)
    }

    /// As [`PostProcessor::overdue`].
    pub fn overdue(&mut self, time: u64, has_ended: bool) -> Vec<Event> {
        self.inner.overdue(time, has_ended)
    }

    /// As [`PostProcessor::take_failures`].
    pub fn failures(&mut self) -> Vec<Failure> {
        self.inner.take_failures()
    }
}
