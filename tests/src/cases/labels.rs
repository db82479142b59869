//! Labels of recordings and of processes, in pprof files, in pushes and in reports.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::harness::{Cgroup, Receiver, Sandbox, cases, tool};

cases![one_recorder_tells_services_apart, reports_filter_and_split_several_hosts];

const POD: &str = "0c7a1e52-9b1d-4c3e-8f60-5d2b7a9e4c11";

/// The milliseconds of each row of a report.
fn rows(it: &Sandbox, arguments: &str) -> BTreeMap<String, f64> {
    let text = it.ok(&format!("./ringtap report --json {arguments}")).stdout;
    let report: Value = serde_json::from_str(&text).unwrap();
    let row =
        |it: &Value| (it["name"].as_str().unwrap().into(), it["total"].as_f64().unwrap() / 1e6);
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

fn one_recorder_tells_services_apart(it: &Sandbox) {
    it.build("chain");
    let (group, server, id) = (Cgroup::new(), Receiver::start(it, ""), "3f".repeat(32));
    let in_pod = format!("kubepods-pod{}.slice/crio-{id}.scope", POD.replace('-', "_"));
    let start = |path: &str, ms| {
        let directory = format!("{}/{path}", group.directory.display());
        format!(
            "mkdir -p {directory}; sh -c 'echo $$ >{directory}/cgroup.procs; exec ./chain {ms}'\n"
        )
    };
    it.write("services", start("system.slice/shop.service", 300) + &start(&in_pod, 600));
    let run = it.run(&format!(
        "./ringtap record --cgroup {} --push {} --spool spool -o p.data -o p.pftrace -o p.pb.gz sh -e services",
        group.directory.display(),
        server.url
    ));
    it.ok(&format!("find {}/*.slice -depth -type d -delete", group.directory.display()));
    run.exits(0);

    let pushed = |labels: &[(&str, &str)]| -> f64 {
        let has = |it: &Value| labels.iter().all(|(key, value)| it["labels"][key] == *value);
        server.profiles().into_iter().filter(has).map(|it| it["values"][1].as_f64().unwrap()).sum()
    };
    let shop = [("service_name", "shop"), ("systemd_unit", "shop.service")];
    let pod = [("service_name", "chain"), ("container", &id), ("pod", POD)];
    for (labels, expected) in [(&shop[..], 300.0), (&pod, 600.0)] {
        it.assert_time(pushed(labels) / 1e6, expected, 0.05, "pushed");
        for (key, value) in labels {
            let pprof =
                format!("{} tool pprof -symbolize=none -top -unit=ms", tool("go").display());
            let table = it.ok(&format!("{pprof} -tagfocus '{key}=^{value}$' p.pb.gz")).stdout;
            let shown = table.split_once("accounting for ").unwrap().1.split_once("ms").unwrap().0;
            it.assert_time(shown.parse().unwrap(), expected, 0.05, key);
            for file in ["p.data", "p.pftrace", "p.pb.gz"] {
                let split = rows(it, &format!("{file} --by-label {key}"));
                it.assert_time(split[*value], expected, 0.05, file);
            }
        }
    }
}

fn reports_filter_and_split_several_hosts(it: &Sandbox) {
    it.build("chain");
    for (host, zone, file, ms) in [
        ("a", "east", "a.data", 100),
        ("b", "east", "b.pftrace", 200),
        ("c", "west", "c.pb.gz", 400),
    ] {
        it.ok(&format!(
            "./ringtap record --label host={host} --label zone={zone} -o {file} ./chain {ms}"
        ));
    }
    it.ok("./ringtap record --label host=d -o d.data ./chain 100");
    it.ok("./ringtap convert a.data d.data -o two.pftrace");
    let services =
        |inputs| Vec::from_iter(rows(it, &format!("{inputs} --by-label service_name")).into_keys());
    assert_eq!(services("two.pftrace"), services("a.data d.data"));
    it.ok("./ringtap convert a.data b.pftrace c.pb.gz -o all.pb.gz");
    for inputs in ["a.data b.pftrace c.pb.gz", "all.pb.gz"] {
        let zones = rows(it, &format!("{inputs} --by-label zone"));
        assert_eq!(Vec::from_iter(zones.keys()), ["east", "west"]);
        it.assert_time(zones["east"], 300.0, 0.05, "east");
        it.assert_time(zones["west"], 400.0, 0.05, "west");
        let hosts = |filter| {
            Vec::from_iter(rows(it, &format!("{inputs} --by-label host {filter}")).into_keys())
        };
        assert_eq!(hosts("--label host=a --label host=c"), ["a", "c"]);
        assert_eq!(hosts("--label host=a --label host=c --label zone=east"), ["a"]);
        assert_eq!(
            Vec::from_iter(rows(it, &format!("{inputs} --by-label rack")).keys()),
            ["[no rack]"]
        );
        it.run(&format!("./ringtap report {inputs} --label zone=north"))
            .says("zone=west, zone=east");
        it.run(&format!("./ringtap report {inputs} --label rack=1")).says("no label rack, only");
    }
}
