//! Every public item that `ringtap_proto` had in the release.

use crate::*;

fn arch_variants(it: proto::Arch) { match it {
    proto::Arch::X86_64 => {}
    proto::Arch::Arm64 => {}
} }
fn arch_traits() where proto::Arch: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}
fn arch_from_name(name: &str) -> Option<proto::Arch> { proto::Arch::from_name(name) }
fn arch_name(this: proto::Arch) -> &'static str { proto::Arch::name(this) }

fn art_part_variants(it: proto::ArtPart) { match it {
    proto::ArtPart::Runtime => {}
    proto::ArtPart::Dex => {}
    proto::ArtPart::Jit => {}
    proto::ArtPart::Oat => {}
} }
fn art_part_traits() where proto::ArtPart: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn change_variants(it: proto::Change) { match it {
    proto::Change::Started => {}
    proto::Change::Described => {}
    proto::Change::Executed => {}
    proto::Change::Exited => {}
} }
fn change_traits() where proto::Change: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn clock_variants(it: proto::Clock) { match it {
    proto::Clock::Realtime => {}
    proto::Clock::Monotonic => {}
    proto::Clock::MonotonicRaw => {}
    proto::Clock::Boottime => {}
} }
fn clock_traits() where proto::Clock: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}
const _: [proto::Clock; 4] = proto::Clock::ALL;
fn clock_name(this: proto::Clock) -> &'static str { proto::Clock::name(this) }

fn clocks_fields(it: proto::Clocks) { let proto::Clocks { monotonic, boottime, monotonic_raw, realtime } = it; let _: u64 = monotonic; let _: u64 = boottime; let _: u64 = monotonic_raw; let _: u64 = realtime; }
fn clocks_traits() where proto::Clocks: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}
fn clocks_from_fn(read: impl FnMut(proto::Clock) -> u64) -> proto::Clocks { proto::Clocks::from_fn(read) }
fn clocks_get(this: &proto::Clocks, clock: proto::Clock) -> u64 { proto::Clocks::get(this, clock) }
fn clocks_offset(this: &proto::Clocks, clock: proto::Clock) -> u64 { proto::Clocks::offset(this, clock) }
fn clocks_at(this: &proto::Clocks, time: u64) -> proto::Clocks { proto::Clocks::at(this, time) }

fn cut_variants(it: proto::Cut) { match it {
    proto::Cut::StackCopyExhausted => {}
    proto::Cut::StackUnreadable => {}
    proto::Cut::UnsupportedRule => {}
    proto::Cut::NoFramePointer => {}
    proto::Cut::UnmappedAddress => {}
    proto::Cut::ImageUnreadable => {}
    proto::Cut::TooDeep => {}
    proto::Cut::NoProgress => {}
    proto::Cut::Process32Bit => {}
    proto::Cut::NotSampled => {}
    proto::Cut::Unexplained => {}
} }
fn cut_traits() where proto::Cut: Clone + Copy + Debug + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync {}
fn cut_name(this: proto::Cut) -> &'static str { proto::Cut::name(this) }

fn event_variants(it: proto::Event) { match it {
    proto::Event::Sample(field0) => { let _: proto::Sample = field0; }
    proto::Event::Thread { time, thread, change } => { let _: u64 = time; let _: proto::Shared<proto::Thread> = thread; let _: proto::Change = change; }
    proto::Event::Loss { time, cpu, loss } => { let _: u64 = time; let _: u32 = cpu; let _: proto::Loss = loss; }
    proto::Event::Names { time, frames } => { let _: u64 = time; let _: Vec<proto::Frame> = frames; }
    proto::Event::Marker { time, thread, name, span } => { let _: u64 = time; let _: proto::Shared<proto::Thread> = thread; let _: String = name; let _: Range<u64> = span; }
    proto::Event::Clocks(field0) => { let _: proto::Clocks = field0; }
} }
fn event_traits() where proto::Event: Clone + Debug + Send + Sync {}
fn event_time(this: &proto::Event) -> u64 { proto::Event::time(this) }

fn event_type_fields(it: proto::EventType) { let proto::EventType { name, source, config, rate, user, kernel, unit } = it; let _: String = name; let _: u32 = source; let _: u64 = config; let _: proto::Rate = rate; let _: bool = user; let _: bool = kernel; let _: Option<String> = unit; }
fn event_type_traits() where proto::EventType: Clone + Debug + Eq + PartialEq + Send + Sync {}
fn event_type_imported(name: &str, unit: &str) -> proto::EventType { proto::EventType::imported(name, unit) }
fn event_type_off_cpu() -> proto::EventType { proto::EventType::off_cpu() }
fn event_type_period_unit(this: &proto::EventType) -> &str { proto::EventType::period_unit(this) }
fn event_type_is_off_cpu(this: &proto::EventType) -> bool { proto::EventType::is_off_cpu(this) }
fn event_type_is_clock(this: &proto::EventType) -> bool { proto::EventType::is_clock(this) }

fn frame_fields(it: proto::Frame) { let proto::Frame { address, mapping, function, lines } = it; let _: u64 = address; let _: Option<proto::Shared<proto::Mapping>> = mapping; let _: Option<proto::Shared<proto::Function>> = function; let _: Box<[proto::Line]> = lines; }
fn frame_traits() where proto::Frame: Clone + Debug + Send + Sync {}
fn frame_new(address: u64, mapping: Option<proto::Shared<proto::Mapping>>, function: Option<proto::Shared<proto::Function>>) -> proto::Frame { proto::Frame::new(address, mapping, function) }
fn frame_generated(address: u64, image: proto::Shared<proto::Image>, function: Option<proto::Shared<proto::Function>>) -> proto::Frame { proto::Frame::generated(address, image, function) }
fn frame_inlined(this: &proto::Frame) -> &[proto::Line] { proto::Frame::inlined(this) }
fn frame_names(this: &proto::Frame) -> impl DoubleEndedIterator<Item = std::borrow::Cow<'_, str>> { proto::Frame::names(this) }
fn frame_is_named(this: &proto::Frame) -> bool { proto::Frame::is_named(this) }
fn frame_name(this: &proto::Frame) -> std::borrow::Cow<'_, str> { proto::Frame::name(this) }

