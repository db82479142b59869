//! The files that a command reads. Their format is recognised by content.

mod origin;
mod perf;

use std::cell::LazyCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::{Once, OnceLock};

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ringtap_android::App;
use ringtap_proto::perfetto::{self, PerfettoReader, Skipped};
use ringtap_proto::summary::percent;
use ringtap_proto::{Clocks, Reader, apple, firefox, folded, pprof, script, studio};
use ringtap_unwinder::Naming;

use crate::terminal::{self, counted};

/// The inputs of a command.
#[derive(Args)]
pub struct Inputs {
    /// Profiles and system traces: files, URLs or - for standard input, plain, gzipped or zipped; several are merged
    #[arg(value_name = "IN", default_value = "-")]
    pub names: Vec<PathBuf>,
    /// Their format [default: recognised by content]
    #[arg(long, alias = "format", value_name = "FORMAT")]
    pub input_format: Option<InputFormat>,
}

impl Inputs {
    /// Only a converter is pasted into, so at a terminal the default is what `record` writes.
    pub fn or_recording(&self) -> Self {
        let usual = Path::new("perf.data");
        let is_unsaid = self.names == [Path::new("-")] && io::stdin().is_terminal();
        let names =
            if is_unsaid && usual.is_file() { vec![usual.into()] } else { self.names.clone() };
        Self { names, ..*self }
    }

    pub fn open(&self) -> Result<Vec<Input>> {
        let each = self.names.iter().map(|name| Input::open_all(name, self.input_format));
        Ok(each.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }
}

/// In the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum InputFormat {
    #[value(name = "perf", aliases = ["data", "perf.data", "perf-data"])]
    PerfData,
    Studio,
    Pprof,
    #[value(alias = "pftrace")]
    Perfetto,
    #[value(aliases = ["json", "gecko"])]
    Firefox,
    Xctrace,
    Instruments,
    Sample,
    #[value(alias = "txt")]
    Script,
    Folded,
}

impl InputFormat {
    fn recognize(start: &[u8]) -> Option<Self> {
        let text = LazyCell::new(|| {
            let mut text = Vec::new();
            let _ = decoded(start).read_to_end(&mut text); // a slice cannot fail
            text
        });
        // Text can pass for protobuf, whose first byte is often a line feed. But no real message
        // is without control characters, and no text has a NUL.
        let may_be_protobuf = || text.iter().any(|&it| it < 0x1b && !it.is_ascii_whitespace());
        let may_be_text = || !text.iter().take(4096).any(|&it| it == 0);
        Self::value_variants().iter().copied().find(|format| match format {
            Self::PerfData => perf::recognizes(start),
            Self::Studio => studio::recognizes(start),
            Self::Pprof => may_be_protobuf() && pprof::recognizes(start),
            Self::Perfetto => may_be_protobuf() && perfetto::is_trace(start),
            _ if !may_be_text() || is_method_trace(start) => false,
            Self::Firefox => firefox::recognizes(&text),
            Self::Xctrace => apple::xctrace::recognizes(&text),
            Self::Instruments => apple::deep_copy::recognizes(&text),
            Self::Sample => apple::sample::recognizes(&text),
            Self::Script => script::recognizes(&text),
            Self::Folded => folded::recognizes(&text),
        })
    }
}

/// As UTF-8, whatever its byte-order mark says.
pub fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .encoding(Some(encoding_rs::UTF_8))
        .bom_override(true)
        .build(bytes)
}

pub fn is_svg(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    ["<?xml", "<!DOCTYPE svg", "<svg"].iter().any(|it| start.starts_with(it))
        && start.contains("<svg")
}

/// Whether it is from ART's own profiler, whose files end in `.trace` as Studio's samples do. One
/// starts with its names as text, or, if it was streamed, with a magic number and a 16-bit version.
fn is_method_trace(start: &[u8]) -> bool {
    start.starts_with(b"*version\n") || matches!(start, [b'S', b'L', b'O', b'W', _, 0, ..])
}

