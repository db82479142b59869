//! Events other than the clock, and what ringtap says of the machine.

use super::permissions::need_paranoid_2;
use crate::harness::{Reader, Sandbox, assert_near, cases, number, skip, tool};

cases![
    several_events_each_have_their_own_rate,
    every_listed_event_can_be_recorded,
    a_missing_counter_leads_to_cpu_clock,
    doctor_gives_the_command_that_allows_more,
    every_option_of_simpleperf_is_known,
];

fn several_events_each_have_their_own_rate(it: &Sandbox) {
    it.build("faults");
    it.record("-f 500 -e cpu-clock:u -c 100 -e page-faults:u ./faults 20000");
    for reader in [Reader::Perf, Reader::Simpleperf] {
        let profile = it.read(reader, "p.data");
        let count = |event: &str, leaf: &str| {
            profile.in_leaf(leaf).iter().filter(|it| it.event == event).count() as f64
        };
        assert_near(count("page-faults:u", "touch"), 200.0, 0.02, &profile.source);
        assert_near(count("cpu-clock:u", "work"), 100.0, 0.2, &profile.source);
        assert_eq!(count("page-faults:u", "work"), 0.0);
    }
    assert_eq!(it.read(Reader::Perfetto, "p.pftrace").samples.len(), it.stat("/samples"));
    let sessions = "select count(distinct perf_session_id) from perf_sample";
    assert_eq!(number(&it.path("p.pftrace"), sessions), 2.0);
}

fn every_listed_event_can_be_recorded(it: &Sandbox) {
    let listing = it.ok("./ringtap list sw hw").stdout;
    let names: Vec<_> = listing.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert!(names.contains(&"cpu-clock") && names.contains(&"page-faults"), "{listing}");
    it.record(&format!("-e {} true", names.join(",")));
    assert_eq!(it.perf("evlist -i p.data").lines().count(), names.len());
}

fn a_missing_counter_leads_to_cpu_clock(it: &Sandbox) {
    if !it.perf("stat -e cycles true 2>&1").contains("not supported") {
        skip("this machine has hardware counters");
    }
    super::bad_input::refused(it, "./ringtap record -e cpu-cycles touch started")
        .exits(1)
        .says("cpu-cycles")
        .says("-e cpu-clock");
    assert_eq!(it.ok("./ringtap list hw").stdout, "");
}

fn doctor_gives_the_command_that_allows_more(it: &Sandbox) {
    need_paranoid_2();
    let report = it.ok("$USER_RUN ./ringtap doctor").stdout;
    let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(report.starts_with("record your own programs yes"), "{report}");
    let remedy = "(-a) no kernel.perf_event_paranoid is 2: run as root, or `sudo sysctl kernel.perf_event_paranoid=0`";
    assert!(report.contains(remedy), "{report}");
}

fn every_option_of_simpleperf_is_known(it: &Sandbox) {
    let help = it.ok(&format!("{} record -h", tool("simpleperf-device").display())).stdout;
    let options = help.lines().filter(|line| line.starts_with('-'));
    let options: Vec<_> = options.map(|line| line.split([' ', '=']).next().unwrap()).collect();
    assert!(options.len() > 50, "{help}");
    let guide =
        std::fs::read_to_string(crate::harness::repository().join("docs/simpleperf.md")).unwrap();
    for option in options {
        let run = it.run(&format!("./ringtap record {option} --help"));
        assert!(!run.stderr.contains("unexpected argument"), "{option}");
        assert!(guide.contains(&format!("`{option}`")), "docs/simpleperf.md lacks {option}");
    }
    it.record("--post-unwind=yes --exclude-perf true").says("--post-unwind is not needed");
    it.run("./ringtap record --no-unwind true").exits(2).says("--no-unwind is not supported");
}
