//! Every public item that `ringtap_unwinder` had in the release.

use crate::*;

fn batch_traits() where unwinder::Batch: Default + Send {}
fn batch_push(this: &mut unwinder::Batch, event: proto::Event) { unwinder::Batch::push(this, event) }
fn batch_thin_out(this: &mut unwinder::Batch, length: usize, spares: bool) -> usize { unwinder::Batch::thin_out(this, length, spares) }
fn batch_length(this: &unwinder::Batch) -> usize { unwinder::Batch::length(this) }
fn batch_size(this: &unwinder::Batch) -> usize { unwinder::Batch::size(this) }

fn blocked_thread_fields(it: unwinder::BlockedThread) { let unwinder::BlockedThread { pc, sp, stack, stack_is_full } = it; let _: u64 = pc; let _: u64 = sp; let _: Vec<u8> = stack; let _: bool = stack_is_full; }
fn blocked_thread_traits() where unwinder::BlockedThread: Debug + Send + Sync {}

fn details_fields(it: unwinder::Details) { let unwinder::Details { full_name, uid, cgroup } = it; let _: Option<String> = full_name; let _: u32 = uid; let _: String = cgroup; }
fn details_traits() where unwinder::Details: Debug + Send + Sync {}

fn failure_fields(it: unwinder::Failure) { let unwinder::Failure { reason, .. } = it; let _: proto::Cut = reason; }
fn failure_traits() where unwinder::Failure: Send + Sync {}
fn failure_files(this: &unwinder::Failure, name: &str) -> Vec<(String, Bytes)> { unwinder::Failure::files(this, name) }

fn filter_alias(it: unwinder::Filter) -> Box<dyn Fn(&proto::Thread) -> bool + Send> { it }

fn found_file_fields(it: unwinder::FoundFile) { let unwinder::FoundFile { version, read, read_others } = it; let _: u128 = version; let _: Box<dyn FnOnce() -> Option<Bytes>> = read; let _: unwinder::ReadFiles = read_others; }
use unwinder::FoundFile as _;

fn growing_file_alias(it: unwinder::GrowingFile) -> Box<dyn io::Read + Send> { it }

fn hollow_fields(it: unwinder::Hollow) { let unwinder::Hollow { inner, outer } = it; let _: (u64, u64) = inner; let _: (u64, u64) = outer; }
fn hollow_traits() where unwinder::Hollow: Clone + Copy + Debug + Send + Sync {}

struct OwnHost;
impl unwinder::Host for OwnHost {
    fn identity(&self) -> unwinder::Identity { unimplemented!() }
    fn read(&self, _: &Path) -> Option<Bytes> { unimplemented!() }
    fn is_unchanged(&self, _: &Path, _: u64) -> bool { unimplemented!() }
    fn note_change(&self, _: &Path) { unimplemented!() }
    fn cached(&self, _: &[u8], _: &str) -> Option<Bytes> { unimplemented!() }
    fn vdso(&self) -> Option<Bytes> { unimplemented!() }
    fn kallsyms(&self) -> Option<Box<dyn io::BufRead + Send>> { unimplemented!() }
}
fn host_object(_: &dyn unwinder::Host) {}

fn identity_fields(it: unwinder::Identity) { let unwinder::Identity { hostname, kernel_release, kernel_build_id } = it; let _: String = hostname; let _: String = kernel_release; let _: Vec<u8> = kernel_build_id; }
fn identity_traits() where unwinder::Identity: Clone + Default + Send + Sync {}

fn importer_traits() where unwinder::Importer: Send + proto::Reader {}
fn importer_open(input: impl io::Read + io::Seek + Send + 'static, naming: &unwinder::Naming, host: Arc<dyn unwinder::Host>, clocks: Option<proto::Clocks>) -> Result<unwinder::Importer, proto::ReadError> { unwinder::Importer::open(input, naming, host, clocks) }

struct OwnInspector;
impl unwinder::Inspector for OwnInspector {
    fn now(&self) -> u64 { unimplemented!() }
    fn read(&self, _: u32, _: u64, _: usize) -> Option<Vec<u8>> { unimplemented!() }
    fn mapping_at(&self, _: u32, _: u64) -> Option<(proto::record::Mmap<'static>, Option<Bytes>)> { unimplemented!() }
}
fn inspector_object(_: &dyn unwinder::Inspector) {}

fn job_fields<'a>(it: unwinder::Job<'a>) { let unwinder::Job { raw, pages, hollow, .. } = it; let _: proto::record::RawSample<'a> = raw; let _: Vec<unwinder::StackPage<&'a [u8]>> = pages; let _: Option<unwinder::Hollow> = hollow; }
use unwinder::Job as _;
fn job_is_whole(this: &unwinder::Job<'_>) -> bool { unwinder::Job::is_whole(this) }
fn job_is_send<'a>(it: unwinder::Job<'a>) -> impl Send { it }
fn job_is_sync<'a>(it: unwinder::Job<'a>) -> impl Sync { it }

