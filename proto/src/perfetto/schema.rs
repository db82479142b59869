//! The part of Perfetto's protobuf schema that profiles use, under Perfetto's names.

use prost::Message;

pub const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const SEQ_NEEDS_INCREMENTAL_STATE: u32 = 2;
pub const TYPE_SLICE_BEGIN: u32 = 1;
pub const TYPE_SLICE_END: u32 = 2;
pub const TYPE_INSTANT: u32 = 3;
pub const MODE_KERNEL: u32 = 1;
pub const MODE_USER: u32 = 2;
pub const UNIT_NANOSECONDS: u32 = 1;
pub const UNIT_CPU_CYCLES: u32 = 2;
pub const UNIT_BYTES: u32 = 4;
/// The field number of `TracePacket.stack_sample`.
pub const STACK_SAMPLE_FIELD: u32 = 135;
pub const PROFILER_SKIP_UNWIND_ENQUEUE: u32 = 3;
pub const PROFILER_SKIP_NOT_IN_SCOPE: u32 = 4;

#[derive(Clone, PartialEq, Message)]
pub struct TracePacket {
    #[prost(uint64, optional, tag = 8)]
    pub timestamp: Option<u64>,
    #[prost(uint32, tag = 58)]
    pub timestamp_clock_id: u32,
    #[prost(bool, tag = 41)]
    pub incremental_state_cleared: bool,
    #[prost(uint32, tag = 10)]
    pub trusted_packet_sequence_id: u32,
    #[prost(uint32, tag = 13)]
    pub sequence_flags: u32,
    #[prost(message, optional, boxed, tag = 59)]
    pub trace_packet_defaults: Option<Box<TracePacketDefaults>>,
    #[prost(message, optional, boxed, tag = 12)]
    pub interned_data: Option<Box<InternedData>>,
    #[prost(message, optional, tag = 66)]
    pub perf_sample: Option<PerfSample>,
    #[prost(message, optional, boxed, tag = 135)]
    pub stack_sample: Option<Box<StackSample>>,
    #[prost(message, optional, tag = 2)]
    pub process_tree: Option<ProcessTree>,
    #[prost(message, optional, tag = 6)]
    pub clock_snapshot: Option<ClockSnapshot>,
    #[prost(message, optional, boxed, tag = 45)]
    pub system_info: Option<Box<SystemInfo>>,
    #[prost(message, optional, boxed, tag = 11)]
    pub track_event: Option<Box<TrackEvent>>,
    #[prost(message, optional, boxed, tag = 60)]
    pub track_descriptor: Option<Box<TrackDescriptor>>,
    #[prost(message, optional, boxed, tag = 61)]
    pub module_symbols: Option<Box<ModuleSymbols>>,
    #[prost(message, optional, boxed, tag = 126)]
    pub trace_attributes: Option<Box<TraceAttributes>>,
    #[prost(bytes, tag = 50)]
    pub compressed_packets: Vec<u8>,
    #[prost(bytes, tag = 133)]
    pub zstd_compressed_packets: Vec<u8>,
    /// ringtap's own field, which Perfetto skips: the next packets of the trace of the wakers.
    #[prost(bytes, tag = 10_000)]
    pub wakers: Vec<u8>,
}

