//! `report --waits`, the wakers in each format, and `--time` with the times of a log.

use std::fs::File;

use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::perfetto::PerfettoWriter;
use ringtap_proto::{
    Change, Clock, Clocks, Event, EventType, Header, Image, OffCpu, Sample, Shared, SideRecord,
    Stack, Synthesizer, Verdict, Wakeup, Writer,
};
use serde_json::{Value, json};

use crate::harness::{Reader, Sandbox, assert_timing, cases, need_root, sql};

cases![
    wakers_survive_conversion_and_merging,
    other_readers_pass_over_wakers,
    a_slice_whose_end_was_lost_ends_with_its_last_piece,
    pieces_from_files_whose_clocks_differ_a_little_are_one_slice,
    the_list_fits_a_terminal_and_says_what_is_missing,
    a_range_is_taken_in_the_times_of_a_log,
    the_lock_waits_lead_and_the_log_finds_them,
    the_guest_names_each_waker,
    the_oldest_debian_kernel_names_wakers,
];

const MS: u64 = 1_000_000;

fn waits(it: &Sandbox, arguments: &str) -> Vec<Value> {
    let text = it.ok(&format!("TZ=UTC-2 ./ringtap report --waits --json {arguments}")).stdout;
    serde_json::from_str::<Value>(&text).unwrap()["rows"].as_array().unwrap().clone()
}

fn has(stack: &Value, function: &str) -> bool {
    stack.as_array().is_some_and(|it| it.iter().any(|it| it.as_str().unwrap().contains(function)))
}

/// Writes `shop.data` and `shop.pftrace`, which start at monotonic 7000 s, or 12:00:00 UTC. `web`
/// waits for 2.5 s in three pieces until `db` wakes it, sleeps for 40 ms, and is preempted for 10 ms.
/// `db` has other code at the same addresses as `web`, and no samples. `plain.*` lack the wakers.
fn write_shop(it: &Sandbox) {
    let start = 7_000_000 * MS;
    let clocks = Clocks::from_fn(|clock| match clock {
        Clock::Realtime => 1_772_366_400_000 * MS,
        Clock::Boottime => start + 1_000_000 * MS,
        _ => start,
    });
    let events = vec![EventType::imported("cpu-clock", "nanoseconds"), EventType::off_cpu()];
    let header = Header {
        events,
        cpus: 1,
        start: clocks,
        kernel_release: "6.1".into(),
        ..Header::default()
    };
    let (mut web, mut db) = (Synthesizer::default(), Synthesizer::default());
    let stack = |synthesizer: &mut Synthesizer, program: &str, kernel: &[&str], user: &[&str]| {
        let frames =
            kernel.iter().map(|it| (Image::KERNEL, it)).chain(user.iter().map(|it| (program, it)));
        let frames: Vec<_> =
            frames.map(|(library, name)| synthesizer.frame(library, name)).collect();
        Shared::new(Stack {
            frames: frames.into(),
            kernel_frames: kernel.len(),
            verdict: Verdict::Whole,
        })
    };
    let query = stack(&mut web, "/bin/web", &["schedule", "pipe_read"], &["query", "main"]);
    let nap = stack(&mut web, "/bin/web", &["schedule", "do_nanosleep"], &["nap", "main"]);
    let parse = stack(&mut web, "/bin/web", &[], &["parse", "main"]);
    let reply =
        stack(&mut db, "/bin/db", &["try_to_wake_up", "pipe_write"], &["reply\x1b[2J", "serve"]);
    let timer = stack(&mut db, "", &["try_to_wake_up", "hrtimer_wakeup"], &[]);
    let (thread, waker) = (web.thread(10, "web", 10, "web"), db.thread(20, "db", 21, "backend"));
    let asleep = |continues| Some(OffCpu { preempted: false, continues });
    let samples = [
        (&parse, 1, None, None),
        (&query, 1000, asleep(true), None),
        (&query, 1000, asleep(true), None),
        (&query, 500, asleep(false), Some((Some(waker), reply))),
        (&parse, 1, None, None),
        (&nap, 40, asleep(false), Some((None, timer))),
        (&parse, 10, Some(OffCpu { preempted: true, continues: false }), None),
    ];
    let writers = |name: &str| -> [Box<dyn Writer>; 2] {
        let file = |extension| File::create(it.path(&format!("{name}.{extension}"))).unwrap();
        [
            Box::new(PerfDataWriter::new(file("data"), None, &header).unwrap()),
            Box::new(PerfettoWriter::new(file("pftrace"), &header, 1 << 20).unwrap()),
        ]
    };
    let writers = [writers("shop").map(|it| (it, true)), writers("plain").map(|it| (it, false))];
    for (mut writer, has_wakers) in writers.into_iter().flatten() {
        let mut time = start;
        for (stack, length, off_cpu, wakeup) in samples.clone() {
            let sample = Sample::new(
                time,
                0,
                off_cpu.is_some().into(),
                length * MS,
                thread.clone(),
                stack.clone(),
            );
            time += length * MS;
            if let Some((waker, stack)) = wakeup.filter(|_| has_wakers) {
                writer
                    .write_side_record(&SideRecord::Wakeup(Wakeup::new(time - MS, waker, stack)))
                    .unwrap();
            }
            writer.write(&Event::Sample(Sample { off_cpu, ..sample })).unwrap();
        }
        writer.finish().unwrap();
    }
}