/// Why a file that begins with `start` is no profile, and what to do.
fn refusal(start: &[u8]) -> &'static str {
    match start {
        [0x7f, b'E', b'L', b'F', ..] => {
            "it is a program or a library, not a profile; profile a program with ringtap record"
        }
        [9..127, 0, 9..127, 0, 9..127, 0, ..] | [0, 9..127, 0, 9..127, 0, 9..127, ..] => {
            "it looks like UTF-16 without a byte-order mark; save it as UTF-8"
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..]
        | [b'B', b'Z', b'h', ..]
        | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            "it is compressed, but not with gzip or zip; decompress it into a pipe"
        }
        _ if is_method_trace(start) => {
            "it is a method trace of Android's runtime, not simpleperf's samples; open it in Android Studio, or record with ringtap android"
        }
        _ if start.get(257..262) == Some(b"ustar") => {
            "it is a tar archive; unpack it, and name the profiles"
        }
        _ if is_svg(start) || start.starts_with(b"digraph") => {
            "it is a picture; name the profile that it was drawn from"
        }
        _ => {
            "it does not start as any known kind of profile does; name its kind with --input-format"
        }
    }
}

/// How much of a file its format is told by.
const PROBE_SIZE: u64 = 2 << 20;

/// An open file that can be read any number of times, one after another.
pub struct Input {
    pub name: PathBuf,
    pub format: InputFormat,
    /// Known once it has been read to its end.
    pub tally: OnceLock<Tally>,
    /// The app that it was recorded for, if traced_perf recorded other processes too. What that
    /// skipped of those is then no loss, and outputs get the package's name.
    pub app: Option<App>,
    /// The losses that are known by process, once it has had a reader.
    pub skipped: OnceLock<Vec<Skipped>>,
    file: File,
    truncation_warning: Once,
}

/// The samples that an input holds, and those that it says were lost.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub kept: u64,
    pub lost: u64,
}

impl Input {
    /// A file that is open already.
    pub fn new(name: PathBuf, format: InputFormat, file: File) -> Self {
        let (tally, app, skipped) = Default::default();
        Self { name, format, tally, app, skipped, file, truncation_warning: Once::new() }
    }

    /// One of our own recordings.
    pub fn open(name: &Path) -> Result<Self> {
        Self::open_all(name, None)?.pop().with_context(|| cannot_read(name))
    }

    /// An archive may hold several.
    fn open_all(name: &Path, format: Option<InputFormat>) -> Result<Vec<Self>> {
        if name == Path::new("-") && io::stdin().is_terminal() {
            terminal::say(
                "reading standard input: paste a profile and press Ctrl-D, or press Ctrl-C and name a file",
            );
        }
        let (file, name) = (origin::open(name), title(name));
        let files =
            file.and_then(|it| origin::unpack(name, it)).with_context(|| cannot_read(name))?;
        let open = |(name, mut file): (PathBuf, File)| {
            let start = probe(&mut file).with_context(|| cannot_read(&name))?;
            if start.len() < PROBE_SIZE as usize && start.trim_ascii().is_empty() {
                bail!("{}: it is empty; record or copy the profile again", cannot_read(&name));
            }
            let Some(format) = format.or_else(|| InputFormat::recognize(&start)) else {
                bail!("{}: {}", cannot_read(&name), refusal(&start));
            };
            if format != InputFormat::PerfData && perf::recognizes(&start) {
                bail!(
                    "{}: it is perf.data, whatever --input-format or --format says; -o FORMAT:FILE chooses an output's format",
                    cannot_read(&name)
                );
            }
            Ok(Self::new(name, format, file))
        };
        files.into_iter().map(open).collect()
    }

    pub fn rewound(&self) -> io::Result<BufReader<File>> {
        (&self.file).rewind()?;
        Ok(BufReader::with_capacity(1 << 18, self.file.try_clone()?))
    }

    /// See [`Self::reader`].
    pub fn lacks_clocks(&self) -> bool {
        perf::lacks_clocks(self)
    }