fn kallsyms_traits() where unwinder::Kallsyms: Send + unwinder::KernelLookup {}
fn kallsyms_new(listing: Box<dyn io::BufRead + Send>) -> unwinder::Kallsyms { unwinder::Kallsyms::new(listing) }
fn kallsyms_text_start(this: &mut unwinder::Kallsyms) -> Option<u64> { unwinder::Kallsyms::text_start(this) }

fn kernel_traits() where unwinder::Kernel: Default + Send {}
fn kernel_new(start: u64, build_id: Vec<u8>, lookup: Box<dyn unwinder::KernelLookup>) -> unwinder::Kernel { unwinder::Kernel::new(start, build_id, lookup) }

struct OwnKernelLookup;
impl unwinder::KernelLookup for OwnKernelLookup {
    fn function(&mut self, _: u64) -> Option<(Range<u64>, String)> { unimplemented!() }
}
fn kernel_lookup_object(_: &dyn unwinder::KernelLookup) {}

fn miss_variants(it: unwinder::Miss) { match it {
    unwinder::Miss::NoBuildId => {}
    unwinder::Miss::NoFile => {}
    unwinder::Miss::OtherBuild(field0) => { let _: String = field0; }
    unwinder::Miss::Damaged(field0) => { let _: String = field0; }
    unwinder::Miss::OtherFormat(field0) => { let _: String = field0; }
    unwinder::Miss::NotOnServer(field0) => { let _: String = field0; }
    unwinder::Miss::Refused(field0) => { let _: String = field0; }
    unwinder::Miss::Unreachable(field0) => { let _: String = field0; }
    unwinder::Miss::NoDebugInfo(field0) => { let _: String = field0; }
    unwinder::Miss::NotCovered(field0) => { let _: String = field0; }
} }
fn miss_traits() where unwinder::Miss: Clone + Debug + Display + Eq + PartialEq + Send + Sync {}

fn namer_fields(it: unwinder::Namer) { let unwinder::Namer { has_met_art, .. } = it; let _: bool = has_met_art; }
fn namer_traits() where unwinder::Namer: Send {}
fn namer_new(header: &proto::Header, kernel: unwinder::Kernel, settings: &unwinder::Settings, memory: usize) -> unwinder::Namer { unwinder::Namer::new(header, kernel, settings, memory) }
fn namer_take(this: &mut unwinder::Namer, batch: &mut unwinder::Batch, time: u64, has_ended: bool) { unwinder::Namer::take(this, batch, time, has_ended) }
fn namer_emit<E>(this: &mut unwinder::Namer, time: u64, is_urgent: bool, emit: impl FnMut(proto::Event) -> Result<(), E>) -> Result<u64, E> { unwinder::Namer::emit(this, time, is_urgent, emit) }
fn namer_overdue(this: &mut unwinder::Namer, time: u64, has_ended: bool) -> Vec<proto::Event> { unwinder::Namer::overdue(this, time, has_ended) }
fn namer_failures(this: &mut unwinder::Namer) -> Vec<unwinder::Failure> { unwinder::Namer::failures(this) }

fn naming_fields(it: unwinder::Naming) { let unwinder::Naming { paths, read, symbolizer, proguard, show_art_frames } = it; let _: Arc<unwinder::SymbolPaths> = paths; let _: unwinder::ReadFiles = read; let _: Option<Arc<unwinder::Symbolizer>> = symbolizer; let _: Arc<unwinder::Proguard> = proguard; let _: bool = show_art_frames; }
fn naming_traits() where unwinder::Naming: Clone + Send + Sync {}
fn naming_wants_lines(this: &unwinder::Naming) -> bool { unwinder::Naming::wants_lines(this) }
fn naming_has_sources(this: &unwinder::Naming) -> bool { unwinder::Naming::has_sources(this) }

fn polisher_traits() where unwinder::Polisher: Send + Sync {}
fn polisher_live(naming: &unwinder::Naming) -> unwinder::Polisher { unwinder::Polisher::live(naming) }
fn polisher_expect_art(this: &mut unwinder::Polisher) { unwinder::Polisher::expect_art(this) }
fn polisher_of_file(naming: &unwinder::Naming, header: &proto::Header) -> unwinder::Polisher { unwinder::Polisher::of_file(naming, header) }
fn polisher_polish(this: &mut unwinder::Polisher, event: &proto::Event) -> Option<proto::Event> { unwinder::Polisher::polish(this, event) }

