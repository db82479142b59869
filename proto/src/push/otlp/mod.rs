//! Translates a request for Pyroscope into one of OTLP.
//!
//! ringtap's pprof numbers the entries of each table from 1, and OTLP keeps index 0 for the zero
//! value. So pprof's ids serve as OTLP's indexes.

mod schema;

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use prost::Message;

use self::schema::*;
use super::pyroscope::{self, LabelPair, PushRequest, RawProfileSeries};
use crate::pprof::schema as pprof;

/// A [`Collector`](super::Collector) makes no larger profile.
const MAX_PROFILE: u64 = 16 << 20;

/// ringtap's labels, and the attributes that mean the same in OpenTelemetry's conventions.
const ATTRIBUTE_KEYS: [(&str, &str); 5] = [
    ("service_name", "service.name"),
    ("host", "host.name"),
    ("container", "container.id"),
    ("pod", "k8s.pod.uid"),
    ("process_name", "process.executable.name"),
];
const BUILD_ID: &str = "process.executable.build_id.gnu";

/// Returns the gzipped `ExportProfilesServiceRequest` with the same content as the body of a
/// [`Request`](super::Request).
pub fn translate(body: &[u8]) -> io::Result<Vec<u8>> {
    let RawProfileSeries { labels, sample } = PushRequest::decode(body)?.series;
    let mut bytes = Vec::new();
    GzDecoder::new(&sample.raw_profile[..]).take(MAX_PROFILE).read_to_end(&mut bytes)?;
    let (source, content) = (pprof::Profile::decode(&*bytes)?, pprof::Content::decode(&*bytes)?);

    let (names, labels): (Vec<_>, Vec<_>) =
        labels.into_iter().partition(|it| it.name == pyroscope::NAME);
    let mut tables = Tables::new(content.strings);
    let mut profile =
        tables.profile(names.first().map_or("", |it| &it.value), &source, content.samples)?;
    profile.profile_id = hex::decode(sample.id.replace('-', "")).map_err(io::Error::other)?;
    let attributes = labels.into_iter().map(|LabelPair { name, value }| KeyValue {
        key: attribute_key(&name).to_owned(),
        value: AnyValue { string_value: value },
    });
    let scope = Scope { name: "ringtap".into(), version: env!("CARGO_PKG_VERSION").into() };
    let request = ExportRequest {
        resource_profiles: ResourceProfiles {
            resource: Resource { attributes: attributes.collect() },
            scope_profiles: ScopeProfiles { scope, profile },
        },
        dictionary: tables.into_dictionary(source),
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&request.encode_to_vec())?;
    gzip.finish()
}

/// The server's reason, if the body of its successful response says that it rejected the profile.
pub fn rejection(body: &[u8]) -> Option<String> {
    let answer = ExportResponse::decode(body).ok()?.partial_success;
    (answer.rejected_profiles > 0).then_some(answer.error_message)
}

fn attribute_key(label: &str) -> &str {
    ATTRIBUTE_KEYS.iter().find(|it| it.0 == label).map_or(label, |it| it.1)
}

/// The tables that pprof lacks, or that get more entries here.
struct Tables {
    strings: IndexSet<String>,
    attributes: IndexSet<Attribute>,
    stacks: IndexSet<Stack>,
}

impl Tables {
    fn new(strings: Vec<String>) -> Self {
        Self {
            strings: strings.into_iter().collect(),
            attributes: [Attribute::default()].into(),
            stacks: [Stack::default()].into(),
        }
    }

    fn text(&self, index: u64) -> String {
        self.strings.get_index(index as usize).cloned().unwrap_or_default()
    }

    fn attribute(&mut self, key: &str, text: u64) -> u64 {
        let value = Some(AnyValue { string_value: self.text(text) });
        let key = self.strings.insert_full(attribute_key(key).to_owned()).0 as u64;
        self.attributes.insert_full(Attribute { key, value }).0 as u64
    }

    /// An OTLP profile has one sample type, where ours has a count and then a period. Backends know
    /// CPU time as a count of samples with a period, and off-CPU time by its lack of one.
    fn profile(
        &mut self,
        name: &str,
        source: &pprof::Profile,
        rows: Vec<pprof::Sample>,
    ) -> io::Result<Profile> {
        let kept = usize::from(name != pyroscope::ON_CPU);
        let period_type = source.period_type.filter(|_| name != pyroscope::OFF_CPU);
        let samples = rows.into_iter().map(|pprof::Sample { locations, values, labels }| Sample {
            stack: self.stacks.insert_full(Stack { locations }).0 as u64,
            attributes: labels
                .iter()
                .map(|it| self.attribute(&self.text(it.key), it.text))
                .collect(),
            values: values.get(kept).copied().into_iter().collect(),
        });
        Ok(Profile {
            samples: samples.collect(),
            sample_type: *source.sample_types.get(kept).ok_or(io::ErrorKind::InvalidData)?,
            time_unix_nano: source.time_nanos,
            duration_nano: source.duration_nanos,
            period_type,
            period: period_type.map_or(0, |_| source.period),
            profile_id: Vec::new(),
        })
    }

    fn into_dictionary(mut self, mut source: pprof::Profile) -> Dictionary {
        source.mappings.sort_by_key(|it| it.id);
        let mappings = with_zero(source.mappings, |it| Mapping {
            start: it.start,
            end: it.end,
            file_offset: it.file_offset,
            path: it.path,
            attributes: Vec::from_iter(
                (it.build_id != 0).then(|| self.attribute(BUILD_ID, it.build_id)),
            ),
        });
        Dictionary {
            mappings,
            locations: with_zero(source.locations, |it| Location {
                mapping: it.mapping,
                address: it.address,
                lines: it.lines,
            }),
            functions: with_zero(source.functions, |it| Function {
                name: it.name,
                system_name: it.system_name,
                file: it.file,
            }),
            links: vec![()],
            strings: self.strings.into_iter().collect(),
            attributes: self.attributes.into_iter().collect(),
            stacks: self.stacks.into_iter().collect(),
        }
    }
}

/// A table of the translated `entries`, after the zero value.
fn with_zero<T, U: Default>(entries: Vec<T>, translate: impl FnMut(T) -> U) -> Vec<U> {
    [U::default()].into_iter().chain(entries.into_iter().map(translate)).collect()
}