    /// `clocks` are for a file that has only one of its own.
    pub fn reader(&self, naming: &Naming, clocks: Option<Clocks>) -> Result<Box<dyn Reader>> {
        let bytes = || Ok(Box::new(self.rewound()?) as Box<dyn BufRead>);
        let text = || {
            Ok(Box::new(BufReader::with_capacity(1 << 16, decoded(self.rewound()?)))
                as Box<dyn BufRead>)
        };
        let open = || -> Result<Box<dyn Reader>> {
            Ok(match self.format {
                InputFormat::PerfData => perf::open(self, naming, clocks)?,
                InputFormat::Studio => studio::open(&bytes)?,
                InputFormat::Pprof => pprof::open(&bytes)?,
                InputFormat::Perfetto => Box::new(self.perfetto_reader()?),
                InputFormat::Firefox => firefox::open(&text)?,
                InputFormat::Xctrace => apple::xctrace::open(&text)?,
                InputFormat::Instruments => apple::deep_copy::open(&text)?,
                InputFormat::Sample => apple::sample::open(&text)?,
                InputFormat::Script => script::open(&text)?,
                InputFormat::Folded => folded::open(&text)?,
            })
        };
        open().with_context(|| cannot_read(&self.name))
    }

    fn perfetto_reader(&self) -> Result<PerfettoReader<BufReader<File>>> {
        let mut reader = PerfettoReader::open(self.rewound()?)?;
        if let Some(app) = &self.app {
            reader.count_losses_of(|process| app.owns(process));
            reader.set_package(&app.package);
        }
        self.skipped.get_or_init(|| reader.skipped());
        Ok(reader)
    }

    /// The same as [`Self::copy_packets`], without what [`Self::reader`] gives.
    pub fn copy_all_but_samples(&self, out: impl Write) -> Result<bool> {
        perfetto::copy_all_but_samples(self.rewound()?, out)
            .with_context(|| format!("cannot copy {}", self.name.display()))
    }

    /// Only once, however often it is read.
    pub fn warn_of_truncation(&self) {
        self.truncation_warning.call_once(|| {
            let name = self.name.display();
            terminal::warn(format_args!("{name} is cut short, and only its whole part is used"));
        });
    }

    /// Copies every packet of a trace. Returns whether the trace was cut short.
    pub fn copy_packets(&self, out: impl Write) -> Result<bool> {
        let copied = perfetto::copy_trace(self.rewound()?, io::BufWriter::new(out));
        copied.with_context(|| format!("cannot copy {}", self.name.display()))
    }
}

/// In one line, for those of `inputs` that have been read.
pub fn warn_of_losses(inputs: &[Input]) {
    loss_warning(inputs).into_iter().for_each(terminal::warn);
}

fn loss_warning(inputs: &[Input]) -> Option<String> {
    let tallies = inputs.iter().filter_map(|it| it.tally.get());
    let (lost, all) = tallies.fold((0_u64, 0_u64), |(lost, all), it| {
        (lost.saturating_add(it.lost), all.saturating_add(it.kept).saturating_add(it.lost))
    });
    let (samples, share) = (counted(lost, "sample", "samples"), percent(lost, all));
    let skipped = inputs.iter().filter_map(|it| it.skipped.get()).flatten();
    let worst = skipped.max_by_key(|it| it.samples).map(|Skipped { process, samples, .. }| {
        format!("; traced_perf skipped {samples} of process {} ({})", process.pid, process.name)
    });
    let (title, worst) = (joint_title(inputs), worst.unwrap_or_default());
    (lost > 0).then(|| format!("{title} lacks {samples} ({share}), lost while recording{worst}"))
}

/// What messages call all `inputs` together.
pub fn joint_title(inputs: &[Input]) -> std::path::Display<'_> {
    if let [only] = inputs { &only.name } else { Path::new("the merged profile") }.display()
}

