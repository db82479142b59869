//! The messages of OTLP's `profiles.v1development`, with the field numbers of opentelemetry-proto
//! 1.10. Earlier releases have others. Entry 0 of each table must be its zero value.

use prost::Message;

/// The real messages repeat `resource_profiles`, `scope_profiles` and `profiles`. One of each is
/// encoded in the same way.
#[derive(Clone, PartialEq, Message)]
pub struct ExportRequest {
    #[prost(message, required, tag = 1)]
    pub resource_profiles: ResourceProfiles,
    #[prost(message, required, tag = 2)]
    pub dictionary: Dictionary,
}

#[derive(Clone, PartialEq, Message)]
pub struct ExportResponse {
    #[prost(message, required, tag = 1)]
    pub partial_success: PartialSuccess,
}

#[derive(Clone, PartialEq, Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = 1)]
    pub rejected_profiles: i64,
    #[prost(string, tag = 2)]
    pub error_message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dictionary {
    #[prost(message, repeated, tag = 1)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 2)]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = 3)]
    pub functions: Vec<Function>,
    #[prost(message, repeated, tag = 4)]
    pub links: Vec<()>,
    #[prost(string, repeated, tag = 5)]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = 6)]
    pub attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = 7)]
    pub stacks: Vec<Stack>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ResourceProfiles {
    #[prost(message, required, tag = 1)]
    pub resource: Resource,
    #[prost(message, required, tag = 2)]
    pub scope_profiles: ScopeProfiles,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(message, repeated, tag = 1)]
    pub attributes: Vec<KeyValue>,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyValue {
    #[prost(string, tag = 1)]
    pub key: String,
    #[prost(message, required, tag = 2)]
    pub value: AnyValue,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct AnyValue {
    #[prost(string, tag = 1)]
    pub string_value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct ScopeProfiles {
    #[prost(message, required, tag = 1)]
    pub scope: Scope,
    #[prost(message, required, tag = 2)]
    pub profile: Profile,
}

#[derive(Clone, PartialEq, Message)]
pub struct Scope {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub version: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    #[prost(message, required, tag = 1)]
    pub sample_type: ValueType,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(fixed64, tag = 3)]
    pub time_unix_nano: u64,
    #[prost(uint64, tag = 4)]
    pub duration_nano: u64,
    #[prost(message, optional, tag = 5)]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = 6)]
    pub period: u64,
    #[prost(bytes = "vec", tag = 7)]
    pub profile_id: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    #[prost(uint64, tag = 1)]
    pub stack: u64,
    #[prost(uint64, repeated, tag = 2)]
    pub attributes: Vec<u64>,
    #[prost(int64, repeated, tag = 4)]
    pub values: Vec<i64>,
}

#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Stack {
    /// Leaf first.
    #[prost(uint64, repeated, tag = 1)]
    pub locations: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub start: u64,
    #[prost(uint64, tag = 2)]
    pub end: u64,
    #[prost(uint64, tag = 3)]
    pub file_offset: u64,
    #[prost(uint64, tag = 4)]
    pub path: u64,
    #[prost(uint64, repeated, tag = 5)]
    pub attributes: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub mapping: u64,
    #[prost(uint64, tag = 2)]
    pub address: u64,
    /// Innermost first.
    #[prost(message, repeated, tag = 3)]
    pub lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub name: u64,
    #[prost(uint64, tag = 2)]
    pub system_name: u64,
    #[prost(uint64, tag = 3)]
    pub file: u64,
}

/// `KeyValueAndUnit`.
#[derive(Clone, PartialEq, Eq, Hash, Message)]
pub struct Attribute {
    #[prost(uint64, tag = 1)]
    pub key: u64,
    #[prost(message, optional, tag = 2)]
    pub value: Option<AnyValue>,
}

// These two are the same as pprof's.
pub use crate::pprof::schema::{Line, ValueType};