fn function_fields(it: proto::Function) { let proto::Function { name, start, size } = it; let _: String = name; let _: u64 = start; let _: u64 = size; }
fn function_traits() where proto::Function: Debug + Send + Sync {}

fn header_fields(it: proto::Header) { let proto::Header { events, arch, hostname, kernel_release, cpus, command_line, metadata, clock, start, is_imported, is_untimed } = it; let _: Vec<proto::EventType> = events; let _: proto::Arch = arch; let _: String = hostname; let _: String = kernel_release; let _: u32 = cpus; let _: Vec<String> = command_line; let _: Vec<(String, String)> = metadata; let _: proto::Clock = clock; let _: proto::Clocks = start; let _: bool = is_imported; let _: bool = is_untimed; }
fn header_traits() where proto::Header: Clone + Debug + Default + Send + Sync {}
fn header_add_event(this: &mut proto::Header, event: &proto::EventType) -> usize { proto::Header::add_event(this, event) }
fn header_value<'s>(this: &'s proto::Header, key: &str) -> Option<&'s str> { proto::Header::value(this, key) }

fn image_fields(it: proto::Image) { let proto::Image { path, build_id, kind } = it; let _: String = path; let _: Vec<u8> = build_id; let _: proto::ImageKind = kind; }
fn image_traits() where proto::Image: Debug + Send + Sync {}
const _: &str = proto::Image::KERNEL;
const _: &str = proto::Image::MODULES;
fn image_generated(pid: u32) -> proto::Image { proto::Image::generated(pid) }
fn image_generated_by_art(pid: u32) -> proto::Image { proto::Image::generated_by_art(pid) }
fn image_file_name(this: &proto::Image) -> &str { proto::Image::file_name(this) }
fn image_art_part(this: &proto::Image) -> Option<proto::ArtPart> { proto::Image::art_part(this) }
fn image_place(this: &proto::Image, address: u64) -> String { proto::Image::place(this, address) }

fn image_kind_variants(it: proto::ImageKind) { match it {
    proto::ImageKind::Elf => {}
    proto::ImageKind::Kernel => {}
    proto::ImageKind::Generated => {}
    proto::ImageKind::Dex => {}
    proto::ImageKind::Opaque => {}
} }
fn image_kind_traits() where proto::ImageKind: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn inventor_traits() where proto::Inventor: Default + Send + Sync {}
const _: &str = proto::Inventor::NO_LIBRARY;
fn inventor_thread(this: &mut proto::Inventor, pid: u32, process: &str, tid: u32, name: &str) -> proto::Shared<proto::Thread> { proto::Inventor::thread(this, pid, process, tid, name) }
fn inventor_frame(this: &mut proto::Inventor, path: &str, name: &str) -> proto::Shared<proto::Frame> { proto::Inventor::frame(this, path, name) }
fn inventor_stack(this: &mut proto::Inventor, frames: &[proto::Shared<proto::Frame>]) -> proto::Shared<proto::Stack> { proto::Inventor::stack(this, frames) }

fn label_variants(it: proto::Label) { match it {
    proto::Label::Text { key, value } => { let _: String = key; let _: String = value; }
    proto::Label::Number { key, value, unit } => { let _: String = key; let _: i64 = value; let _: String = unit; }
} }
fn label_traits() where proto::Label: Clone + Debug + Eq + Hash + PartialEq + Send + Sync {}

fn line_fields(it: proto::Line) { let proto::Line { function, file, number } = it; let _: Arc<str> = function; let _: Arc<str> = file; let _: u32 = number; }
fn line_traits() where proto::Line: Clone + Debug + Eq + Hash + PartialEq + Send + Sync {}

fn loss_variants(it: proto::Loss) { match it {
    proto::Loss::RingFull(field0) => { let _: u64 = field0; }
    proto::Loss::Shed(field0) => { let _: u64 = field0; }
    proto::Loss::SideBand(field0) => { let _: u64 = field0; }
    proto::Loss::Missed(field0) => { let _: u64 = field0; }
    proto::Loss::Unparsed(field0) => { let _: u64 = field0; }
    proto::Loss::Throttled => {}
} }
fn loss_traits() where proto::Loss: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn mapping_fields(it: proto::Mapping) { let proto::Mapping { start, end, file_offset, image_start, image } = it; let _: u64 = start; let _: u64 = end; let _: u64 = file_offset; let _: u64 = image_start; let _: proto::Shared<proto::Image> = image; }
fn mapping_traits() where proto::Mapping: Clone + Debug + Send + Sync {}
fn mapping_contains(this: &proto::Mapping, address: u64) -> bool { proto::Mapping::contains(this, address) }
fn mapping_image_address(this: &proto::Mapping, address: u64) -> u64 { proto::Mapping::image_address(this, address) }

fn off_cpu_fields(it: proto::OffCpu) { let proto::OffCpu { preempted, continues } = it; let _: bool = preempted; let _: bool = continues; }
fn off_cpu_traits() where proto::OffCpu: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn process_fields(it: proto::Process) { let proto::Process { pid, parent, name, uid, cgroup } = it; let _: u32 = pid; let _: u32 = parent; let _: String = name; let _: Option<u32> = uid; let _: String = cgroup; }
fn process_traits() where proto::Process: Clone + Debug + Default + Eq + PartialEq + Send + Sync {}

