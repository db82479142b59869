//! Android Studio's format, through `simpleperf report-sample --dump-protobuf-report`.
//!
//! Studio itself cannot run here. The assertions are those of its `SimpleperfTraceParser`.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use crate::harness::profile::Sample;
use crate::harness::{stdout, tool};

/// A record of the dump: its kind, and its fields in order.
struct Record<'a>(&'a str, Vec<(&'a str, &'a str)>);

impl<'a> Record<'a> {
    fn all(&self, key: &str) -> Vec<&'a str> {
        self.1.iter().filter(|it| it.0 == key).map(|it| it.1).collect()
    }

    fn get(&self, key: &str) -> &'a str {
        self.all(key)[0]
    }

    fn number(&self, key: &str) -> u64 {
        self.get(key).parse().unwrap()
    }
}

fn records(dump: &str) -> Vec<Record<'_>> {
    let mut records = Vec::<Record<'_>>::new();
    for line in dump.lines() {
        if !line.starts_with(' ') {
            records.push(Record(line.split([' ', ':']).next().unwrap(), Vec::new()));
        } else if let Some(field) = line.trim_start().split_once(": ") {
            records.last_mut().unwrap().1.push(field);
        }
    }
    records
}

/// A sample off the CPU weighs the time until its thread is switched on or sampled again, or else 0.
pub fn samples(file: &Path) -> Vec<Sample> {
    let options = ["report-sample", "--dump-protobuf-report"];
    let dump = stdout(Command::new(tool("simpleperf")).args(options).arg(file));
    let records = records(&dump);
    let of_kind = |kind: &str| records.iter().filter(|it| it.0 == kind).collect::<Vec<_>>();
    let ([meta_info], [lost]) = (&of_kind("meta_info")[..], &of_kind("lost_situation")[..]) else {
        panic!("{file:?} must have one meta_info and one lost_situation");
    };
    assert_eq!(lost.number("sample_count"), of_kind("sample").len() as u64);
    let files: Vec<_> =
        of_kind("file").iter().map(|it| (it.get("path"), it.all("symbol"))).collect();
    let threads: HashMap<_, _> =
        of_kind("thread").into_iter().map(|it| (it.number("thread_id"), it)).collect();
    let is_timed = |it: &&Record<'_>| it.0 == "sample" || it.0 == "context_switch";
    let mut moments: Vec<_> = records.iter().filter(is_timed).collect();
    // Studio assumes this order. Only simpleperf's own files, which have mangled names, break it.
    let is_sorted = moments.is_sorted_by_key(|it| it.number("time"));
    assert!(is_sorted || dump.contains("mangled_symbol"), "{file:?} is not in the order of time");
    moments.sort_by_key(|it| it.number("time"));

    let (mut samples, mut away) = (Vec::<Sample>::new(), HashMap::<_, (usize, u64)>::new());
    for record in moments.into_iter().filter(|it| it.all("switch_on") != ["false"]) {
        let (tid, time) = (record.number("thread_id"), record.number("time"));
        if let Some((index, start)) = away.remove(&tid) {
            samples[index].weight = (time - start) as f64;
        }
        if record.0 != "sample" {
            continue;
        }
        let mut sample = Sample {
            pid: threads[&tid].number("process_id") as u32,
            tid: tid as u32,
            thread: threads[&tid].get("thread_name").to_owned(),
            event: meta_info.all("event_type")[record.number("event_type_id") as usize].to_owned(),
            time: time as f64 / 1e9,
            weight: record.number("event_count") as f64,
            ..Sample::default()
        };
        let places = record.all("file_id").into_iter().zip(record.all("vaddr_in_file"));
        for ((file, address), symbol) in places.zip(record.all("symbol_id")) {
            let (path, symbols) = &files[file.parse::<usize>().unwrap()];
            let place = || format!("{}+0x{address}", path.rsplit('/').next().unwrap());
            let name = symbol.parse().map_or_else(|_| place(), |it: usize| symbols[it].to_owned());
            sample.push_frame(&name, path);
        }
        if sample.event == "sched:sched_switch" && meta_info.get("trace_offcpu") == "true" {
            sample.weight = 0.0;
            away.insert(tid, (samples.len(), time));
        }
        samples.push(sample);
    }
    samples
}
