//! Other people's readers, and their output turned into a [`Profile`].

mod studio;

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::profile::Sample;
use super::{Profile, stdout, tool};

#[derive(Clone, Copy, Debug)]
pub enum Reader {
    Perf,
    Simpleperf,
    /// Android Studio's format, as simpleperf dumps it. It is held to what Studio's parser demands.
    Studio,
    Samply,
    /// The processed JSON that samply writes too.
    Firefox,
    Perfetto,
    /// Folded stacks are plain text, and need no program.
    Folded,
}

impl Reader {
    pub fn read(self, file: &Path) -> Profile {
        let samples = match self {
            Self::Perf => perf(file),
            Self::Simpleperf => simpleperf(file),
            Self::Studio => studio::samples(file),
            Self::Samply => samply(file),
            Self::Firefox => firefox(file),
            Self::Perfetto => perfetto(file),
            Self::Folded => folded(file),
        };
        let source = format!("{self:?} on {:?}", file.file_name().unwrap());
        Profile { source, samples, count_depends_on_timing: false }
    }
}

/// A line of weight N gives N samples. The kernel's frames count as the program's.
fn folded(file: &Path) -> Vec<Sample> {
    let text = std::fs::read_to_string(file).unwrap();
    let samples = text.lines().flat_map(|line| {
        let (stack, count) = line.rsplit_once(' ').unwrap();
        let mut user: Vec<_> = stack.rsplit(';').map(str::to_owned).collect();
        let thread = user.pop().unwrap();
        std::iter::repeat_n(
            Sample { thread, user, weight: 1.0, ..Sample::default() },
            count.parse().unwrap(),
        )
    });
    samples.collect()
}

fn perf(file: &Path) -> Vec<Sample> {
    let options = [
        "script",
        "--force",
        "--no-inline",
        "--max-stack=8000",
        "-F",
        "comm,pid,tid,time,period,event,ip,sym,dso",
        "-i",
    ];
    let text = stdout(Command::new(tool("perf")).args(options).arg(file));
    let blocks = text.split("\n\n").filter(|block| !block.trim().is_empty());
    let samples = blocks.map(|block| {
        let mut lines = block.lines();
        let mut thread = lines.next().unwrap().trim();
        let [event, period, time, ids] = [(); 4].map(|()| {
            let (rest, field) = thread.rsplit_once(' ').unwrap();
            thread = rest.trim_end();
            field.trim_end_matches(':')
        });
        let (pid, tid) = ids.split_once('/').unwrap();
        let mut sample = Sample {
            pid: pid.parse().unwrap(),
            tid: tid.parse().unwrap(),
            thread: thread.to_owned(),
            event: event.to_owned(),
            time: time.parse().unwrap(),
            weight: period.parse().unwrap(),
            ..Sample::default()
        };
        for line in lines {
            let (function, file) =
                line.trim().split_once(' ').unwrap().1.rsplit_once(" (").unwrap();
            sample.push_frame(function, file);
        }
        sample
    });
    samples.collect()
}

fn simpleperf(file: &Path) -> Vec<Sample> {
    // By default it drops samples whose stacks do not look like Android's.
    let options = ["report-sample", "--show-callchain", "--remove-gaps", "0", "-i"];
    let text = stdout(Command::new(tool("simpleperf")).args(options).arg(file));
    let samples = text.split("\nsample:\n").skip(1).map(|block| {
        let block = block.split("\ncontext_switch:").next().unwrap();
        let (mut sample, mut file) = (Sample::default(), "");
        for (key, value) in block.lines().filter_map(|line| line.trim().split_once(": ")) {
            match key {
                "time" => sample.time = value.parse::<f64>().unwrap() / 1e9,
                "thread_id" => sample.tid = value.parse().unwrap(),
                "thread_name" => sample.thread = value.to_owned(),
                "event_type" => sample.event = value.to_owned(),
                "event_count" => sample.weight = value.parse().unwrap(),
                "file" => file = value,
                "symbol" => sample.push_frame(value, file),
                _ => {}
            }
        }
        sample
    });
    samples.collect()
}

fn samply(file: &Path) -> Vec<Sample> {
    let json = file.with_extension("samply.json");
    stdout(Command::new(tool("samply")).args(["import", "--save-only", "-o"]).arg(&json).arg(file));
    firefox(&json)
}