fn rate_variants(it: proto::Rate) { match it {
    proto::Rate::Frequency(field0) => { let _: u64 = field0; }
    proto::Rate::Period(field0) => { let _: u64 = field0; }
} }
fn rate_traits() where proto::Rate: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn read_error_variants(it: proto::ReadError) { match it {
    proto::ReadError::Io(field0) => { let _: io::Error = field0; }
    proto::ReadError::Damaged { offset, cause } => { let _: u64 = offset; let _: &'static str = cause; }
    proto::ReadError::Line { line, cause } => { let _: u64 = line; let _: String = cause; }
    proto::ReadError::Invalid(field0) => { let _: String = field0; }
    proto::ReadError::TooShort => {}
} }
fn read_error_traits() where proto::ReadError: Debug + Display + Error + From<io::Error> + Send + Sync {}

struct OwnReader;
impl proto::Reader for OwnReader {
    fn header(&self) -> &proto::Header { unimplemented!() }
    fn read(&mut self) -> Result<Option<proto::Event>, proto::ReadError> { unimplemented!() }
    fn is_truncated(&self) -> bool { unimplemented!() }
}
fn reader_object(_: &dyn proto::Reader) {}

fn sample_fields(it: proto::Sample) { let proto::Sample { time, cpu, event, period, thread, stack, off_cpu, count, labels } = it; let _: u64 = time; let _: u32 = cpu; let _: usize = event; let _: u64 = period; let _: proto::Shared<proto::Thread> = thread; let _: proto::Shared<proto::Stack> = stack; let _: Option<proto::OffCpu> = off_cpu; let _: u64 = count; let _: Option<proto::Shared<Vec<proto::Label>>> = labels; }
fn sample_traits() where proto::Sample: Clone + Debug + Send + Sync {}
fn sample_new(time: u64, cpu: u32, event: usize, period: u64, thread: proto::Shared<proto::Thread>, stack: proto::Shared<proto::Stack>) -> proto::Sample { proto::Sample::new(time, cpu, event, period, thread, stack) }
fn sample_end(this: &proto::Sample) -> u64 { proto::Sample::end(this) }

use proto::Shared as _;
fn shared_new<T>(value: T) -> proto::Shared<T> { proto::Shared::new(value) }
fn shared_id<T>(this: &proto::Shared<T>) -> u64 { proto::Shared::id(this) }
fn shared_is_debug<T: Debug>(it: proto::Shared<T>) -> impl Debug { it }
fn shared_is_clone<T>(it: proto::Shared<T>) -> impl Clone { it }
fn shared_is_deref<T>(it: proto::Shared<T>) -> impl std::ops::Deref { it }

fn source_alias<'a>(it: proto::Source<'a>) -> &'a dyn Fn() -> io::Result<Box<dyn io::BufRead>> { it }

fn stack_fields(it: proto::Stack) { let proto::Stack { frames, kernel_frames, verdict } = it; let _: Box<[proto::Shared<proto::Frame>]> = frames; let _: usize = kernel_frames; let _: proto::Verdict = verdict; }
fn stack_traits() where proto::Stack: Debug + Send + Sync {}
const _: &str = proto::Stack::TRUNCATED;
fn stack_not_sampled() -> proto::Stack { proto::Stack::not_sampled() }

fn stats_fields(it: proto::Stats) { let proto::Stats { samples, whole, joined, cut, ring_full, shed, side_band_lost, missed, unparsed, throttled, sleeping_ns, preempted_ns, processes, .. } = it; let _: u64 = samples; let _: u64 = whole; let _: u64 = joined; let _: std::collections::BTreeMap<proto::Cut, u64> = cut; let _: u64 = ring_full; let _: u64 = shed; let _: u64 = side_band_lost; let _: u64 = missed; let _: u64 = unparsed; let _: u64 = throttled; let _: u64 = sleeping_ns; let _: u64 = preempted_ns; let _: u64 = processes; }
fn stats_traits() where proto::Stats: Clone + Debug + Default + Send + Sync {}
fn stats_add(this: &mut proto::Stats, event: &proto::Event) { proto::Stats::add(this, event) }
fn stats_lost(this: &proto::Stats) -> u64 { proto::Stats::lost(this) }

fn thread_fields(it: proto::Thread) { let proto::Thread { tid, name, process } = it; let _: u32 = tid; let _: String = name; let _: proto::Shared<proto::Process> = process; }
fn thread_traits() where proto::Thread: Clone + Debug + Send + Sync {}
fn thread_is_leader(this: &proto::Thread) -> bool { proto::Thread::is_leader(this) }

fn verdict_variants(it: proto::Verdict) { match it {
    proto::Verdict::Whole => {}
    proto::Verdict::Joined => {}
    proto::Verdict::Cut(field0) => { let _: proto::Cut = field0; }
} }
fn verdict_traits() where proto::Verdict: Clone + Copy + Debug + Eq + Hash + PartialEq + Send + Sync {}
fn verdict_is_cut(this: proto::Verdict) -> bool { proto::Verdict::is_cut(this) }

struct OwnWriter;
impl proto::Writer for OwnWriter {
    fn write(&mut self, _: &proto::Event) -> io::Result<()> { unimplemented!() }
    fn flush(&mut self) -> io::Result<()> { unimplemented!() }
    fn size(&self) -> u64 { unimplemented!() }
    fn finish(&mut self) -> io::Result<()> { unimplemented!() }
}
fn writer_object(_: &dyn proto::Writer) {}

