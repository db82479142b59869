//! Properties that hold for any stream of events, and for any damage to a file.

use std::io::Cursor;

use super::{StudioWriter, open};
use crate::{
    Event, EventType, Header, Image, OffCpu, Sample, Shared, Stack, Synthesizer, Verdict, Writer,
};

/// Random samples of three threads that run and wait in turn, sorted by end time as in a recording.
fn samples(random: &mut fastrand::Rng, count: usize) -> Vec<Sample> {
    let (mut synthesizer, mut clocks) = (Synthesizer::default(), [1; 3]);
    let places = [(Image::KERNEL, "read"), ("/a.so", "f"), ("/a.so", "g"), ("/b.apk", "f")];
    let frames = places.map(|(path, name)| synthesizer.frame(path, name));
    let verdicts: Vec<_> = Verdict::all().filter(|&it| it != Verdict::Joined).collect();
    let samples = (0..count).map(|_| {
        let (index, period, kernel_frames) =
            (random.usize(..3), random.u64(1..1000), random.usize(..2));
        let user = (0..random.usize(1..5)).map(|_| random.choice(&frames[1..]).unwrap().clone());
        let frames = frames[..kernel_frames].iter().cloned().chain(user).collect();
        let stack = Stack { frames, kernel_frames, verdict: *random.choice(&verdicts).unwrap() };
        let thread = synthesizer.thread(7, "app", 8 + index as u32, &format!("worker {index}"));
        let off_cpu = random.bool().then(|| OffCpu { preempted: false, continues: random.bool() });
        let (time, event) = (clocks[index], usize::from(off_cpu.is_some()));
        clocks[index] += period + random.u64(..2);
        Sample { off_cpu, ..Sample::new(time, 0, event, period, thread, Shared::new(stack)) }
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort_by_key(Sample::end);
    samples
}

fn file(samples: &[Sample]) -> Vec<u8> {
    let events = vec![EventType::imported("cpu-clock", "nanoseconds"), EventType::off_cpu()];
    let mut file = Vec::new();
    let mut writer = StudioWriter::new(&mut file, &Header { events, ..Header::default() });
    samples.iter().for_each(|it| writer.write(&Event::Sample(it.clone())).unwrap());
    writer.finish().unwrap();
    file
}

fn facts(samples: &[Sample]) -> Vec<String> {
    let facts = samples.iter().map(|Sample { time, event, period, thread, stack, .. }| {
        let names: Vec<_> = stack.frames.iter().map(|it| it.name()).collect();
        let (Stack { kernel_frames, verdict, .. }, process) = (&**stack, &thread.process);
        let owner = (process.pid, &process.name, thread.tid, &thread.name);
        format!("{time} {event} {period} {owner:?} {names:?} {kernel_frames} {verdict:?}")
    });
    let mut facts: Vec<_> = facts.collect();
    facts.sort();
    facts
}

#[test]
fn any_samples_come_back_in_order_with_their_stacks_and_lengths() {
    for seed in 0..200 {
        let written = samples(&mut fastrand::Rng::with_seed(seed), 50);
        let file = file(&written);
        let mut reader = open(&|| Ok(Box::new(Cursor::new(file.clone())))).unwrap();
        let events = std::iter::from_fn(|| reader.read().unwrap());
        let read = events.filter_map(|it| if let Event::Sample(it) = it { Some(it) } else { None });
        let read: Vec<_> = read.collect();
        assert!(read.is_sorted_by_key(Sample::end), "seed {seed}");
        assert_eq!(facts(&read), facts(&written), "seed {seed}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let file = file(&samples(&mut fastrand::Rng::with_seed(1), 20));
    let read = crate::damage::read_damaged(&file, &[0, 1, 2, 8, 0x10, 0x7f, 0x80, 0xff], open);
    assert!((50..1950).contains(&read), "{read}");
}
