//! What is written as text is recognised and read back whole, whatever its names are.

use std::collections::BTreeMap;
use std::io::Cursor;

use fastrand::Rng;
use ringtap_proto::folded::{self, FoldedWriter, Weight};
use ringtap_proto::script::{self, ScriptWriter};
use ringtap_proto::{Event, EventType, Header, Sample, Source, Synthesizer, Writer};

use super::InputFormat;

/// What means something in some format. Names are made of these.
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "f", "é", " ", "  ", "\t", "\n", "\r", "\0", "\u{a0}", "\u{feff}", "\u{2028}", ";", ":", "#", "# ", "//",
    "```", "`", "\\", "|", "-", "--", "{", "{\"", "[", "]", "(", ")", " (/a)", " ([b])", " (inlined)", "+0x1",
    "a[+12]", "7", " 12", "1,234", "1.5:", " 1/1 [000] 1.5: 2 cycles:", "ffffffff81000000", "[unknown]",
    "PERF_RECORD_COMM", "PERFILE2", "SIMPLEPERF", "\"stackTable\":", "<trace-toc", "Call graph:",
    "Analysis of sampling ", "Weight Symbol Name", "1 ms 50% 0 ", "@[", "]: 3", "# tracer: ", "waker:  ",
    "heap profile: ", "# ========", " ABI:", "*version", "a b c d e f g h i j k l m n o p q r s t u v w x y z ",
];

fn name(random: &mut Rng) -> String {
    let name: String = (0..random.usize(..4)).map(|_| *random.choice(PIECES).unwrap()).collect();
    name.repeat(if random.u8(..50) == 0 { 30 } else { 1 })
}

fn samples(random: &mut Rng) -> Vec<Sample> {
    let mut synthesizer = Synthesizer::default();
    let count = random.u32(1..4);
    let sample = |tid: u32| {
        let thread = if random.bool() { name(random) } else { String::new() };
        let library = random.choice(["/bin/a (deleted)", "a.so", "[vdso]"]).unwrap();
        let frames: Vec<_> =
            (0..random.usize(1..4)).map(|_| synthesizer.frame(library, &name(random))).collect();
        let (thread, stack) = (synthesizer.thread(1, "", tid, &thread), synthesizer.stack(&frames));
        Sample::new(u64::from(tid) * 1000, 3, 0, random.u64(1..1 << 40), thread, stack)
    };
    (1..=count).map(sample).collect()
}

fn write(mut writer: impl Writer, samples: &[Sample]) {
    samples.iter().for_each(|it| writer.write(&Event::Sample(it.clone())).unwrap());
    writer.finish().unwrap();
}

fn read_back(text: &[u8], format: InputFormat) -> Vec<Sample> {
    let shown = String::from_utf8_lossy(text);
    assert_eq!(InputFormat::recognize(text), Some(format), "{shown:?}");
    let source: Source<'_> = &|| Ok(Box::new(Cursor::new(text.to_vec())));
    let open = if format == InputFormat::Folded { folded::open } else { script::open };
    let mut reader = open(source).unwrap_or_else(|error| panic!("{error}: {shown:?}"));
    let mut samples = Vec::new();
    while let Some(Event::Sample(sample)) = reader.read().unwrap() {
        samples.push(sample);
    }
    assert!(!reader.is_truncated(), "{shown:?}");
    samples
}

/// `name` without what the formats may change: white space, separators and a protecting backslash.
fn essence(name: &str) -> String {
    name.replace(|it: char| it.is_whitespace() || it.is_control() || ";:\\".contains(it), "")
}

/// The names of its frames, root first.
fn names(sample: &Sample) -> impl Iterator<Item = String> {
    sample.stack.frames.iter().rev().map(|it| essence(&it.name()))
}

#[test]
fn folded_stacks_are_read_back_whole() {
    let header = Header { events: vec![EventType::imported("e", "count")], ..Header::default() };
    let totals = |samples: &[Sample]| {
        let mut totals = BTreeMap::<Vec<_>, u64>::new();
        for sample in samples {
            let thread = Some(&sample.thread.name).filter(|it| !it.is_empty());
            let stack = thread.map(|it| essence(it)).into_iter().chain(names(sample));
            *totals.entry(stack.collect()).or_default() += sample.period;
        }
        totals
    };
    for seed in 0..3000 {
        let (samples, mut text) = (samples(&mut Rng::with_seed(seed)), Vec::new());
        write(FoldedWriter::new(&mut text, &header, Weight::Period, 1 << 20), &samples);
        assert_eq!(totals(&read_back(&text, InputFormat::Folded)), totals(&samples), "seed {seed}");
    }
}

#[test]
fn perf_script_text_is_read_back_whole() {
    for seed in 0..3000 {
        let (mut random, mut text) = (Rng::with_seed(seed), Vec::new());
        let events = vec![EventType::imported(&name(&mut random), "count")];
        let samples = samples(&mut random);
        write(ScriptWriter::new(&mut text, &Header { events, ..Header::default() }), &samples);
        let read = read_back(&text, InputFormat::Script);
        assert_eq!(read.len(), samples.len(), "seed {seed}");
        for (read, sample) in read.iter().zip(&samples) {
            let facts =
                |it: &Sample| (it.time, it.cpu, it.period, it.thread.tid, it.stack.frames.len());
            assert_eq!(facts(read), facts(sample), "seed {seed}");
            // A frame without a name is shown by its address, and a thread's long name is shortened.
            for (read, name) in names(read).zip(names(sample)).filter(|it| !it.1.is_empty()) {
                assert_eq!(read, name, "seed {seed}");
            }
            let (read, name) = (essence(&read.thread.name), essence(&sample.thread.name));
            let is_shortened = sample.thread.name.len() > 256 && name.starts_with(&read);
            assert!(read == name || is_shortened || name == "[unknown]", "seed {seed}: {read}");
        }
    }
}
