//! Telling the user what an output format cannot store.

use ringtap_proto::folded::{Weight, has_fractions};
use ringtap_proto::{ArtPart, Event, Header, Label, labels};

use super::format::OutputFormat;
use super::skew::Skew;
use crate::Diagnostics;

/// From this difference between a share of the samples and of the periods, counting misleads.
const MISLEADING_SKEW: f64 = 0.1;

/// Which kinds of data a stream of events has had so far.
#[derive(Default)]
pub struct StreamContents {
    pub samples: u64,
    /// Whether each event has samples.
    sampled: Vec<bool>,
    has_markers: bool,
    /// These stay in the recording, so they are not missed in what is made from it.
    recordings_labels: Vec<Label>,
    has_labels: bool,
    has_lines: bool,
    /// Lines of Java, Python and JavaScript do not count here, because perf.data can store them.
    has_native_lines: bool,
    /// Of the first event.
    skew: Skew,
}

impl StreamContents {
    pub fn new(header: &Header) -> Self {
        Self {
            sampled: vec![false; header.events.len()],
            recordings_labels: header.labels(),
            ..Self::default()
        }
    }

    pub fn add(&mut self, event: &Event) {
        self.has_markers |= matches!(event, Event::Marker { .. });
        let Event::Sample(sample) = event else { return };
        self.samples = self.samples.saturating_add(sample.count);
        self.sampled.get_mut(sample.event).into_iter().for_each(|it| *it = true);
        if sample.event == 0 {
            self.skew.add(sample);
        }
        let is_expected = |it| labels::is_automatic(it) || self.recordings_labels.contains(it);
        self.has_labels |= sample.labels.iter().any(|it| !it.iter().all(is_expected));
        // Only one frame is checked: checking all would cost as much as some writers do.
        let innermost = sample.stack.frames.get(sample.stack.kernel_frames);
        if let Some(frame) = innermost.filter(|it| !it.lines.is_empty()) {
            let part = frame.mapping.as_ref().and_then(|it| it.image.art_part());
            self.has_lines = true;
            self.has_native_lines |=
                frame.language().is_none() && part.is_none_or(|it| it == ArtPart::Runtime);
        }
    }

    /// Sends the notes for one output, and never the same one twice: a recording may write many files.
    pub fn note_omissions(
        &self,
        format: OutputFormat,
        weight: Weight,
        header: &Header,
        diagnostics: &Diagnostics,
    ) {
        if let Some(note) = self.note(format, weight, header)
            && diagnostics.is_first(&note)
        {
            diagnostics.note(note);
        }
        if (format, weight) == (OutputFormat::Folded, Weight::Samples)
            && !has_fractions(header)
            && let Some(event) = header.events.first()
            && let skew @ MISLEADING_SKEW.. = self.skew.greatest()
            && diagnostics.is_first("uneven periods")
        {
            diagnostics.note(format_args!(
                "folded text counts samples, but those of {} have unequal periods, so a share can be off by {:.0} percentage points; --weight period adds up the periods",
                event.name,
                100.0 * skew
            ));
        }
    }

    fn note(&self, format: OutputFormat, weight: Weight, header: &Header) -> Option<String> {
        use OutputFormat::*;
        let is_clock = header.events.first()?.period_unit() == "nanoseconds";
        let adds_off_cpu = is_clock && (format != Folded || weight == Weight::Period);
        let has_one_event = matches!(format, Firefox | Folded | Svg | Dot);
        let others = header.events.iter().zip(&self.sampled).skip(1).filter(|it| *it.1);
        let left_out = others.filter(|it| has_one_event && !(it.0.is_off_cpu() && adds_off_cpu));
        let events: Vec<_> = left_out.map(|it| it.0).collect();
        let lacks_lines = self.has_native_lines && format == PerfData;
        let parts = [
            ("markers", self.has_markers && !matches!(format, Perfetto | Firefox | Html)),
            ("labels", self.has_labels && format != Pprof),
            ("source lines", lacks_lines || self.has_lines && format == Studio),
            ("inlined functions", lacks_lines),
        ];
        let parts = parts.into_iter().filter(|it| it.1).map(|it| it.0.to_owned());
        let parts: Vec<_> =
            parts.chain(events.iter().map(|it| format!("the event {}", it.name))).collect();
        let list = match parts.split_last()? {
            (only, []) => only.clone(),
            (last, rest) => format!("{} or {last}", rest.join(", ")),
        };
        let advice = match events[..] {
            [] => "",
            [only] if only.is_off_cpu() && is_clock => {
                "; --weight period adds the time off the CPU"
            }
            _ => "; convert --event chooses the one event that it holds",
        };
        Some(format!("{} has no room for {list}{advice}", format.title()))
    }
}
