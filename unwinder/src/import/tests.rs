//! Recordings that perf cannot be made to write on every machine, laid out as it writes to a pipe.

use std::io::{BufRead, Cursor};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ringtap_proto::record::Mmap;
use ringtap_proto::record::field::{
    CALLCHAIN, CGROUP, CPU, IDENTIFIER, IP, PERIOD, RAW, TID, TIME,
};
use ringtap_proto::{Cut, Event, ReadError, Reader, Sample, Stats, Verdict};

use super::{Host, Identity, Importer};
use crate::address_space::Region;
use crate::batch::Item;
use crate::module::{Content, Module};
use crate::symbols::SymbolOptions;
use crate::test_bytes::records::{self, IN_KERNEL, IN_USER, mmap, record, text};
use crate::test_bytes::{jitdump, words};

const PID: u64 = 7 | 7 << 32;
const NO_PID: u64 = u32::MAX as u64;
const CODE: u64 = 0x40_0000;
const USUAL: u64 = IP | TID | TIME | CALLCHAIN;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const KALLSYMS: &str = "\
ffffffff81000000 T _text
ffffffff81000000 T _stext
ffffffff81000100 T first
ffffffff81000200 T second
ffffffff81000300 T _etext
ffffffffc0000000 t stays\t[snd_pcm]
ffffffffc0010000 t moves\t[ext4]
";

struct Machine;

impl Host for Machine {
    fn identity(&self) -> Identity {
        Identity { kernel_build_id: vec![1; 20], ..Identity::default() }
    }
    fn read(&self, path: &Path) -> Option<Bytes> {
        path.ends_with("jit-7.dump").then(long_jitdump)
    }
    fn is_unchanged(&self, _: &Path, _: u64) -> bool {
        false
    }
    fn note_change(&self, _: &Path) {}
    fn cached(&self, build_id: &[u8], _: &str) -> Option<Bytes> {
        (build_id == [2; 20]).then(|| KALLSYMS.replace("first", "cached").into())
    }
    fn vdso(&self) -> Option<Bytes> {
        None
    }
    fn kallsyms(&self) -> Option<Box<dyn BufRead + Send>> {
        Some(Box::new(KALLSYMS.as_bytes()))
    }
}

/// `old` is loaded at [`CODE`], and 40 MB later, at time 2, `new` takes its place.
fn long_jitdump() -> Bytes {
    let load = |time, name| jitdump::code_load(time, CODE, 64, name);
    let lines = jitdump::debug_info(1, 1 << 20).repeat(40);
    jitdump::file(&[load(1, "old"), lines, load(2, "new")]).into()
}

/// Its period is 1000.
fn attribute((source, config): (u64, u64), fields: u64, flags: u64, id: u64) -> Vec<u8> {
    record(64, 0, &[words(&[source | 64 << 32, config, 1000, fields, 0, flags, 0, 0, id])])
}

fn piped(records: &[Vec<u8>]) -> Vec<u8> {
    [b"PERFILE2".to_vec(), words(&[16]), records.concat()].concat()
}

/// With one event, of [`USUAL`] fields.
fn usual(records: &[Vec<u8>]) -> Vec<u8> {
    piped(&[attribute((1, 0), USUAL, SAMPLE_ID_ALL, 1), records.concat()])
}

fn program(path: &str, time: u64) -> Vec<u8> {
    mmap(PID, [CODE, 0x1000, 0], path, time)
}

fn sample(time: u64, chain: &[u64]) -> Vec<u8> {
    records::sample(PID, time, chain, &[])
}

fn leaf(time: u64) -> Vec<u8> {
    sample(time, &[IN_USER, CODE + 0x10])
}

fn round() -> Vec<u8> {
    record(68, 0, &[])
}

fn open(file: &[u8]) -> Result<Importer, ReadError> {
    open_shared(file.into())
}

fn open_shared(file: Arc<[u8]>) -> Result<Importer, ReadError> {
    open_on(Arc::new(Machine), file)
}