impl TracePacket {
    /// Whether its sequence's interned data ends here.
    pub fn clears_state(&self) -> bool {
        self.sequence_flags & SEQ_INCREMENTAL_STATE_CLEARED != 0 || self.incremental_state_cleared
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct TracePacketDefaults {
    #[prost(uint32, tag = 58)]
    pub timestamp_clock_id: u32,
    #[prost(message, optional, tag = 12)]
    pub perf_sample_defaults: Option<PerfSampleDefaults>,
    #[prost(message, optional, tag = 100)]
    pub stack_sample_defaults: Option<StackSampleDefaults>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PerfSampleDefaults {
    #[prost(message, optional, tag = 1)]
    pub timebase: Option<Timebase>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Timebase {
    #[prost(uint64, tag = 1)]
    pub period: u64,
    #[prost(uint64, tag = 2)]
    pub frequency: u64,
    #[prost(message, optional, tag = 3)]
    pub tracepoint: Option<Tracepoint>,
    #[prost(uint32, tag = 4)]
    pub counter: u32,
    #[prost(message, optional, tag = 5)]
    pub raw_event: Option<RawEvent>,
    #[prost(string, tag = 10)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Tracepoint {
    #[prost(string, tag = 1)]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RawEvent {
    #[prost(uint32, required, tag = 1)]
    pub r#type: u32,
    #[prost(uint64, required, tag = 2)]
    pub config: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct InternedData {
    #[prost(message, repeated, tag = 5)]
    pub function_names: Vec<InternedString>,
    #[prost(message, repeated, tag = 6)]
    pub frames: Vec<Frame>,
    #[prost(message, repeated, tag = 7)]
    pub callstacks: Vec<Callstack>,
    #[prost(message, repeated, tag = 16)]
    pub build_ids: Vec<InternedString>,
    #[prost(message, repeated, tag = 17)]
    pub mapping_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = 18)]
    pub source_paths: Vec<InternedString>,
    #[prost(message, repeated, tag = 19)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 48)]
    pub stack_sample_task_contexts: Vec<TaskContext>,
    #[prost(message, repeated, tag = 49)]
    pub stack_sample_execution_contexts: Vec<ExecutionContext>,
    #[prost(message, repeated, tag = 50)]
    pub stack_sample_counter_descriptors: Vec<CounterDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InternedString {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(bytes, required, tag = 2)]
    pub str: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint64, tag = 2)]
    pub build_id: u64,
    #[prost(uint64, tag = 3)]
    pub start_offset: u64,
    #[prost(uint64, tag = 4)]
    pub start: u64,
    #[prost(uint64, tag = 5)]
    pub end: u64,
    #[prost(uint64, tag = 6)]
    pub load_bias: u64,
    #[prost(uint64, repeated, packed = "false", tag = 7)]
    pub path_string_ids: Vec<u64>,
    #[prost(uint64, tag = 8)]
    pub exact_offset: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Frame {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint64, tag = 2)]
    pub function_name_id: u64,
    #[prost(uint64, tag = 3)]
    pub mapping_id: u64,
    #[prost(uint64, tag = 4)]
    pub rel_pc: u64,
    #[prost(uint64, tag = 5)]
    pub source_path_iid: u64,
    #[prost(uint32, tag = 6)]
    pub line_number: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Callstack {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    /// Root first.
    #[prost(uint64, repeated, packed = "false", tag = 2)]
    pub frame_ids: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct PerfSample {
    #[prost(uint32, required, tag = 1)]
    pub cpu: u32,
    #[prost(uint32, tag = 2)]
    pub pid: u32,
    #[prost(uint32, tag = 3)]
    pub tid: u32,
    #[prost(uint32, tag = 5)]
    pub cpu_mode: u32,
    #[prost(uint64, tag = 4)]
    pub callstack_iid: u64,
    /// The running total of the event on this CPU.
    #[prost(uint64, optional, tag = 6)]
    pub timebase_count: Option<u64>,
    #[prost(uint32, tag = 16)]
    pub unwind_error: u32,
    #[prost(uint64, tag = 17)]
    pub kernel_records_lost: u64,
    #[prost(uint32, tag = 18)]
    pub sample_skipped_reason: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct StackSample {
    #[prost(message, optional, tag = 1)]
    pub task_context: Option<TaskContext>,
    #[prost(uint64, tag = 2)]
    pub task_context_iid: u64,
    #[prost(message, optional, tag = 3)]
    pub execution_context: Option<ExecutionContext>,
    #[prost(uint64, tag = 4)]
    pub execution_context_iid: u64,
    #[prost(message, optional, tag = 5)]
    pub callstack: Option<InlineCallstack>,
    #[prost(uint64, tag = 6)]
    pub callstack_iid: u64,
    #[prost(bytes, tag = 7)]
    pub unwind_error: Vec<u8>,
    #[prost(uint64, tag = 8)]
    pub unwind_error_iid: u64,
    #[prost(message, optional, tag = 9)]
    pub primary_descriptor: Option<CounterDescriptor>,
    #[prost(uint64, tag = 10)]
    pub primary_descriptor_iid: u64,
    #[prost(uint64, optional, tag = 11)]
    pub primary_weight: Option<u64>,
    #[prost(message, repeated, tag = 12)]
    pub follower_descriptors: Vec<CounterDescriptor>,
    #[prost(uint64, repeated, tag = 13)]
    pub follower_descriptor_iids: Vec<u64>,
    #[prost(uint64, repeated, tag = 14)]
    pub follower_weights: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StackSampleDefaults {
    #[prost(message, optional, tag = 2)]
    pub primary_descriptor: Option<CounterDescriptor>,
    #[prost(message, repeated, tag = 3)]
    pub follower_descriptors: Vec<CounterDescriptor>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TaskContext {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint32, tag = 2)]
    pub pid: u32,
    #[prost(uint32, tag = 3)]
    pub tid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExecutionContext {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(uint32, tag = 2)]
    pub cpu: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct CounterDescriptor {
    #[prost(uint64, tag = 1)]
    pub iid: u64,
    #[prost(bytes, tag = 2)]
    pub name: Vec<u8>,
    #[prost(uint32, tag = 3)]
    pub unit: u32,
    #[prost(bytes, tag = 4)]
    pub unit_str: Vec<u8>,
    #[prost(uint64, tag = 5)]
    pub unit_multiplier: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct InlineCallstack {
    #[prost(message, repeated, tag = 1)]
    pub frames: Vec<InlineFrame>,
}

#[derive(Clone, PartialEq, Message)]
pub struct InlineFrame {
    #[prost(bytes, tag = 1)]
    pub function_name: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub source_file: Vec<u8>,
    #[prost(uint32, tag = 3)]
    pub line_number: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ProcessTree {
    #[prost(message, repeated, tag = 1)]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = 2)]
    pub threads: Vec<Thread>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Process {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(uint32, tag = 2)]
    pub ppid: u32,
    #[prost(bytes, repeated, tag = 3)]
    pub cmdline: Vec<Vec<u8>>,
    #[prost(uint32, optional, tag = 5)]
    pub uid: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(uint32, tag = 1)]
    pub tid: u32,
    #[prost(bytes, tag = 2)]
    pub name: Vec<u8>,
    #[prost(uint32, tag = 3)]
    pub tgid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ClockSnapshot {
    #[prost(message, repeated, tag = 1)]
    pub clocks: Vec<Clock>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Clock {
    #[prost(uint32, tag = 1)]
    pub clock_id: u32,
    #[prost(uint64, tag = 2)]
    pub timestamp: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct SystemInfo {
    #[prost(message, optional, tag = 1)]
    pub utsname: Option<Utsname>,
    #[prost(string, tag = 2)]
    pub android_build_fingerprint: String,
    #[prost(uint64, tag = 5)]
    pub android_sdk_version: u64,
    #[prost(uint32, tag = 8)]
    pub num_cpus: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct TraceAttributes {
    #[prost(message, repeated, tag = 1)]
    pub attribute: Vec<Attribute>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(bytes, tag = 1)]
    pub key: Vec<u8>,
    #[prost(bytes, tag = 3)]
    pub string_value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Utsname {
    #[prost(string, tag = 1)]
    pub sysname: String,
    #[prost(string, tag = 3)]
    pub release: String,
    #[prost(string, tag = 4)]
    pub machine: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = 1)]
    pub uuid: u64,
    #[prost(bytes, tag = 2)]
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct TrackEvent {
    #[prost(uint32, tag = 9)]
    pub r#type: u32,
    #[prost(uint64, tag = 11)]
    pub track_uuid: u64,
    #[prost(bytes, repeated, tag = 22)]
    pub categories: Vec<Vec<u8>>,
    #[prost(bytes, tag = 23)]
    pub name: Vec<u8>,
    #[prost(message, repeated, tag = 4)]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(message, optional, tag = 6)]
    pub legacy_event: Option<LegacyEvent>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DebugAnnotation {
    #[prost(bytes, tag = 10)]
    pub name: Vec<u8>,
    #[prost(uint64, required, tag = 3)]
    pub uint_value: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct LegacyEvent {
    #[prost(uint32, tag = 2)]
    pub phase: u32,
    #[prost(uint64, optional, tag = 3)]
    pub duration_us: Option<u64>,
    #[prost(uint32, tag = 18)]
    pub pid_override: u32,
    #[prost(uint32, tag = 19)]
    pub tid_override: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct ModuleSymbols {
    #[prost(string, tag = 1)]
    pub path: String,
    #[prost(bytes, required, tag = 2)]
    pub build_id: Vec<u8>,
    #[prost(message, repeated, tag = 3)]
    pub address_symbols: Vec<AddressSymbols>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AddressSymbols {
    #[prost(uint64, tag = 1)]
    pub address: u64,
    #[prost(message, repeated, tag = 2)]
    pub lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Line {
    #[prost(bytes, tag = 1)]
    pub function_name: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub source_file_name: Vec<u8>,
    #[prost(uint32, tag = 3)]
    pub line_number: u32,
}