/// What messages call the input `name`.
pub fn title(name: &Path) -> &Path {
    if name == Path::new("-") { Path::new("standard input") } else { name }
}

pub fn cannot_read(name: &Path) -> String {
    format!("cannot read {}", name.display())
}

fn probe(file: &mut File) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    file.take(PROBE_SIZE).read_to_end(&mut start)?;
    file.rewind().map(|()| start)
}

#[cfg(test)]
mod tests {
    use ringtap_proto::perfetto::PerfettoWriter;
    use ringtap_proto::{
        Event, EventType, Header, Loss, Sample, Shared, Synthesizer, Thread, Writer,
    };

    use super::*;
    use crate::convert::Conversion;
    use crate::symbols::no_naming;

    fn trace(kept: u64, lost: u64) -> Input {
        let file = tempfile::tempfile().unwrap();
        let header = Header { events: vec![EventType::off_cpu()], ..Header::default() };
        let mut writer = PerfettoWriter::new(file.try_clone().unwrap(), &header, 1 << 20).unwrap();
        let thread =
            Thread { tid: 1, name: "main".into(), process: Shared::new(Default::default()) };
        let (thread, mut synthesizer) = (Shared::new(thread), Synthesizer::default());
        let frame = synthesizer.frame("shop", "main");
        let stack = synthesizer.stack(&[frame]);
        for time in 1..=kept {
            let sample = Sample::new(time, 0, 0, 1, thread.clone(), stack.clone());
            writer.write(&Event::Sample(sample)).unwrap();
        }
        writer.write(&Event::Loss { time: kept, cpu: 0, loss: Loss::RingFull(lost) }).unwrap();
        writer.finish().unwrap();
        Input::new("p.pftrace".into(), InputFormat::Perfetto, file)
    }

    #[test]
    fn losses_add_up_over_inputs_and_not_over_passes() {
        let inputs = [trace(3, 1), trace(6, 0)];
        for _ in 0..2 {
            Conversion::new(no_naming()).each_event(&inputs, |_| {}).unwrap();
        }
        let [first, second, both] = [&inputs[..1], &inputs[1..], &inputs].map(loss_warning);
        assert_eq!(first.unwrap(), "p.pftrace lacks 1 sample (25.0%), lost while recording");
        assert_eq!(second, None);
        assert!(both.unwrap().starts_with("the merged profile lacks 1 sample (10.0%)"));
    }

    #[test]
    fn what_was_skipped_is_lost_only_to_the_app_that_it_is_of() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/traces/no-scope.pftrace");
        let losses = |package: &str, uid: u32| {
            let app = Some(App { package: package.to_owned(), uid });
            let inputs = [Input { app, ..Input::open(&path).unwrap() }];
            Conversion::new(no_naming()).each_event(&inputs, |_| {}).unwrap();
            (inputs[0].tally.get().unwrap().lost, loss_warning(&inputs))
        };
        assert_eq!(losses("org.example.profileable", 10_102), (0, None));
        // No app in this trace was skipped, so a daemon stands in for one.
        let (lost, warning) = losses("/system/bin/traced", 9999);
        assert_eq!(lost, 37);
        assert!(warning.unwrap().ends_with("skipped 37 of process 175 (/system/bin/traced)"));
    }

    #[test]
    fn a_refusal_says_what_the_file_is() {
        let tar = [&[0; 257][..], b"ustar"].concat();
        let cases: [(&[u8], _); 6] = [
            (b"\xfd7zXZ\0", "compressed"),
            (&tar, "tar archive"),
            (b"*version\n3\nclock=dual\n*threads\n1\tmain 2\n", "method trace"),
            (b"SLOW\xf3\0\x20\0", "method trace"),
            (b"<?xml version=\"1.0\"?>\n<svg>", "picture"),
            (b"<?xml version=\"1.0\"?>\n<html>", "does not start as"),
        ];
        for (start, cause) in cases {
            assert_eq!(InputFormat::recognize(start), None);
            assert!(refusal(start).contains(cause), "{cause}");
        }
    }
}