pub(super) fn open_on(host: Arc<dyn Host>, file: Arc<[u8]>) -> Result<Importer, ReadError> {
    let symbols = SymbolOptions {
        paths: Arc::default(),
        read: Arc::new(|_| Vec::new()),
        symbolizer: None,
        proguard: Arc::default(),
        show_art_frames: true,
    };
    Importer::open(Cursor::new(file), &symbols, host, None)
}

/// Also tells whether the file is cut short.
fn events(file: &[u8]) -> Result<(Vec<Event>, bool), ReadError> {
    let mut importer = open(file)?;
    let events = std::iter::from_fn(|| importer.read().transpose()).collect::<Result<_, _>>()?;
    Ok((events, importer.is_truncated()))
}

fn samples(file: &[u8]) -> Vec<Sample> {
    let events = events(file).unwrap().0.into_iter();
    events
        .filter_map(|it| if let Event::Sample(sample) = it { Some(sample) } else { None })
        .collect()
}

/// Leaf first.
fn stacks(file: &[u8]) -> Vec<String> {
    let names =
        |it: &Sample| it.stack.frames.iter().map(|it| it.name()).collect::<Vec<_>>().join(" ");
    samples(file).iter().map(names).collect()
}

/// One frame of raw blocks that never ends, with a window of 1 KB. Each inner slice is a round,
/// and is spread over records of `kind` that hold 13 bytes.
fn compressed(kind: u64, rounds: &[Vec<u8>]) -> Vec<u8> {
    let mut stream = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0];
    let mut records = Vec::new();
    for content in rounds {
        for block in content.chunks(50) {
            stream.extend(&(block.len() << 3).to_le_bytes()[..3]);
            stream.extend(block);
        }
        records.extend(std::mem::take(&mut stream).chunks(13).map(|part| match kind {
            81 => record(81, 0, &[part.to_vec()]),
            _ => record(83, 0, &[words(&[part.len() as u64]), part.to_vec(), vec![0; 3]]),
        }));
        records.push(round());
    }
    records.concat()
}

/// Two CPUs, of which the second is always a round behind. Times run from 1 to 200.
fn lagging_rounds() -> Vec<Vec<u8>> {
    let on_cpu =
        |cpu: u64, round: u64| (1..=200).filter(move |it| it % 2 == cpu && it / 10 + cpu == round);
    (0..23).map(|round| on_cpu(0, round).chain(on_cpu(1, round)).flat_map(leaf).collect()).collect()
}

#[test]
fn records_come_in_time_order_whether_compressed_or_not() {
    let rounds = lagging_rounds();
    for records in [
        rounds.join(&round()[..]),
        rounds.concat(),
        compressed(81, &rounds),
        compressed(83, &rounds),
    ] {
        let file = usual(&[records]);
        assert!(samples(&file).iter().map(|it| it.time).eq(1..=200));
        assert!(!events(&file).unwrap().1);
    }
    let file = usual(&[leaf(20), leaf(40), round(), program("/old", 10), program("/new", 30)]);
    assert_eq!(stacks(&file), ["old+0x10", "new+0x10"]);
}

#[test]
fn a_made_up_fork_leaves_the_mappings() {
    let parent = mmap(1 | 1 << 32, [CODE, 0x1000, 0], "/parent", 0);
    let fork = |flags: u64, time: u64| {
        record(7, flags, &[words(&[7 | 1 << 32, 7 | 1 << 32, time, PID, time])])
    };
    for made_up in [fork(0, 0), fork(1 << 13, 0)] {
        for pair in [[made_up.clone(), program("/own", 0)], [program("/own", 0), made_up]] {
            assert_eq!(stacks(&usual(&[parent.clone(), pair.concat(), leaf(9)])), ["own+0x10"]);
        }
    }
    assert_eq!(stacks(&usual(&[parent, program("/own", 0), fork(0, 5), leaf(9)])), ["parent+0x10"]);
}