fn apple_deep_copy_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::apple::deep_copy::open(source) }
fn apple_deep_copy_recognizes(start: &[u8]) -> bool { proto::apple::deep_copy::recognizes(start) }
fn apple_sample_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::apple::sample::open(source) }
fn apple_sample_recognizes(start: &[u8]) -> bool { proto::apple::sample::recognizes(start) }
fn apple_xctrace_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::apple::xctrace::open(source) }
fn apple_xctrace_recognizes(start: &[u8]) -> bool { proto::apple::xctrace::recognizes(start) }

use proto::firefox::FirefoxWriter as _;
fn firefox_firefox_writer_new<W: io::Write>(out: W, header: &proto::Header, compresses: bool) -> proto::firefox::FirefoxWriter<W> { proto::firefox::FirefoxWriter::new(out, header, compresses) }
fn firefox_firefox_writer_is_writer<W: io::Write>(it: proto::firefox::FirefoxWriter<W>) -> impl proto::Writer { it }

fn firefox_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::firefox::open(source) }
fn firefox_recognizes(start: &[u8]) -> bool { proto::firefox::recognizes(start) }

use proto::folded::FoldedWriter as _;
fn folded_folded_writer_new<W: io::Write>(out: W, header: &proto::Header, weight: proto::folded::Weight, memory: usize) -> proto::folded::FoldedWriter<W> { proto::folded::FoldedWriter::new(out, header, weight, memory) }
fn folded_folded_writer_is_writer<W: io::Write>(it: proto::folded::FoldedWriter<W>) -> impl proto::Writer { it }

fn folded_weight_variants(it: proto::folded::Weight) { match it {
    proto::folded::Weight::Samples => {}
    proto::folded::Weight::Period => {}
} }
fn folded_weight_traits() where proto::folded::Weight: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}
fn folded_weight_omitted(this: proto::folded::Weight, header: &proto::Header) -> impl Iterator<Item = &str> { proto::folded::Weight::omitted(this, header) }

fn folded_has_fractions(header: &proto::Header) -> bool { proto::folded::has_fractions(header) }
fn folded_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::folded::open(source) }
fn folded_recognizes(start: &[u8]) -> bool { proto::folded::recognizes(start) }

fn perf_data_dialect_variants(it: proto::perf_data::Dialect) { match it {
    proto::perf_data::Dialect::Ringtap => {}
    proto::perf_data::Dialect::Perf => {}
    proto::perf_data::Dialect::Simpleperf => {}
} }
fn perf_data_dialect_traits() where proto::perf_data::Dialect: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}
fn perf_data_dialect_of(start: &[u8]) -> Option<proto::perf_data::Dialect> { proto::perf_data::Dialect::of(start) }

