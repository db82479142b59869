//! The messages of Pyroscope's `push.v1`.

use prost::Message;

/// The label that names the kind of a profile.
pub const NAME: &str = "__name__";
/// Its values for time on and off the CPU.
pub const ON_CPU: &str = "process_cpu";
pub const OFF_CPU: &str = "off_cpu";

/// The real message repeats `series`, and its `samples`. One of each is encoded in the same way.
#[derive(Clone, PartialEq, Message)]
pub struct PushRequest {
    #[prost(message, required, tag = 1)]
    pub series: RawProfileSeries,
}

#[derive(Clone, PartialEq, Message)]
pub struct RawProfileSeries {
    #[prost(message, repeated, tag = 1)]
    pub labels: Vec<LabelPair>,
    #[prost(message, required, tag = 2)]
    pub sample: RawSample,
}

#[derive(Clone, PartialEq, Message)]
pub struct LabelPair {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(string, tag = 2)]
    pub value: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct RawSample {
    /// A gzipped pprof profile.
    #[prost(bytes = "vec", tag = 1)]
    pub raw_profile: Vec<u8>,
    /// A UUID, which is the same each time that the request is sent.
    #[prost(string, tag = 2)]
    pub id: String,
}

/// Whether `body` is all of a [`Request`](super::Request)'s. A crash may have cut a stored one short.
pub fn is_complete(body: &[u8]) -> bool {
    PushRequest::decode(body).is_ok_and(|it| !it.series.sample.id.is_empty())
}

/// A UUID of version 4.
pub fn random_id() -> String {
    let digits = hex::encode(fastrand::u128(..).to_be_bytes());
    let part = |start: usize, end: usize| &digits[start..end];
    format!("{}-{}-4{}-8{}-{}", part(0, 8), part(8, 12), part(13, 16), part(17, 20), part(20, 32))
}