#[test]
fn records_may_lack_every_optional_field() {
    let mapping = record(1, 2, &[words(&[PID, CODE, 0x1000, 0]), text("/bare")]);
    let file = piped(&[
        attribute((1, 2), IP | TID, 0, 1),
        mapping,
        record(9, 2, &[words(&[CODE + 4, PID])]),
    ]);
    assert!(open(&file).unwrap().header().is_untimed);
    assert_eq!((stacks(&file), samples(&file)[0].period), (vec!["bare+0x4".to_owned()], 1000));
}

#[test]
fn each_event_has_its_own_fields_and_one_that_only_tracks_is_left_out() {
    let common = IDENTIFIER | IP | TID | TIME;
    let file = piped(&[
        attribute((1, 9), common, SAMPLE_ID_ALL, 10),
        attribute((1, 0), common | CGROUP, SAMPLE_ID_ALL, 11),
        attribute((2, 300), common | CPU | PERIOD | RAW, SAMPLE_ID_ALL, 12),
        // The formats of the tracepoints follow their record, and are not counted in its size.
        record(66, 0, &[words(&[16])]),
        vec![0xff; 16],
        record(19, 0, &[words(&[5]), text("/box"), words(&[0, 0, 0])]),
        record(9, 2, &[words(&[12, CODE, PID, 2, 3, 77, 4])]),
        record(9, 2, &[words(&[11, CODE, PID, 1, 5])]),
    ]);
    assert_eq!(open(&file).unwrap().header().events.len(), 2);
    let samples = samples(&file);
    assert!(samples.iter().map(|it| (it.event, it.cpu, it.period)).eq([(0, 0, 1000), (1, 3, 77)]));
    assert_eq!(samples[0].thread.process.cgroup, "/box");
}

#[test]
fn a_chain_ends_where_it_leaves_the_code_and_callers_lie_in_their_calls() {
    let deep = [vec![IN_USER], vec![CODE + 1; 127]].concat();
    let chains = [&[IN_USER, CODE + 8, CODE + 8][..], &[IN_USER, CODE, 0x1234, CODE + 8], &deep];
    let file = usual(&[program("/a", 0), chains.map(|it| sample(1, it)).concat()]);
    assert_eq!(stacks(&file)[..2], ["a+0x8 a+0x7", "a+0x0"]);
    let verdicts = [Verdict::Whole, Verdict::Cut(Cut::NoFramePointer), Verdict::Cut(Cut::TooDeep)];
    assert!(samples(&file).iter().map(|it| it.stack.verdict).eq(verdicts));
}