fn perf_data_entry_variants<'a>(it: proto::perf_data::Entry<'a>) { match it {
    proto::perf_data::Entry::Sample(field0, field1) => { let _: proto::record::Record<'a> = field0; let _: &'a [proto::perf_data::Weight] = field1; }
    proto::perf_data::Entry::SideBand(field0) => { let _: proto::record::Record<'a> = field0; }
    proto::perf_data::Entry::Existing(field0) => { let _: proto::record::Record<'a> = field0; }
    proto::perf_data::Entry::LostSamples(field0) => { let _: u64 = field0; }
    proto::perf_data::Entry::BuildId(field0, field1) => { let _: String = field0; let _: Vec<u8> = field1; }
    proto::perf_data::Entry::KernelFunction(field0) => { let _: proto::Function = field0; }
    proto::perf_data::Entry::KernelSymbols(field0) => { let _: &'a [u8] = field0; }
    proto::perf_data::Entry::Unwinding(field0, field1) => { let _: bool = field0; let _: Option<proto::record::UserState<'a>> = field1; }
    proto::perf_data::Entry::Other => {}
} }
use proto::perf_data::Entry as _;
fn perf_data_entry_is_send<'a>(it: proto::perf_data::Entry<'a>) -> impl Send { it }
fn perf_data_entry_is_sync<'a>(it: proto::perf_data::Entry<'a>) -> impl Sync { it }

fn perf_data_foreign_file_fields<R>(it: proto::perf_data::ForeignFile<R>) { let proto::perf_data::ForeignFile { header, dialect, listings, realtime_offset, has_known_arch, describes_first, max_chain, .. } = it; let _: proto::Header = header; let _: proto::perf_data::Dialect = dialect; let _: foldhash::HashMap<String, proto::perf_data::Listing> = listings; let _: Option<u64> = realtime_offset; let _: bool = has_known_arch; let _: bool = describes_first; let _: usize = max_chain; }
use proto::perf_data::ForeignFile as _;
fn perf_data_foreign_file_open<R: io::Read + io::Seek>(input: R) -> Result<proto::perf_data::ForeignFile<R>, proto::ReadError> { proto::perf_data::ForeignFile::open(input) }
fn perf_data_foreign_file_is_truncated<R: io::Read + io::Seek>(this: &proto::perf_data::ForeignFile<R>) -> bool { proto::perf_data::ForeignFile::is_truncated(this) }
fn perf_data_foreign_file_rewind<R: io::Read + io::Seek>(this: &mut proto::perf_data::ForeignFile<R>) -> io::Result<()> { proto::perf_data::ForeignFile::rewind(this) }
fn perf_data_foreign_file_read<R: io::Read + io::Seek>(this: &mut proto::perf_data::ForeignFile<R>) -> Result<Option<proto::perf_data::Entry<'_>>, proto::ReadError> { proto::perf_data::ForeignFile::read(this) }

fn perf_data_listing_fields(it: proto::perf_data::Listing) { let proto::perf_data::Listing { kind, build_id, functions, content, .. } = it; let _: Option<proto::ImageKind> = kind; let _: Vec<u8> = build_id; let _: Vec<proto::Function> = functions; let _: Option<Bytes> = content; }
fn perf_data_listing_traits() where proto::perf_data::Listing: Default + Send + Sync {}
fn perf_data_listing_image_start(this: &proto::perf_data::Listing, file_offset: u64) -> u64 { proto::perf_data::Listing::image_start(this, file_offset) }

use proto::perf_data::PerfDataReader as _;
fn perf_data_perf_data_reader_open<R: io::BufRead + io::Seek>(input: R, journal: &[u8]) -> Result<proto::perf_data::PerfDataReader<R>, proto::ReadError> { proto::perf_data::PerfDataReader::open(input, journal) }
fn perf_data_perf_data_reader_is_reader<R: io::BufRead + io::Seek>(it: proto::perf_data::PerfDataReader<R>) -> impl proto::Reader { it }

use proto::perf_data::PerfDataWriter as _;
fn perf_data_perf_data_writer_new<W: io::Write + io::Seek>(out: W, journal: Option<W>, header: &proto::Header) -> io::Result<proto::perf_data::PerfDataWriter<W>> { proto::perf_data::PerfDataWriter::new(out, journal, header) }
fn perf_data_perf_data_writer_is_writer<W: io::Write + io::Seek>(it: proto::perf_data::PerfDataWriter<W>) -> impl proto::Writer { it }

fn perf_data_symbol_files_traits() where proto::perf_data::SymbolFiles: Default + Send + Sync {}
fn perf_data_symbol_files_add(this: &mut proto::perf_data::SymbolFiles, event: &proto::Event) { proto::perf_data::SymbolFiles::add(this, event) }
fn perf_data_symbol_files_files(this: &proto::perf_data::SymbolFiles) -> Vec<(Vec<String>, Vec<u8>)> { proto::perf_data::SymbolFiles::files(this) }

fn perf_data_weight_alias(it: proto::perf_data::Weight) -> (usize, u64) { it }

use proto::perfetto::PerfettoReader as _;
fn perfetto_perfetto_reader_open<R: io::BufRead + io::Seek>(input: R) -> Result<proto::perfetto::PerfettoReader<R>, proto::ReadError> { proto::perfetto::PerfettoReader::open(input) }
fn perfetto_perfetto_reader_is_reader<R: io::BufRead + io::Seek>(it: proto::perfetto::PerfettoReader<R>) -> impl proto::Reader { it }

use proto::perfetto::PerfettoWriter as _;
fn perfetto_perfetto_writer_new<W: io::Write>(out: W, header: &proto::Header, memory: usize) -> io::Result<proto::perfetto::PerfettoWriter<W>> { proto::perfetto::PerfettoWriter::new(out, header, memory) }
fn perfetto_perfetto_writer_is_writer<W: io::Write>(it: proto::perfetto::PerfettoWriter<W>) -> impl proto::Writer { it }

fn perfetto_copy_all_but_samples(input: impl io::BufRead, out: impl io::Write) -> Result<bool, proto::ReadError> { proto::perfetto::copy_all_but_samples(input, out) }
fn perfetto_copy_trace(input: impl io::BufRead, out: impl io::Write) -> Result<bool, proto::ReadError> { proto::perfetto::copy_trace(input, out) }
fn perfetto_is_trace(start: &[u8]) -> bool { proto::perfetto::is_trace(start) }

use proto::pprof::PprofWriter as _;
fn pprof_pprof_writer_new<W: io::Write>(out: W, header: &proto::Header, roots: proto::pprof::Roots) -> proto::pprof::PprofWriter<W> { proto::pprof::PprofWriter::new(out, header, roots) }
fn pprof_pprof_writer_into_inner<W: io::Write>(this: proto::pprof::PprofWriter<W>) -> W { proto::pprof::PprofWriter::into_inner(this) }
fn pprof_pprof_writer_is_writer<W: io::Write>(it: proto::pprof::PprofWriter<W>) -> impl proto::Writer { it }

fn pprof_roots_fields(it: proto::pprof::Roots) { let proto::pprof::Roots { process, thread, ids, tags, labels_ids_as_text } = it; let _: bool = process; let _: bool = thread; let _: bool = ids; let _: Vec<(u32, String)> = tags; let _: bool = labels_ids_as_text; }
fn pprof_roots_traits() where proto::pprof::Roots: Clone + Debug + Default + Send + Sync {}

fn pprof_describes_thread(label: &proto::Label) -> bool { proto::pprof::describes_thread(label) }
fn pprof_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::pprof::open(source) }
fn pprof_recognizes(start: &[u8]) -> bool { proto::pprof::recognizes(start) }

fn record_body_variants<'a>(it: proto::record::Body<'a>) { match it {
    proto::record::Body::Sample(field0) => { let _: proto::record::RawSample<'a> = field0; }
    proto::record::Body::Mmap(field0) => { let _: proto::record::Mmap<'a> = field0; }
    proto::record::Body::Comm { name, exec } => { let _: &'a [u8] = name; let _: bool = exec; }
    proto::record::Body::Fork { parent_pid, parent_tid } => { let _: u32 = parent_pid; let _: u32 = parent_tid; }
    proto::record::Body::Exit => {}
    proto::record::Body::SwitchIn => {}
    proto::record::Body::SwitchOut { preempted } => { let _: bool = preempted; }
    proto::record::Body::Cgroup { id, path } => { let _: u64 = id; let _: &'a [u8] = path; }
    proto::record::Body::Lost(field0) => { let _: u64 = field0; }
    proto::record::Body::Throttle => {}
    proto::record::Body::Other => {}
} }
use proto::record::Body as _;
fn record_body_is_send<'a>(it: proto::record::Body<'a>) -> impl Send { it }
fn record_body_is_sync<'a>(it: proto::record::Body<'a>) -> impl Sync { it }
fn record_body_is_clone<'a>(it: proto::record::Body<'a>) -> impl Clone { it }
fn record_body_is_debug<'a>(it: proto::record::Body<'a>) -> impl Debug { it }

