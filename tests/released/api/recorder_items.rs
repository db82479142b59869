//! Every public item that `ringtap_recorder` had in the release.

use crate::*;

fn aftermath_traits() where recorder::Aftermath: Send + Sync {}
fn aftermath_exit_status(this: recorder::Aftermath) -> Result<u8, u32> { recorder::Aftermath::exit_status(this) }

fn awaited_alias(it: recorder::Awaited) -> Box<dyn Fn(&proto::Process) -> bool> { it }

fn budget_fields(it: recorder::Budget) { let recorder::Budget { writers, window, .. } = it; let _: usize = writers; let _: usize = window; }
fn budget_traits() where recorder::Budget: Clone + Copy + Debug + Send + Sync {}

fn copied_deep_fields(it: recorder::CopiedDeep) { let recorder::CopiedDeep { stacks, bytes } = it; let _: u64 = stacks; let _: u64 = bytes; }
fn copied_deep_traits() where recorder::CopiedDeep: Clone + Copy + Debug + Default + Send + Sync {}

fn error_variants(it: recorder::Error) { match it {
    recorder::Error::UnknownEvent(field0) => { let _: String = field0; }
    recorder::Error::NoTracefs(field0) => { let _: String = field0; }
    recorder::Error::Exec { program, errno } => { let _: String = program; let _: nix::errno::Errno = errno; }
    recorder::Error::Open { event, errno, is_cpu_wide } => { let _: Option<String> = event; let _: nix::errno::Errno = errno; let _: bool = is_cpu_wide; }
    recorder::Error::NoSuchTask(field0) => { let _: u32 = field0; }
    recorder::Error::NotYours { pid, uid } => { let _: u32 = pid; let _: u32 = uid; }
    recorder::Error::NoSuchCgroup { name, root } => { let _: PathBuf = name; let _: PathBuf = root; }
    recorder::Error::NoCgroups => {}
    recorder::Error::NoSuchCpu(field0) => { let _: u32 = field0; }
    recorder::Error::OfflineCpus => {}
    recorder::Error::ForeignProcfs => {}
    recorder::Error::TuneNeedsRoot => {}
    recorder::Error::TooLittleMemory { megabytes } => { let _: usize = megabytes; }
    recorder::Error::MemoryShort { megabytes } => { let _: usize = megabytes; }
    recorder::Error::Rings { kilobytes, cause } => { let _: usize = kilobytes; let _: io::Error = cause; }
    recorder::Error::RingTooSmall { pages, bytes } => { let _: usize = pages; let _: u32 = bytes; }
    recorder::Error::System { action, cause } => { let _: &'static str = action; let _: io::Error = cause; }
    recorder::Error::Output(field0) => { let _: io::Error = field0; }
    recorder::Error::Interrupted => {}
} }
fn error_traits() where recorder::Error: Debug + Display + Error + Send + Sync {}
fn error_exit_status(this: &recorder::Error) -> u8 { recorder::Error::exit_status(this) }

fn finding_fields(it: recorder::Finding) { let recorder::Finding { topic, state, remedy } = it; let _: &'static str = topic; let _: String = state; let _: Option<String> = remedy; }
fn finding_traits() where recorder::Finding: Debug + Send + Sync {}

fn mark_variants(it: recorder::Mark) { match it {
    recorder::Mark::Started => {}
    recorder::Mark::Snapshot => {}
    recorder::Mark::Finished => {}
} }
fn mark_traits() where recorder::Mark: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn notice_variants(it: recorder::Notice) { match it {
    recorder::Notice::RateLowered { asked, limit } => { let _: u64 = asked; let _: u64 = limit; }
    recorder::Notice::KernelForbidden { paranoid } => { let _: Option<i64> = paranoid; }
    recorder::Notice::KernelUnnamed => {}
    recorder::Notice::RingsShrunk { ring_size, stack_copy } => { let _: usize = ring_size; let _: u32 = stack_copy; }
    recorder::Notice::LossUnknown => {}
    recorder::Notice::NoDescriptors => {}
    recorder::Notice::NoBlockingStacks => {}
    recorder::Notice::NotOnAllCpus { event, cpus } => { let _: String = event; let _: Vec<u32> = cpus; }
    recorder::Notice::CpuNotRecorded { cpu, cause } => { let _: u32 = cpu; let _: String = cause; }
    recorder::Notice::NotAdopted { pid, cause } => { let _: u32 = pid; let _: String = cause; }
    recorder::Notice::ForeignProcfs => {}
    recorder::Notice::DescendantsRemain => {}
    recorder::Notice::Tuned { name, earlier, value } => { let _: &'static str = name; let _: i64 = earlier; let _: i64 = value; }
    recorder::Notice::NotTuned { name, cause } => { let _: &'static str = name; let _: String = cause; }
    recorder::Notice::NotRestored { name, earlier } => { let _: &'static str = name; let _: i64 = earlier; }
} }
fn notice_traits() where recorder::Notice: Clone + Debug + Display + Eq + PartialEq + Send + Sync {}

fn options_fields(it: recorder::Options) { let recorder::Options { target, command, divert_stdout, inherit, filter, include_self, cpus, events, call_graph, deep_copy, join, keep_failed, symbol_paths, ring_pages, workers, max_memory, delay, duration, awaited, tune, exit_with_parent, clock, metadata } = it; let _: recorder::Target = target; let _: Vec<std::ffi::OsString> = command; let _: bool = divert_stdout; let _: bool = inherit; let _: unwinder::Filter = filter; let _: bool = include_self; let _: Option<Vec<u32>> = cpus; let _: Vec<proto::EventType> = events; let _: proto::record::CallGraph = call_graph; let _: bool = deep_copy; let _: bool = join; let _: bool = keep_failed; let _: Arc<unwinder::SymbolPaths> = symbol_paths; let _: Option<usize> = ring_pages; let _: Option<usize> = workers; let _: Option<u64> = max_memory; let _: Duration = delay; let _: Option<Duration> = duration; let _: Option<recorder::Awaited> = awaited; let _: bool = tune; let _: bool = exit_with_parent; let _: proto::Clock = clock; let _: Vec<(String, String)> = metadata; }
use recorder::Options as _;

fn outcome_fields<S>(it: recorder::Outcome<S>) { let recorder::Outcome { sink, stop, elapsed, stragglers, copied_deep, workers, notices, aftermath } = it; let _: Result<S, recorder::Error> = sink; let _: recorder::Stop = stop; let _: Duration = elapsed; let _: u64 = stragglers; let _: Option<recorder::CopiedDeep> = copied_deep; let _: usize = workers; let _: Vec<recorder::Notice> = notices; let _: recorder::Aftermath = aftermath; }
use recorder::Outcome as _;

use recorder::Session as _;
fn session_open(options: recorder::Options) -> Result<recorder::Session, recorder::Error> { recorder::Session::open(options) }
fn session_header(this: &recorder::Session) -> &proto::Header { recorder::Session::header(this) }
fn session_notices(this: &recorder::Session) -> &[recorder::Notice] { recorder::Session::notices(this) }
fn session_budget(this: &recorder::Session) -> recorder::Budget { recorder::Session::budget(this) }
fn session_run<S: recorder::Sink>(this: recorder::Session, sink: S) -> Result<recorder::Outcome<S>, recorder::Error> { recorder::Session::run(this, sink) }

struct OwnSink;
impl recorder::Sink for OwnSink {
    fn event(&mut self, _: &proto::Event) -> io::Result<()> { unimplemented!() }
    fn failure(&mut self, _: &unwinder::Failure) { unimplemented!() }
    fn expect_art(&mut self) { unimplemented!() }
    fn reached(&mut self, _: u64) -> io::Result<std::ops::ControlFlow<()>> { unimplemented!() }
    fn mark(&mut self, _: u64, _: recorder::Mark) -> io::Result<()> { unimplemented!() }
}
fn sink_object(_: &dyn recorder::Sink) {}

fn stop_variants(it: recorder::Stop) { match it {
    recorder::Stop::Ended => {}
    recorder::Stop::Duration => {}
    recorder::Stop::Signal => {}
    recorder::Stop::Sink => {}
    recorder::Stop::Memory => {}
} }
fn stop_traits() where recorder::Stop: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn target_variants(it: recorder::Target) { match it {
    recorder::Target::Command => {}
    recorder::Target::Tasks { pids, tids } => { let _: Vec<u32> = pids; let _: Vec<u32> = tids; }
    recorder::Target::Cgroup(field0) => { let _: PathBuf = field0; }
    recorder::Target::CgroupOf(field0) => { let _: u32 = field0; }
    recorder::Target::User => {}
    recorder::Target::Machine => {}
} }
fn target_traits() where recorder::Target: Clone + Debug + Eq + PartialEq + Send + Sync {}

fn available_events() -> Vec<(&'static str, Vec<String>)> { recorder::available_events() }
fn diagnose() -> Vec<recorder::Finding> { recorder::diagnose() }
fn find_event(spelling: &str, rate: Option<proto::Rate>) -> Result<proto::EventType, recorder::Error> { recorder::find_event(spelling, rate) }
fn is_android() -> bool { recorder::is_android() }
fn map_file(file: &File) -> Option<Bytes> { recorder::map_file(file) }
fn own_vdso() -> Option<Bytes> { recorder::own_vdso() }
fn processes_named(test: impl Fn(&str) -> bool) -> Vec<u32> { recorder::processes_named(test) }
fn running_processes() -> Vec<u32> { recorder::running_processes() }