fn process_snapshot_fields(it: unwinder::ProcessSnapshot) { let unwinder::ProcessSnapshot { parent, name, threads, mappings } = it; let _: u32 = parent; let _: String = name; let _: Vec<(u32, String)> = threads; let _: Vec<proto::record::Mmap<'static>> = mappings; }
fn process_snapshot_traits() where unwinder::ProcessSnapshot: Debug + Default + Send + Sync {}

fn proguard_traits() where unwinder::Proguard: Debug + Default + Send + Sync {}
fn proguard_add(this: &mut unwinder::Proguard, text: &str) -> usize { unwinder::Proguard::add(this, text) }
fn proguard_is_empty(this: &unwinder::Proguard) -> bool { unwinder::Proguard::is_empty(this) }

fn read_files_alias(it: unwinder::ReadFiles) -> Arc<dyn Fn(&Path) -> Vec<Bytes> + Send + Sync> { it }

fn settings_fields(it: unwinder::Settings) { let unwinder::Settings { symbol_paths, watcher, inspector, keep_failed } = it; let _: Arc<unwinder::SymbolPaths> = symbol_paths; let _: Option<Arc<dyn unwinder::StackWatcher>> = watcher; let _: Option<Arc<dyn unwinder::Inspector>> = inspector; let _: bool = keep_failed; }
fn settings_traits() where unwinder::Settings: Clone + Default + Send + Sync {}

fn stack_page_alias<B>(it: unwinder::StackPage<B>) -> (u64, B) { it }

fn stack_reading_traits() where unwinder::StackReading: Clone + Send + Sync {}
fn stack_reading_new(tid: u32, time: u64, start: u64, bytes: &[u8], earlier: Option<&unwinder::StackReading>) -> unwinder::StackReading { unwinder::StackReading::new(tid, time, start, bytes, earlier) }
fn stack_reading_size(this: &unwinder::StackReading) -> usize { unwinder::StackReading::size(this) }

struct OwnStackWatcher;
impl unwinder::StackWatcher for OwnStackWatcher {
    fn watch(&self, _: u32, _: u64) { unimplemented!() }
    fn readings(&self) -> Vec<unwinder::StackReading> { unimplemented!() }
}
fn stack_watcher_object(_: &dyn unwinder::StackWatcher) {}

fn symbol_file_traits() where unwinder::SymbolFile: Send {}
fn symbol_file_parse(data: Bytes, build_id: &[u8], place: &str) -> Result<unwinder::SymbolFile, unwinder::Miss> { unwinder::SymbolFile::parse(data, build_id, place) }
fn symbol_file_debug_id(start: Vec<u8>) -> Option<String> { unwinder::SymbolFile::debug_id(start) }
fn symbol_file_has_debug_info(this: &unwinder::SymbolFile) -> bool { unwinder::SymbolFile::has_debug_info(this) }

fn symbol_paths_fields(it: unwinder::SymbolPaths) { let unwinder::SymbolPaths { roots, .. } = it; let _: Vec<PathBuf> = roots; }
fn symbol_paths_traits() where unwinder::SymbolPaths: Debug + Default + Send + Sync {}
fn symbol_paths_is_empty(this: &unwinder::SymbolPaths) -> bool { unwinder::SymbolPaths::is_empty(this) }
fn symbol_paths_add_file(this: &mut unwinder::SymbolPaths, path: PathBuf) { unwinder::SymbolPaths::add_file(this, path) }

struct OwnSymbolSource;
impl unwinder::SymbolSource for OwnSymbolSource {
    fn find(&mut self, _: &unwinder::Wanted<'_>) -> Result<unwinder::SymbolFile, unwinder::Miss> { unimplemented!() }
}
fn symbol_source_object(_: &dyn unwinder::SymbolSource) {}

fn symbolizer_traits() where unwinder::Symbolizer: Send + Sync {}
fn symbolizer_new(sources: Vec<Box<dyn unwinder::SymbolSource>>, wants_lines: bool) -> unwinder::Symbolizer { unwinder::Symbolizer::new(sources, wants_lines) }
fn symbolizer_wants_lines(this: &unwinder::Symbolizer) -> bool { unwinder::Symbolizer::wants_lines(this) }
fn symbolizer_misses(this: &unwinder::Symbolizer, image: &proto::Image) -> Vec<unwinder::Miss> { unwinder::Symbolizer::misses(this, image) }

struct OwnSystem;
impl unwinder::System for OwnSystem {
    fn find_file(&mut self, _: &proto::record::Mmap<'_>, _: u64, _: &[u32]) -> Option<unwinder::FoundFile> { unimplemented!() }
    fn follow_file(&mut self, _: &proto::record::Mmap<'_>, _: &[u32]) -> Option<unwinder::GrowingFile> { unimplemented!() }
    fn perf_map(&mut self, _: u32) -> Option<unwinder::GrowingFile> { unimplemented!() }
    fn read_memory(&mut self, _: u32, _: &proto::record::Mmap<'_>) -> Option<Bytes> { unimplemented!() }
    fn process(&mut self, _: u32) -> Option<unwinder::ProcessSnapshot> { unimplemented!() }
    fn thread_name(&mut self, _: u32, _: u32) -> Option<String> { unimplemented!() }
    fn details(&mut self, _: u32, _: &str) -> Option<unwinder::Details> { unimplemented!() }
}
fn system_object(_: &dyn unwinder::System) {}

use unwinder::Tracker as _;
fn tracker_new<S: unwinder::System>(arch: proto::Arch, system: S, filter: unwinder::Filter, settings: &unwinder::Settings) -> unwinder::Tracker<S> { unwinder::Tracker::new(arch, system, filter, settings) }
fn tracker_side_band<S: unwinder::System>(this: &mut unwinder::Tracker<S>, record: &proto::record::Record<'_>, batch: &mut unwinder::Batch) { unwinder::Tracker::side_band(this, record, batch) }
fn tracker_sample<'a, S: unwinder::System>(this: &mut unwinder::Tracker<S>, record: &proto::record::Record<'a>, event: usize, period: u64, batch: &mut unwinder::Batch) -> Option<unwinder::Job<'a>> { unwinder::Tracker::sample(this, record, event, period, batch) }
fn tracker_switch<S: unwinder::System>(this: &mut unwinder::Tracker<S>, record: &proto::record::Record<'_>, batch: &mut unwinder::Batch) { unwinder::Tracker::switch(this, record, batch) }
fn tracker_already_asleep<S: unwinder::System>(this: &mut unwinder::Tracker<S>, argument1: (u32, u32), argument2: (u64, usize), look: impl FnOnce() -> Option<unwinder::BlockedThread>, batch: &mut unwinder::Batch) { unwinder::Tracker::already_asleep(this, argument1, argument2, look, batch) }
fn tracker_expect<S: unwinder::System>(this: &mut unwinder::Tracker<S>, pid: u32, parent: u32) { unwinder::Tracker::expect(this, pid, parent) }
fn tracker_attach<S: unwinder::System>(this: &mut unwinder::Tracker<S>, pid: u32, time: u64, batch: &mut unwinder::Batch) { unwinder::Tracker::attach(this, pid, time, batch) }
fn tracker_processes<S: unwinder::System>(this: &unwinder::Tracker<S>) -> Vec<u32> { unwinder::Tracker::processes(this) }
fn tracker_has_process<S: unwinder::System>(this: &unwinder::Tracker<S>, test: impl Fn(&proto::Process) -> bool) -> bool { unwinder::Tracker::has_process(this, test) }
fn tracker_settle<S: unwinder::System>(this: &mut unwinder::Tracker<S>, time: u64, batch: &mut unwinder::Batch) { unwinder::Tracker::settle(this, time, batch) }
fn tracker_sweep<S: unwinder::System>(this: &mut unwinder::Tracker<S>, time: u64, batch: &mut unwinder::Batch) { unwinder::Tracker::sweep(this, time, batch) }

fn unwinder_fields(it: unwinder::Unwinder) { let unwinder::Unwinder { reach, completed_by_pages, .. } = it; let _: usize = reach; let _: u64 = completed_by_pages; }
fn unwinder_traits() where unwinder::Unwinder: Send + Sync {}
fn unwinder_new(arch: proto::Arch, settings: &unwinder::Settings) -> unwinder::Unwinder { unwinder::Unwinder::new(arch, settings) }
fn unwinder_unwind(this: &mut unwinder::Unwinder, job: &mut unwinder::Job<'_>) { unwinder::Unwinder::unwind(this, job) }
fn unwinder_deliver<'a>(this: &mut unwinder::Unwinder, jobs: impl Iterator<Item = unwinder::Job<'a>>, batch: &mut unwinder::Batch) { unwinder::Unwinder::deliver(this, jobs, batch) }

fn wanted_fields<'a>(it: unwinder::Wanted<'a>) { let unwinder::Wanted { build_id, name, takes_stripped } = it; let _: &'a [u8] = build_id; let _: Option<&'a str> = name; let _: bool = takes_stripped; }
use unwinder::Wanted as _;
fn wanted_hex(this: &unwinder::Wanted<'_>) -> String { unwinder::Wanted::hex(this) }
fn wanted_debug_ids(this: &unwinder::Wanted<'_>) -> Vec<String> { unwinder::Wanted::debug_ids(this) }
fn wanted_is_send<'a>(it: unwinder::Wanted<'a>) -> impl Send { it }
fn wanted_is_sync<'a>(it: unwinder::Wanted<'a>) -> impl Sync { it }

fn register_mask(arch: proto::Arch) -> u64 { unwinder::register_mask(arch) }
fn replay(description: &[u8], read: impl FnMut(&str) -> Option<Bytes>) -> Option<(Vec<u64>, proto::Verdict)> { unwinder::replay(description, read) }