fn record_call_graph_variants(it: proto::record::CallGraph) { match it {
    proto::record::CallGraph::Dwarf(field0) => { let _: Option<u32> = field0; }
    proto::record::CallGraph::FramePointers => {}
} }
fn record_call_graph_traits() where proto::record::CallGraph: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}

fn record_layout_fields(it: proto::record::Layout) { let proto::record::Layout { fields, register_mask, read_format } = it; let _: u64 = fields; let _: u64 = register_mask; let _: u64 = read_format; }
fn record_layout_traits() where proto::record::Layout: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}
const _: u64 = proto::record::Layout::REQUIRED;
fn record_layout_id(record: &[u8]) -> Option<u64> { proto::record::Layout::id(record) }
fn record_layout_running_tid(record: &[u8]) -> Option<u32> { proto::record::Layout::running_tid(record) }
fn record_layout_time(record: &[u8]) -> Option<u64> { proto::record::Layout::time(record) }
fn record_layout_decode<'a>(this: &proto::record::Layout, record: &'a [u8]) -> Result<proto::record::Record<'a>, proto::record::Malformed> { proto::record::Layout::decode(this, record) }

const _: u32 = proto::record::MAX_STACK_COPY;

fn record_malformed_fields(it: proto::record::Malformed) { let proto::record::Malformed = it;  }
fn record_malformed_traits() where proto::record::Malformed: Debug + Display + Error + Send + Sync {}

fn record_mmap_fields<'a>(it: proto::record::Mmap<'a>) { let proto::record::Mmap { start, end, file_offset, device, inode, build_id, is_writable, is_data, path } = it; let _: u64 = start; let _: u64 = end; let _: u64 = file_offset; let _: (u32, u32) = device; let _: u64 = inode; let _: Vec<u8> = build_id; let _: bool = is_writable; let _: bool = is_data; let _: std::borrow::Cow<'a, [u8]> = path; }
use proto::record::Mmap as _;
fn record_mmap_plain_path<'s>(this: &'s proto::record::Mmap<'_>) -> &'s [u8] { proto::record::Mmap::plain_path(this) }
fn record_mmap_is_send<'a>(it: proto::record::Mmap<'a>) -> impl Send { it }
fn record_mmap_is_sync<'a>(it: proto::record::Mmap<'a>) -> impl Sync { it }
fn record_mmap_is_clone<'a>(it: proto::record::Mmap<'a>) -> impl Clone { it }
fn record_mmap_is_debug<'a>(it: proto::record::Mmap<'a>) -> impl Debug { it }
fn record_mmap_is_default<'a>(it: proto::record::Mmap<'a>) -> impl Default { it }

const _: usize = proto::record::RECORD_HEADER_SIZE;

fn record_raw_sample_fields<'a>(it: proto::record::RawSample<'a>) { let proto::record::RawSample { ip, in_kernel, period, kernel_chain, user_chain, user, cgroup } = it; let _: u64 = ip; let _: bool = in_kernel; let _: Option<u64> = period; let _: proto::record::Words<'a> = kernel_chain; let _: proto::record::Words<'a> = user_chain; let _: Option<proto::record::UserState<'a>> = user; let _: u64 = cgroup; }
use proto::record::RawSample as _;
fn record_raw_sample_is_send<'a>(it: proto::record::RawSample<'a>) -> impl Send { it }
fn record_raw_sample_is_sync<'a>(it: proto::record::RawSample<'a>) -> impl Sync { it }
fn record_raw_sample_is_clone<'a>(it: proto::record::RawSample<'a>) -> impl Clone { it }
fn record_raw_sample_is_copy<'a>(it: proto::record::RawSample<'a>) -> impl Copy { it }
fn record_raw_sample_is_debug<'a>(it: proto::record::RawSample<'a>) -> impl Debug { it }
fn record_raw_sample_is_default<'a>(it: proto::record::RawSample<'a>) -> impl Default { it }

fn record_record_fields<'a>(it: proto::record::Record<'a>) { let proto::record::Record { pid, tid, time, cpu, id, body, .. } = it; let _: u32 = pid; let _: u32 = tid; let _: u64 = time; let _: u32 = cpu; let _: u64 = id; let _: proto::record::Body<'a> = body; }
use proto::record::Record as _;
fn record_record_is_send<'a>(it: proto::record::Record<'a>) -> impl Send { it }
fn record_record_is_sync<'a>(it: proto::record::Record<'a>) -> impl Sync { it }
fn record_record_is_clone<'a>(it: proto::record::Record<'a>) -> impl Clone { it }
fn record_record_is_debug<'a>(it: proto::record::Record<'a>) -> impl Debug { it }

