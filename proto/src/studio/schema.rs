//! The messages of simpleperf's `cmd_report_sample.proto`, under its names.
//!
//! Names are bytes rather than strings, because the kernel may cut a thread's name in the middle of
//! a UTF-8 character.

use prost::{Message, Oneof};

/// The `symbol_id` of a frame that has no name.
pub const NO_SYMBOL: i32 = -1;

pub const NATIVE_METHOD: i32 = 0;
pub const INTERPRETED_JVM_METHOD: i32 = 1;
pub const JIT_JVM_METHOD: i32 = 2;

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(oneof = "RecordData", tags = "1, 2, 3, 4, 5, 6")]
    pub data: Option<RecordData>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum RecordData {
    #[prost(message, tag = 1)]
    Sample(Sample),
    #[prost(message, tag = 2)]
    Lost(LostSituation),
    #[prost(message, tag = 3)]
    File(File),
    #[prost(message, tag = 4)]
    Thread(Thread),
    #[prost(message, tag = 5)]
    MetaInfo(MetaInfo),
    #[prost(message, tag = 6)]
    ContextSwitch(ContextSwitch),
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    #[prost(uint64, required, tag = 1)]
    pub time: u64,
    #[prost(int32, required, tag = 2)]
    pub thread_id: i32,
    /// Leaf first.
    #[prost(message, repeated, tag = 3)]
    pub callchain: Vec<CallChainEntry>,
    #[prost(uint64, required, tag = 4)]
    pub event_count: u64,
    #[prost(uint32, required, tag = 5)]
    pub event_type_id: u32,
    #[prost(message, optional, tag = 6)]
    pub unwinding_result: Option<UnwindingResult>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct CallChainEntry {
    #[prost(uint64, required, tag = 1)]
    pub vaddr_in_file: u64,
    #[prost(uint32, required, tag = 2)]
    pub file_id: u32,
    #[prost(int32, required, tag = 3)]
    pub symbol_id: i32,
    #[prost(int32, required, tag = 4)]
    pub execution_type: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub struct UnwindingResult {
    /// libunwindstack's error code.
    #[prost(uint32, required, tag = 1)]
    pub raw_error_code: u32,
    /// simpleperf's error code.
    #[prost(int32, required, tag = 3)]
    pub error_code: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct LostSituation {
    #[prost(uint64, required, tag = 1)]
    pub sample_count: u64,
    #[prost(uint64, required, tag = 2)]
    pub lost_count: u64,
}

#[derive(Clone, PartialEq, Message)]
pub struct File {
    #[prost(uint32, required, tag = 1)]
    pub id: u32,
    #[prost(bytes, required, tag = 2)]
    pub path: Vec<u8>,
    /// The demangled names, indexed by `symbol_id`.
    #[prost(bytes, repeated, tag = 3)]
    pub symbol: Vec<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Thread {
    #[prost(uint32, required, tag = 1)]
    pub thread_id: u32,
    #[prost(uint32, required, tag = 2)]
    pub process_id: u32,
    #[prost(bytes, required, tag = 3)]
    pub thread_name: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaInfo {
    #[prost(string, repeated, tag = 1)]
    pub event_type: Vec<String>,
    #[prost(string, optional, tag = 2)]
    pub app_package_name: Option<String>,
    #[prost(string, optional, tag = 3)]
    pub app_type: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub android_sdk_version: Option<String>,
    #[prost(string, optional, tag = 5)]
    pub android_build_type: Option<String>,
    #[prost(bool, required, tag = 6)]
    pub trace_offcpu: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct ContextSwitch {
    #[prost(bool, required, tag = 1)]
    pub switch_on: bool,
    #[prost(uint64, required, tag = 2)]
    pub time: u64,
    #[prost(uint32, required, tag = 3)]
    pub thread_id: u32,
}