fn firefox(json: &Path) -> Vec<Sample> {
    let profile: Value = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let index = |value: &Value| value.as_u64().map(|it| it as usize);
    let id = |value: &Value| value.as_str().unwrap().split('.').next().unwrap().parse().unwrap();
    let mut samples = Vec::new();
    for thread in profile["threads"].as_array().unwrap() {
        for (row, stack) in thread["samples"]["stack"].as_array().unwrap().iter().enumerate() {
            let name = thread["name"].as_str().unwrap().to_owned();
            let mut sample = Sample {
                pid: id(&thread["pid"]),
                tid: id(&thread["tid"]),
                thread: name,
                weight: thread["samples"]["weight"][row].as_f64().unwrap_or(1.0),
                ..Sample::default()
            };
            for stack in std::iter::successors(index(stack), |&it| {
                index(&thread["stackTable"]["prefix"][it])
            }) {
                let frame = index(&thread["stackTable"]["frame"][stack]).unwrap();
                let function = index(&thread["frameTable"]["func"][frame]).unwrap();
                let name =
                    &thread["stringArray"][index(&thread["funcTable"]["name"][function]).unwrap()];
                let category = &profile["meta"]["categories"]
                    [index(&thread["frameTable"]["category"][frame]).unwrap()];
                sample.push_frame(
                    name.as_str().unwrap(),
                    if category["name"] == "Kernel" { "/kernel" } else { "" },
                );
            }
            samples.push(sample);
        }
    }
    samples
}

/// The rows of a query, from Perfetto's own engine.
pub fn sql(file: &Path, query: &str) -> Vec<Vec<String>> {
    tool("node");
    let text = stdout(Command::new(tool("perfetto-sql")).arg(file).arg(query));
    let rows = csv::Reader::from_reader(text.as_bytes()).into_records();
    rows.map(|row| row.unwrap().iter().map(str::to_owned).collect()).collect()
}

/// The answer to a query for one number.
pub fn number(file: &Path, query: &str) -> f64 {
    let rows = sql(file, query);
    rows[0][0].parse().unwrap_or_else(|_| panic!("{query}: {rows:?}"))
}

/// Selects the errors of an import. Perfetto counts as an error every perf.data record that it has
/// no use for, which is allowed for all but mappings, names and samples.
const IMPORT_ERRORS: &str = "
    select 'error', name, idx, value, 0, 0 from stats where value > 0 and severity != 'info'
      and not (name = 'perf_record_skipped' and idx not in (1, 3, 9, 10))
      and name != 'perf_cpu_lost_records'
      -- A slice that spans lost switches can cross a marker.
      and not (name = 'misplaced_end_event'
        and exists (select 1 from stats where name = 'perf_cpu_lost_records' and value > 0))";

/// The number of samples that Perfetto imports, without error. It is much quicker than reading them.
pub fn count_in_perfetto(file: &Path) -> usize {
    let query = format!(
        "{IMPORT_ERRORS} union all select 'samples', count(callsite_id), 0, 0, 0, 0 from perf_sample"
    );
    let rows = sql(file, &query);
    assert_eq!(rows.len(), 1, "importing {file:?}: {rows:?}");
    rows[0][1].parse().unwrap()
}

/// Also checks that the import had no error.
fn perfetto(file: &Path) -> Vec<Sample> {
    let stacks = "
        union all
        select 'site', site.id, site.parent_id, coalesce(symbol.name, frame.name), mapping.name, 0
          from stack_profile_callsite site join stack_profile_frame frame on frame.id = site.frame_id
          join stack_profile_mapping mapping on mapping.id = frame.mapping
        left join stack_profile_symbol symbol using (symbol_set_id)
        union all
        select 'sample', callsite_id, pid, tid, thread.name, ts / 1e9
          from perf_sample join thread using (utid) left join process using (upid)";
    let rows = sql(file, &format!("{IMPORT_ERRORS} {stacks}"));
    let of_kind = |kind: &'static str| rows.iter().filter(move |row| row[0] == kind);
    assert_eq!(
        of_kind("error").collect::<Vec<_>>(),
        Vec::<&Vec<String>>::new(),
        "importing {file:?}"
    );
    let sites: HashMap<_, _> = of_kind("site").map(|row| (&row[1], row)).collect();
    let samples = of_kind("sample").map(|row| {
        let (pid, tid) = (row[2].parse().unwrap(), row[3].parse().unwrap());
        let time = row[5].parse().unwrap();
        let mut sample = Sample { pid, tid, time, thread: row[4].clone(), ..Sample::default() };
        for site in std::iter::successors(sites.get(&row[1]), |site| sites.get(&site[2])) {
            sample.push_frame(&site[3], &site[4]);
        }
        sample
    });
    samples.collect()
}