fn record_user_state_fields<'a>(it: proto::record::UserState<'a>) { let proto::record::UserState { is_32_bit, register_mask, registers, stack, stack_is_full } = it; let _: bool = is_32_bit; let _: u64 = register_mask; let _: proto::record::Words<'a> = registers; let _: &'a [u8] = stack; let _: bool = stack_is_full; }
use proto::record::UserState as _;
fn record_user_state_register(this: &proto::record::UserState<'_>, number: u32) -> Option<u64> { proto::record::UserState::register(this, number) }
fn record_user_state_is_send<'a>(it: proto::record::UserState<'a>) -> impl Send { it }
fn record_user_state_is_sync<'a>(it: proto::record::UserState<'a>) -> impl Sync { it }
fn record_user_state_is_clone<'a>(it: proto::record::UserState<'a>) -> impl Clone { it }
fn record_user_state_is_copy<'a>(it: proto::record::UserState<'a>) -> impl Copy { it }
fn record_user_state_is_debug<'a>(it: proto::record::UserState<'a>) -> impl Debug { it }
fn record_user_state_is_default<'a>(it: proto::record::UserState<'a>) -> impl Default { it }

fn record_words_fields<'a>(it: proto::record::Words<'a>) { let proto::record::Words(field0) = it; let _: &'a [[u8; 8]] = field0; }
use proto::record::Words as _;
fn record_words_get<'a>(this: proto::record::Words<'a>, index: usize) -> Option<u64> { proto::record::Words::get(this, index) }
fn record_words_addresses<'a>(this: proto::record::Words<'a>) -> impl Iterator<Item = u64> + 'a { proto::record::Words::addresses(this) }
fn record_words_iter<'a>(this: proto::record::Words<'a>) -> impl Iterator<Item = u64> + 'a { proto::record::Words::iter(this) }
fn record_words_is_send<'a>(it: proto::record::Words<'a>) -> impl Send { it }
fn record_words_is_sync<'a>(it: proto::record::Words<'a>) -> impl Sync { it }
fn record_words_is_clone<'a>(it: proto::record::Words<'a>) -> impl Clone { it }
fn record_words_is_copy<'a>(it: proto::record::Words<'a>) -> impl Copy { it }
fn record_words_is_debug<'a>(it: proto::record::Words<'a>) -> impl Debug { it }
fn record_words_is_default<'a>(it: proto::record::Words<'a>) -> impl Default { it }

const _: u64 = proto::record::field::ADDR;
const _: u64 = proto::record::field::BRANCH_STACK;
const _: u64 = proto::record::field::CALLCHAIN;
const _: u64 = proto::record::field::CGROUP;
const _: u64 = proto::record::field::CPU;
const _: u64 = proto::record::field::ID;
const _: u64 = proto::record::field::IDENTIFIER;
const _: u64 = proto::record::field::IP;
const _: u64 = proto::record::field::PERIOD;
const _: u64 = proto::record::field::RAW;
const _: u64 = proto::record::field::READ;
const _: u64 = proto::record::field::REGS_USER;
const _: u64 = proto::record::field::STACK_USER;
const _: u64 = proto::record::field::STREAM_ID;
const _: u64 = proto::record::field::TID;
const _: u64 = proto::record::field::TIME;
fn record_parse_cpu_list(list: &str) -> Option<Vec<u32>> { proto::record::parse_cpu_list(list) }
fn record_record_size(header: &[u8; 8]) -> usize { proto::record::record_size(header) }
const _: u64 = proto::record::software::CONTEXT_SWITCHES;
const _: u64 = proto::record::software::CPU_CLOCK;
const _: u64 = proto::record::software::DUMMY;
const _: u64 = proto::record::software::TASK_CLOCK;
const _: u32 = proto::record::source::CACHE;
const _: u32 = proto::record::source::HARDWARE;
const _: u32 = proto::record::source::RAW;
const _: u32 = proto::record::source::SOFTWARE;
const _: u32 = proto::record::source::TRACEPOINT;

use proto::script::ScriptWriter as _;
fn script_script_writer_new<W: io::Write>(out: W, header: &proto::Header) -> proto::script::ScriptWriter<W> { proto::script::ScriptWriter::new(out, header) }
fn script_script_writer_is_writer<W: io::Write>(it: proto::script::ScriptWriter<W>) -> impl proto::Writer { it }

fn script_open(source: proto::Source<'_>) -> Result<Box<dyn proto::Reader>, proto::ReadError> { proto::script::open(source) }
fn script_recognizes(start: &[u8]) -> bool { proto::script::recognizes(start) }

fn summary_call_tree_fields(it: proto::summary::CallTree) { let proto::summary::CallTree { places, nodes, compares, is_normalized } = it; let _: Vec<proto::summary::Place> = places; let _: Vec<proto::summary::Node> = nodes; let _: bool = compares; let _: bool = is_normalized; }
fn summary_call_tree_traits() where proto::summary::CallTree: Send + Sync {}
fn summary_call_tree_total(this: &proto::summary::CallTree) -> proto::summary::Sum { proto::summary::CallTree::total(this) }
fn summary_call_tree_place(this: &proto::summary::CallTree, node: usize) -> &proto::summary::Place { proto::summary::CallTree::place(this, node) }
fn summary_call_tree_normalize(this: &mut proto::summary::CallTree) { proto::summary::CallTree::normalize(this) }
fn summary_call_tree_walk<K: Ord>(this: &proto::summary::CallTree, chosen: impl IntoIterator<Item = usize>, key: impl Fn(usize) -> K) -> Vec<usize> { proto::summary::CallTree::walk(this, chosen, key) }
fn summary_call_tree_tally<K: Copy + Eq + Hash>(this: &proto::summary::CallTree, key: impl Fn(usize) -> Option<K>) -> foldhash::HashMap<K, proto::summary::Tally> { proto::summary::CallTree::tally(this, key) }
fn summary_call_tree_by_place(this: &proto::summary::CallTree) -> foldhash::HashMap<usize, proto::summary::Tally> { proto::summary::CallTree::by_place(this) }
fn summary_call_tree_by_call(this: &proto::summary::CallTree) -> foldhash::HashMap<(usize, usize), proto::summary::Tally> { proto::summary::CallTree::by_call(this) }

fn summary_grain_variants(it: proto::summary::Grain) { match it {
    proto::summary::Grain::Function => {}
    proto::summary::Grain::Line => {}
    proto::summary::Grain::Library => {}
} }
fn summary_grain_traits() where proto::summary::Grain: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}