fn wakers_survive_conversion_and_merging(it: &Sandbox) {
    write_shop(it);
    let rows = waits(it, "shop.data");
    let expected = json!({
        "name": "query", "duration": 2500 * MS, "state": "sleeping", "start": MS, "monotonic": 7_000_001 * MS,
        "wall_clock": "2026-03-01T14:00:00.001000+02:00",
        "thread": "web", "tid": 10, "process": "web", "pid": 10, "stack": ["schedule", "pipe_read", "query", "main"],
        "waker": {
            "after": 2499 * MS, "interrupt": false, "thread": "backend", "tid": 21, "process": "db", "pid": 20,
            "stack": ["try_to_wake_up", "pipe_write", "reply\x1b[2J", "serve"],
        },
    });
    assert_eq!(rows[0], expected);
    let timer =
        json!({"after": 39 * MS, "interrupt": true, "stack": ["try_to_wake_up", "hrtimer_wakeup"]});
    assert_eq!(rows[1]["waker"], timer);
    assert_eq!(
        (rows.len(), &rows[2]["state"], &rows[2]["waker"]),
        (3, &json!("preempted"), &Value::Null)
    );

    it.ok("./ringtap convert shop.data -o a.data -o a.pftrace
        ./ringtap convert shop.pftrace -o b.data -o b.pftrace
        ./ringtap convert shop.pftrace --thread web -o filtered.pftrace
        ./ringtap convert shop.data --time ..2.502 -o early.data
        ./ringtap convert shop.pftrace --time 2.502.. -o late.pftrace
        ./ringtap convert late.pftrace early.data -o merged.data -o merged.pftrace");
    let copies = [
        "shop.pftrace",
        "a.data",
        "a.pftrace",
        "b.data",
        "b.pftrace",
        "filtered.pftrace",
        "merged.data",
        "merged.pftrace",
        "late.pftrace early.data",
    ];
    for files in copies {
        assert_eq!(waits(it, files), rows, "{files}");
    }
    // A waker is dropped with its wait, and does not pass to the next one.
    assert_eq!(waits(it, "shop.data --focus parse"), rows[2..]);
    assert_eq!(waits(it, "shop.data -n 1"), rows[..1]);
    assert!(!has(&waits(it, "shop.data --hide pipe_")[0]["waker"]["stack"], "pipe_write"));
}

/// The name and the length in µs of each slice that Perfetto shows for `pieces` of one thread's
/// intervals, each with its start and length in µs. Only a preempted one has its end.
fn slices_of(it: &Sandbox, pieces: &[(u64, u64, bool)], exits: bool) -> Vec<Vec<String>> {
    let events = vec![EventType::imported("cpu-clock", "nanoseconds"), EventType::off_cpu()];
    let header = Header { events, cpus: 1, ..Header::default() };
    let mut web = Synthesizer::default();
    let (thread, stack) = (web.thread(10, "web", 10, "web"), Shared::new(Stack::not_sampled()));
    let file = File::create(it.path("p.pftrace")).unwrap();
    let mut writer: Box<dyn Writer> =
        Box::new(PerfettoWriter::new(file, &header, 1 << 20).unwrap());
    for &(start, length, preempted) in pieces {
        let sample = Sample::new(start * 1000, 0, 1, length * 1000, thread.clone(), stack.clone());
        let off_cpu = Some(OffCpu { preempted, continues: !preempted });
        writer.write(&Event::Sample(Sample { off_cpu, ..sample })).unwrap();
    }
    if exits {
        writer.write(&Event::Thread { time: 99 * MS, thread, change: Change::Exited }).unwrap();
        writer.flush().unwrap();
    } else {
        writer.finish().unwrap();
    }
    sql(&it.path("p.pftrace"), "select name, dur / 1000 from slice order by ts")
}

fn a_slice_whose_end_was_lost_ends_with_its_last_piece(it: &Sandbox) {
    let pieces = [(10_000, 10_000, false), (20_000, 10_000, false), (35_000, 10, true)];
    assert_eq!(slices_of(it, &pieces, false), [["Sleeping", "20000"], ["Preempted", "10"]]);
    for exits in [true, false] {
        assert_eq!(slices_of(it, &pieces[..2], exits), [["Sleeping", "20000"]], "exits: {exits}");
    }
}

fn pieces_from_files_whose_clocks_differ_a_little_are_one_slice(it: &Sandbox) {
    let pieces = [(10_000, 10_000, false), (20_005, 9_995, false)];
    assert_eq!(slices_of(it, &pieces, false), [["Sleeping", "20000"]]);
}

fn other_readers_pass_over_wakers(it: &Sandbox) {
    write_shop(it);
    let readers =
        [Reader::Perf, Reader::Simpleperf, Reader::Samply, Reader::Perfetto].map(|it| (it, "data"));
    for (reader, extension) in readers.into_iter().chain([(Reader::Perfetto, "pftrace")]) {
        let [with, without] =
            ["shop", "plain"].map(|name| it.read(reader, &format!("{name}.{extension}")).samples);
        assert!(!with.is_empty());
        assert_eq!(format!("{with:?}"), format!("{without:?}"), "{reader:?}");
    }
    // perf ends with a random tip.
    let report =
        |name: &str| it.ok(&format!("perf report -i {name} --stdio 2>&1 | grep -v Tip:")).stdout;
    assert_eq!(report("shop.data"), report("plain.data"));
    let known = "select name from thread union all select name from stack_profile_frame
        union all select name || value from stats where severity != 'info' and value > 0";
    assert_eq!(sql(&it.path("shop.pftrace"), known), sql(&it.path("plain.pftrace"), known));
}

fn the_list_fits_a_terminal_and_says_what_is_missing(it: &Sandbox) {
    write_shop(it);
    let text = it.ok("TZ=UTC ./ringtap report shop.data --waits -n 2").stdout;
    let expected = r"shop.data: 3 waits, 2.55 s in all

 2.50 s  web (10) sleeping in query
         at 0.001 s, monotonic 7000.001000 (2026-03-01T12:00:00.001000+00:00)
           pipe_read ← query ← main
         woken by backend (21) of db after 2.50 s
           pipe_write ← reply\u{1b}[2J ← serve

40.0 ms  web (10) sleeping in nap
         at 2.502 s, monotonic 7002.502000 (2026-03-01T12:00:02.502000+00:00)
           do_nanosleep ← nap ← main
         woken by an interrupt after 39.0 ms
           hrtimer_wakeup

1 shorter wait; -n 0 shows all. See also --thread and --time.
";
    assert_eq!(text, expected);
    let narrow = it.ok("COLUMNS=44 ./ringtap report shop.data --waits").stdout;
    assert!(narrow.lines().all(|line| line.chars().count() <= 44), "{narrow}");
    it.ok("COLUMNS=1 ./ringtap report shop.data --waits");

    assert!(it.ok("./ringtap report plain.data --waits").stdout.contains("wakers: none recorded"));
    it.ok("./ringtap convert shop.data -o sums.pb.gz; ./ringtap convert shop.data --on-cpu -o running.data");
    it.run("./ringtap report sums.pb.gz --waits").exits(1).says("holds sums");
    it.run("./ringtap report running.data --waits").exits(1).says("record with --trace-offcpu");
    it.run("./ringtap report shop.data --waits --thread nobody")
        .exits(1)
        .says("its threads are web");
    it.run("./ringtap report shop.data --waits --tree").exits(2);
}

fn a_range_is_taken_in_the_times_of_a_log(it: &Sandbox) {
    write_shop(it);
    let ranges = [
        "2.51..2.53",
        "7002.51..7002.53",
        "monotonic:7002.51..+20ms",
        "boottime:8002.51..8002.53",
        "1772366402.51..+0.02",
        "2026-03-01T12:00:02.51Z..2026-03-01T13:00:02.53+01:00",
        "2026-03-01 14:00:02,510..+20ms",
        "03-01 14:00:02.510..+20ms",
        "14:00:02.51..14:00:02.53",
    ];
    for (range, file) in ranges.into_iter().zip(["shop.data", "shop.pftrace"].iter().cycle()) {
        let rows = waits(it, &format!("{file} --time '{range}'"));
        let found: Vec<_> = rows
            .iter()
            .map(|it| {
                (it["name"].as_str().unwrap(), (it["duration"].as_u64().unwrap() + MS / 2) / MS)
            })
            .collect();
        assert_eq!(found, [("nap", 20)], "{range}");
    }
    assert!(
        it.ok("./ringtap report shop.data --waits --time 1..2").stdout.contains("only the part")
    );
    let late = it.run("TZ=UTC ./ringtap report shop.data --time 14:00:00..+1s").exits(1);
    late.says("at monotonic 7000.000, or 2026-03-01T12:00:00");
    it.run("./ringtap report shop.data --time 14:00:05..14:00:01")
        .exits(1)
        .says("end after it starts");
    it.run("./ringtap report shop.data --time yesterday..").exits(2).says("14:03:27.5..");
    it.write("script.txt", "web 10 7000.5: 1 cycles:\n\t1 main (/web)\n\nweb 10 7001.5: 1 cycles:\n\t2 other (/web)\n\n");
    assert!(!it.ok("./ringtap report script.txt --time 7001..7002").stdout.contains("main"));
    it.run("./ringtap report script.txt --time 14:00..").exits(1).says("time of day");
}

/// The first two rows. On a busy machine, others may be longer.
fn lock_waits(it: &Sandbox, files: &str) -> Vec<Value> {
    let rows = waits(it, &format!("{files} --thread request -n 2"));
    let is_for_the_lock = |row: &Value| row["state"] == "sleeping" && has(&row["stack"], "lookup");
    assert_timing!(rows.iter().all(is_for_the_lock), "{rows:#?}");
    rows.into_iter().filter(is_for_the_lock).collect()
}

fn the_lock_waits_lead_and_the_log_finds_them(it: &Sandbox) {
    need_root();
    it.compile("g++", "-g $W/spike.cc -o spike");
    let log = it.record("--trace-offcpu -f 100 ./spike").stderr;
    // The log rounds its times to milliseconds.
    let find = |stall: &str| {
        let (time, rest) = stall.split_once("): ").unwrap();
        let length: u64 = rest.split_once(" ms").unwrap().0.parse().unwrap();
        let range = format!("{time}..+{}ms", length + 2);
        (length * MS, waits(it, &format!("p.pftrace --thread request -n 1 --time {range}")))
    };
    let stalls: Vec<_> = log.split("(monotonic ").skip(1).map(find).collect();
    let near = |a: &Value, b: &Value| a.as_u64().unwrap().abs_diff(b.as_u64().unwrap()) < MS;
    for row in lock_waits(it, "p.data") {
        assert_eq!(row["name"], "lookup()");
        let is_same = |other: &Value| {
            ["monotonic", "duration"].iter().all(|key| near(&row[key], &other[key]))
        };
        let stall = stalls.iter().find(|(_, rows)| rows.iter().any(is_same));
        let duration = row["duration"].as_u64().unwrap();
        assert_timing!(stall.is_some_and(|it| duration > it.0 / 4 * 3), "{row}: {log}");
    }
}

/// `cat` is woken by `echo`'s shell, and `sleep` by its timer. With `-p`, that shell is not recorded.
const PIPELINES: &str = "
    cp ringtap /tmp; record='/tmp/ringtap record --trace-offcpu -f 50'
    pipeline='(sleep 1; echo; sleep 0.5) | cat'
    $record --last 60 -o last.data -o last.pftrace sh -c \"$pipeline\"
    $record -a --include-thread-name 'cat|sleep|^sh$' -o machine.data sh -c \"$pipeline\"
    mkfifo /tmp/fifo /tmp/started; cat /tmp/fifo & cat=$!; exec 4>/tmp/fifo
    $record -p $cat --start_profiling_fd 3 -o attached.pftrace 3>/tmp/started 4>&- &
    cat /tmp/started; sleep 1; echo >&4; sleep 0.5; exec 4>&-; wait";

/// The wait in `file` whose waker has `function` on its stack.
fn woken_from(it: &Sandbox, file: &str, function: &str) -> Value {
    let rows = waits(it, file);
    let row = rows.iter().find(|it| has(&it["waker"]["stack"], function));
    row.unwrap_or_else(|| panic!("{file} lacks {function}: {rows:?}")).clone()
}

fn assert_pipelines(it: &Sandbox) {
    for file in ["last.data", "last.pftrace", "machine.data"] {
        let reader = woken_from(it, file, "pipe_write");
        assert!(reader["thread"] == "cat" && reader["waker"]["thread"] == "sh", "{reader}");
    }
    let waker = &woken_from(it, "machine.data", "hrtimer_wakeup")["waker"];
    assert!(waker["interrupt"] == true && waker["tid"].is_null(), "{waker}");
}

fn the_guest_names_each_waker(it: &Sandbox) {
    it.compile("aarch64-linux-gnu-g++", "-g -static $W/spike.cc -o spike");
    let run = it.in_guest(&format!(
        "./ringtap doctor; cp spike /tmp; {PIPELINES}
        $record --rotate 2 -o part.data -o part.pftrace /tmp/spike
        unshare -pf --mount-proc $record -o inside.data sh -c \"$pipeline\"
        /tmp/ringtap top --duration 1 >top.txt"
    ));
    assert!(
        run.stdout.lines().any(|it| it.starts_with("wakers") && it.ends_with("yes")),
        "{}",
        run.stdout
    );
    assert_pipelines(it);
    // This kernel tells a thread's own events nothing while it sleeps.
    assert!(it.ok("./ringtap report attached.pftrace --waits").stdout.contains("record with -a"));
    assert!(it.files("part*.data").len() >= 3);
    for files in ["part*.data", "part*.pftrace"] {
        for row in lock_waits(it, files) {
            assert_eq!(row["waker"]["thread"], "compactor", "{row}");
            assert!(
                has(&row["waker"]["stack"], "futex_wake") && has(&row["waker"]["stack"], "_M_run"),
                "{row}"
            );
        }
    }
    // The tracepoint's ids mean other threads there.
    assert!(waits(it, "inside.data").iter().all(|it| it["waker"].is_null()));
    assert!(it.text("top.txt").contains("cpu-clock"));
}

fn the_oldest_debian_kernel_names_wakers(it: &Sandbox) {
    it.in_guest_with("GUEST_SUITE=bullseye", PIPELINES);
    assert_pipelines(it);
    let waker = &woken_from(it, "attached.pftrace", "pipe_write")["waker"];
    assert!(waker["thread"] == "sh" && has(&waker["stack"], "[truncated]"), "{waker}");
}