#[test]
fn kernel_names_need_the_same_build_and_follow_its_relocation() {
    let (text_start, modules) = (0xffff_ffff_9a00_0000, 0xffff_ffff_c000_0000);
    let names = |id: u8| {
        let build_id = [vec![0xff; 4], vec![id; 20], vec![20, 0, 0, 0], text("[kernel.kallsyms]")];
        let callers = [
            text_start + 0x110,
            text_start + 0x201,
            modules + 9,
            modules + 0x1_0009,
            modules + 0x2_0009,
        ];
        let file = usual(&[
            mmap(NO_PID, [text_start, 0x300, text_start], "[kernel.kallsyms]_text", 0),
            mmap(NO_PID, [modules, 0x1000, 0], "/lib/modules/snd-pcm.ko.xz", 0),
            mmap(NO_PID, [modules + 0xf000, 0x2000, 0], "[ext4]", 0),
            record(17, 0, &[words(&[modules + 0x2_0000, 0x40]), text("bpf_prog"), words(&[0, 0])]),
            record(67, 1 << 15 | 1, &build_id),
            sample(1, &[&[IN_KERNEL], &callers[..]].concat()),
        ]);
        let stack = samples(&file).remove(0).stack;
        let name =
            |it: &ringtap_proto::Frame| it.function.as_ref().map_or("?", |it| &it.name).to_owned();
        stack.frames.iter().map(|it| name(it)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(1), "first second stays ? bpf_prog");
    assert_eq!(names(2), "cached second stays ? bpf_prog");
    assert_eq!(names(3), "? ? ? ? bpf_prog");
}

#[test]
fn a_guests_samples_and_mappings_are_not_the_hosts() {
    let kernel = 0xffff_ffff_8100_0000;
    let build_id = [vec![0xff; 4], vec![1; 20], vec![20, 0, 0, 0], text("[kernel.kallsyms]")];
    let in_mode = |mode: u8, mut record: Vec<u8>| {
        record[4] = mode;
        record
    };
    let in_kernel = |time| sample(time, &[IN_KERNEL, kernel + 0x110, IN_USER, CODE]);
    let file = usual(&[
        mmap(NO_PID, [kernel, 0x300, kernel], "[kernel.kallsyms]_text", 0),
        record(67, 1 << 15 | 1, &build_id),
        program("/qemu", 0),
        in_mode(5, program("/in-guest", 0)),
        in_kernel(1),
        in_mode(3, in_kernel(2)),
        in_mode(4, in_kernel(3)),
        in_mode(5, leaf(4)),
    ]);
    assert_eq!(stacks(&file), ["first qemu+0x0", "[hypervisor]", "[guest kernel]", "[guest user]"]);
}

/// The time that `perf record --off-cpu` gives to its first total.
const DUMMY_TIME: u64 = !0 << 32;

/// The record that names a piped file's only event.
fn event_name(name: &str) -> Vec<u8> {
    let name = text(name);
    record(80, 0, &[words(&[12, 1, (name.len() as u64) << 32]), name])
}

#[test]
fn an_off_cpu_total_has_no_time_and_the_names_of_its_exited_thread() {
    let other = |time| records::sample(8 | 8 << 32, time, &[IN_USER, CODE], &[]);
    let later: Vec<_> = (1..=3000).flat_map(|it| other(it * 100_000_000)).collect();
    let total = leaf(DUMMY_TIME);
    let start = [event_name("offcpu-time"), program("/a", 0)].concat();
    let file = usual(&[start.clone(), leaf(5), records::exit(PID, 6), later, total.clone()]);
    let last = samples(&file).pop().unwrap();
    assert_eq!((last.time, &*last.stack.frames[0].name()), (300_000_000_000, "a+0x10"));
    let header = open(&file).unwrap().header().clone();
    assert_eq!((header.is_untimed, header.events[0].period_unit()), (false, "nanoseconds"));
    assert!(open(&usual(&[start, total])).unwrap().header().is_untimed);
}

#[test]
fn a_newer_perfs_off_cpu_sample_is_in_its_raw_data() {
    let data = words(&[PID, 700, 3, IN_USER, CODE + 8, CODE + 0x21, 0]);
    let raw = [&60_u32.to_le_bytes()[..], &data, &[0; 4]].concat();
    let file = piped(&[
        attribute((1, 10), IP | TID | TIME | RAW, SAMPLE_ID_ALL, 1),
        event_name("offcpu-time"),
        program("/a", 0),
        record(9, 1, &[words(&[1 << 63, 0, 9]), raw]),
    ]);
    assert!(samples(&file).iter().map(|it| (it.thread.tid, it.period)).eq([(7, 700)]));
    assert_eq!(stacks(&file), ["a+0x8 a+0x20"]);
}

#[test]
fn a_debug_file_is_placed_as_its_image_would_be() {
    // As lld lays it out, the code lies a page further from the base than it does in the file.
    let header =
        [0x0001_0102_464c_457f, 0, 3 | 62 << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 2];
    for stored in [0x140, 0] {
        let data = [1 | 4 << 32, 0, 0, 0, 0x5e0, 0x5e0, 0x1000];
        let code = [1 | 5 << 32, 0x5e0, 0x15e0, 0x15e0, stored, 0x140, 0x1000];
        let mut file = words(&[&header[..], &data, &code].concat());
        file.resize(0x5e0 + stored as usize, 0);
        let code = Arc::new(Module::new("/a".to_owned(), Content::of_file(Some(file.into()))));
        let region =
            Region::new(&code, &Mmap { start: CODE, end: CODE + 0x1000, ..Mmap::default() });
        assert_eq!(region.mapping.image_address(CODE + 0x5e0), 0x15e0, "{stored}");
    }
}

#[test]
fn a_loss_that_is_told_twice_counts_once() {
    for (total, expected) in [(0, 5), (5, 5), (8, 8)] {
        let lost =
            [record(2, 0, &[words(&[1, 5, PID, 2])]), record(13, 0, &[words(&[total, 0, 0])])];
        let mut stats = Stats::default();
        events(&usual(&[leaf(1), lost.concat()])).unwrap().0.iter().for_each(|it| stats.add(it));
        assert_eq!(stats.lost(), expected);
    }
}

#[test]
fn a_long_jitdump_is_read_as_far_as_the_first_sample() {
    let dump = mmap(PID, [0x1000, 0x1000, 0], "/jit-7.dump", 1);
    assert_eq!(stacks(&usual(&[dump, program("//anon", 1), leaf(3)])), ["new"]);
}

#[test]
fn reading_ahead_holds_few_versions_of_many_mappings() {
    let function = |at| mmap(PID, [CODE + at * 0x1000, 0x1000, 0], "/jitted.so", at + 1);
    let records: Vec<_> = (0..4000).flat_map(|at| [function(at), leaf(at + 1)]).collect();
    let (mut importer, mut count) = (open(&usual(&records)).unwrap(), 0);
    while let Ok(chunk) = importer.chunks.next() {
        let samples = chunk.batch.items.iter().filter(|it| matches!(it, Item::Sample(_))).count();
        // Each sample keeps the nodes alive that the next mapping changes, but not all 4,000 regions.
        assert!(
            (samples.saturating_sub(1) * 100..=samples * 8000).contains(&chunk.batch.held_bytes)
        );
        assert!(chunk.batch.size() < 2 << 20);
        count += samples;
    }
    assert_eq!(count, 4000);
}

#[test]
fn a_reader_that_is_dropped_early_lets_go_of_its_file() {
    let file: Arc<[u8]> = usual(&(1..20_000).map(leaf).collect::<Vec<_>>()).into();
    let mut importer = open_shared(Arc::clone(&file)).unwrap();
    assert!(importer.read().unwrap().is_some());
    assert_eq!(Arc::strong_count(&file), 2);
    drop(importer);
    assert_eq!(Arc::strong_count(&file), 1);
}

#[test]
fn lengths_that_lie_and_hardware_traces_are_refused() {
    let refusal = |tail: Vec<u8>| events(&usual(&[leaf(1), tail])).unwrap_err().to_string();
    assert!(
        refusal(record(66, 0, &[words(&[3 << 30])]))
            .contains("near byte 152: a record has an impossible size")
    );
    assert!(refusal(vec![0; 8]).contains("impossible size"));
    assert!(refusal(record(70, 0, &[])).contains("hardware trace"));
    assert!(refusal(record(81, 0, &[vec![7; 40]])).contains("zstd"));
    let cut = usual(&[leaf(1), record(66, 0, &[words(&[100 << 20])])]);
    assert_eq!((samples(&cut).len(), events(&cut).unwrap().1), (1, true));
}

#[test]
fn damaged_recordings_are_read_or_refused() {
    let rounds = &lagging_rounds()[..5];
    let (mut random, mut refused) = (fastrand::Rng::with_seed(7), 0);
    let kernel = mmap(NO_PID, [1 << 63, 0x300, 1 << 63], "[kernel.kallsyms]_text", 0);
    let originals = [rounds.join(&round()[..]), compressed(81, rounds), compressed(83, rounds)]
        .map(|records| usual(&[kernel.clone(), program("/a", 0), records]));
    for _ in 0..3000 {
        let mut file = random.choice(&originals).unwrap().clone();
        for _ in 0..3 {
            let reach = random.usize(1..=file.len());
            *random.choice(&mut file[..reach]).unwrap() = random.u8(..);
        }
        file.truncate(random.usize(..4 * file.len()));
        refused += usize::from(events(&file).is_err());
    }
    assert!((100..2900).contains(&refused), "{refused}");
}