fn summary_group_variants(it: proto::summary::Group) { match it {
    proto::summary::Group::ThreadName => {}
    proto::summary::Group::Thread => {}
    proto::summary::Group::Process => {}
    proto::summary::Group::Container => {}
} }
fn summary_group_traits() where proto::summary::Group: Clone + Copy + Debug + Eq + PartialEq + Send + Sync {}
fn summary_group_name(this: proto::summary::Group, thread: &proto::Thread, with_id: bool) -> Option<String> { proto::summary::Group::name(this, thread, with_id) }

fn summary_kind_variants(it: proto::summary::Kind) { match it {
    proto::summary::Kind::Program => {}
    proto::summary::Kind::Library => {}
    proto::summary::Kind::Managed => {}
    proto::summary::Kind::Kernel => {}
    proto::summary::Kind::Unnamed => {}
    proto::summary::Kind::Label => {}
} }
fn summary_kind_traits() where proto::summary::Kind: Clone + Copy + Debug + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync {}

fn summary_measure_fields(it: proto::summary::Measure) { let proto::summary::Measure { event, unit, omitted, shows_samples, .. } = it; let _: String = event; let _: String = unit; let _: Vec<String> = omitted; let _: bool = shows_samples; }
fn summary_measure_traits() where proto::summary::Measure: Clone + Debug + Send + Sync {}
fn summary_measure_new(header: &proto::Header, index: usize) -> proto::summary::Measure { proto::summary::Measure::new(header, index) }
fn summary_measure_of(this: &proto::summary::Measure, sample: &proto::Sample) -> Option<proto::summary::Sum> { proto::summary::Measure::of(this, sample) }
fn summary_measure_amount(this: &proto::summary::Measure, weight: u64) -> String { proto::summary::Measure::amount(this, weight) }
fn summary_measure_describe(this: &proto::summary::Measure, sum: proto::summary::Sum) -> String { proto::summary::Measure::describe(this, sum) }

fn summary_node_fields(it: proto::summary::Node) { let proto::summary::Node { place, parent, depth, own, total } = it; let _: usize = place; let _: usize = parent; let _: usize = depth; let _: proto::summary::Sum = own; let _: proto::summary::Sum = total; }
fn summary_node_traits() where proto::summary::Node: Clone + Copy + Debug + Default + Send + Sync {}

fn summary_place_fields(it: proto::summary::Place) { let proto::summary::Place { name, library, line, kind } = it; let _: Arc<str> = name; let _: Arc<str> = library; let _: Option<(Arc<str>, u32)> = line; let _: proto::summary::Kind = kind; }
fn summary_place_traits() where proto::summary::Place: Clone + Debug + Eq + Hash + Ord + PartialEq + PartialOrd + Send + Sync {}
fn summary_place_title(this: &proto::summary::Place) -> String { proto::summary::Place::title(this) }

fn summary_shape_fields(it: proto::summary::Shape) { let proto::summary::Shape { grain, group, compares } = it; let _: proto::summary::Grain = grain; let _: Option<proto::summary::Group> = group; let _: bool = compares; }
fn summary_shape_traits() where proto::summary::Shape: Clone + Copy + Debug + Default + Send + Sync {}

fn summary_sum_fields(it: proto::summary::Sum) { let proto::summary::Sum { weight, off_cpu, samples, base } = it; let _: u64 = weight; let _: u64 = off_cpu; let _: u64 = samples; let _: u64 = base; }
fn summary_sum_traits() where proto::summary::Sum: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync + std::ops::AddAssign {}
fn summary_sum_distance(this: &proto::summary::Sum) -> u64 { proto::summary::Sum::distance(this) }

fn summary_summarizer_traits() where proto::summary::Summarizer: Send + Sync {}
fn summary_summarizer_new(shape: proto::summary::Shape) -> proto::summary::Summarizer { proto::summary::Summarizer::new(shape) }
fn summary_summarizer_add(this: &mut proto::summary::Summarizer, sample: &proto::Sample, sum: proto::summary::Sum) -> io::Result<()> { proto::summary::Summarizer::add(this, sample, sum) }
fn summary_summarizer_finish(this: proto::summary::Summarizer) -> proto::summary::CallTree { proto::summary::Summarizer::finish(this) }

fn summary_tally_fields(it: proto::summary::Tally) { let proto::summary::Tally { own, total } = it; let _: proto::summary::Sum = own; let _: proto::summary::Sum = total; }
fn summary_tally_traits() where proto::summary::Tally: Clone + Copy + Debug + Default + Eq + PartialEq + Send + Sync {}

fn summary_grouped(count: u64) -> String { proto::summary::grouped(count) }
fn summary_percent(part: u64, whole: u64) -> String { proto::summary::percent(part, whole) }
fn summary_printable(text: &str) -> String { proto::summary::printable(text) }
fn summary_shortened(name: &str, columns: usize) -> String { proto::summary::shortened(name, columns) }
fn summary_write_call_graph(out: &mut dyn io::Write, tree: &proto::summary::CallTree, measure: &proto::summary::Measure) -> io::Result<()> { proto::summary::write_call_graph(out, tree, measure) }
fn summary_write_flame_graph(out: &mut dyn io::Write, tree: &proto::summary::CallTree, measure: &proto::summary::Measure) -> io::Result<()> { proto::summary::write_flame_graph(out, tree, measure) }
