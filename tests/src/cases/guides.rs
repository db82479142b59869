//! The commands of the README and the guides, as they are printed there but for names and durations.

use super::CHAIN;
use super::android::APP;
use crate::harness::{Reader, Sandbox, cases, number, repository, sql, tool};

cases![
    the_readmes_first_command_draws_a_flame_graph,
    help_completions_and_man_pages_know_each_command,
    people_can_switch_from_other_profilers,
    a_cargo_project_is_profiled,
    an_app_is_profiled,
    a_rooted_phone_is_profiled,
    a_server_is_profiled_beside_a_trace,
];

/// A page's commands, in order.
fn commands(page: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    let shortened = |line: &str| {
        line.replace("org.example.app", APP)
            .replace("--duration 10", "--duration 2")
            .replace("--duration 86400", "--duration 2")
    };
    text.lines().filter_map(|line| line.strip_prefix("    ")).map(shortened).collect()
}

/// A script that runs them with a browser that notes its address in `opened`, and presses Ctrl-C.
fn script(it: &Sandbox, commands: &[String]) -> String {
    it.write("browser", "echo \"$1\" >>opened; kill -INT $PPID");
    format!("export PATH=$PWD:$PATH BROWSER='sh browser'\n{}", commands.join("\n"))
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}

fn the_readmes_first_command_draws_a_flame_graph(it: &Sandbox) {
    let command = commands("README.md")[0].replace("cargo run --release --", "ringtap");
    it.ok(&format!("mkdir target; ln -s $W/.. tests; {}", script(it, &[command])));
    assert_has(&it.text("cpu.svg"), &["rustc_driver", "llvm::"]);
}

fn help_completions_and_man_pages_know_each_command(it: &Sandbox) {
    it.ok("./ringtap man man1; ./ringtap completions bash >completions");
    for (command, option) in [
        ("record", "--duration"),
        ("android", "--launch"),
        ("convert", "--output"),
        ("top", "--window"),
        ("report", "--tree"),
        ("symbolize", "--debuginfod"),
        ("open", "--viewer"),
        ("recover", "--output"),
    ] {
        let example = format!("ringtap {command} ");
        let help = it.ok(&format!("./ringtap {command} --help")).stdout;
        assert!(
            help.starts_with("Example") && help.lines().nth(1).unwrap().contains(&example),
            "{help}"
        );
        let page = it
            .ok(&format!("MANWIDTH=200 {} -l man1/ringtap-{command}.1", tool("man").display()))
            .stdout;
        assert_has(&page, &[option, "Example"]);
        let start = &option[..4];
        let completed = it.ok(&format!(
            ". ./completions; COMP_WORDS=(ringtap {command} {start}) COMP_CWORD=2; _ringtap ringtap {start} {command}; echo ${{COMPREPLY[@]}}"
        ));
        assert_has(&completed.stdout, &[option]);
    }
}

fn people_can_switch_from_other_profilers(it: &Sandbox) {
    ["perf", "simpleperf", "samply"].iter().for_each(|name| _ = tool(name));
    it.compile("gcc", "$W/chain.c -o program");
    let run =
        it.ok(&format!("export HOME=$PWD; {}", script(it, &commands("docs/guides/switching.md"))));
    // One in each of the five reports.
    assert!(run.stdout.matches("inner").count() >= 5, "{}", run.stdout);
    it.read(Reader::Perfetto, "old.pftrace").assert_chain(CHAIN);
    assert_has(&it.text("opened"), &["http://127.0.0.1:"]);
}

fn a_cargo_project_is_profiled(it: &Sandbox) {
    it.ok("mkdir src benches");
    let package = "[package]\nname = 'shop'\nedition = '2021'\n";
    it.write("Cargo.toml", format!("{package}[[bench]]\nname = 'speed'\nharness = false"));
    let library = "#[inline(never)] pub fn work() -> u64 {
        (0..100_000_000).map(std::hint::black_box).fold(0, u64::wrapping_add)
    }
    #[test] fn works() { assert!(work() > 0) }";
    it.write("src/lib.rs", library);
    for file in ["src/main.rs", "benches/speed.rs"] {
        it.write(file, "fn main() { assert!(shop::work() > 0) }");
    }
    let commands = script(it, &commands("docs/guides/cargo.md"));
    let run = it.ok(&format!("unset CARGO_TARGET_DIR; {commands}"));
    let hottest = run.stdout.lines().skip_while(|it| !it.contains("Self")).nth(1).unwrap();
    assert_has(hottest, &["lib.rs:2 shop::work"]);
    assert_has(&run.stdout, &["fn main() { assert!"]);
    for file in ["run.data", "test.data", "bench.data"] {
        assert_has(&it.ok(&format!("./ringtap report {file} -n 0")).stdout, &["shop::work"]);
    }
}

fn an_app_is_profiled(it: &Sandbox) {
    it.ok("mkdir -p app/build/{intermediates,outputs/mapping/release}");
    it.write("app/build/outputs/mapping/release/mapping.txt", "org.example.Cart -> a.a:\n");
    let run = it.phone("", "").ok(&script(it, &commands("docs/guides/app.md")));
    it.read(Reader::Perfetto, "start.pftrace").assert_chain(&["app_work", "start", "main"]);
    assert_has(&run.says("run-as route").stdout, &[APP, "app_work"]);
    assert_eq!(it.text("opened").lines().count(), 1);
}

fn a_rooted_phone_is_profiled(it: &Sandbox) {
    let phone = it.phone("", "release 13 aosp-su");
    phone.shell(&format!("am start -n {APP}/.MainActivity"));
    let run = phone.ok(&script(it, &commands("docs/guides/rooted-phone.md")));
    assert_has(&run.stdout, &[APP]);
    assert_has(&it.text("app.svg"), &["app_work"]);
    it.read(Reader::Simpleperf, "perf.data").assert_chain(&["app_work", "start", "main"]);
    assert_eq!(it.text("opened").lines().count(), 1);
}

/// What needs `sudo` runs on the server, and the rest on the desktop.
fn a_server_is_profiled_beside_a_trace(it: &Sandbox) {
    it.build_for_guest("sleepy", "");
    it.install_for_guest("sid", "perfetto", &["bin/perfetto", "sbin/traced", "sbin/traced_probes"]);
    let (server, desktop): (Vec<_>, Vec<_>) =
        commands("docs/guides/server.md").into_iter().partition(|it| it.starts_with("sudo "));
    it.in_guest(&format!(
        "traced --background; traced_probes --background; sleep 2
        ./sleepy 100000 & service=$!\n{}\nkill $service",
        server.join("\n").replace("sudo ", "./").replace("1234", "$service")
    ));
    assert_has(&it.ok(&script(it, &desktop)).stdout, &["on_cpu", "off_long"]);
    assert_has(&it.text("day.svg"), &["on_cpu"]);
    let trace = it.path("machine.pftrace");
    assert!(number(&trace, "select count(*) from sched") > 100.0);
    let sampled = "select distinct thread.name from perf_sample join thread using (utid)";
    assert!(sql(&trace, sampled).concat().contains(&"sleepy".to_owned()));
}
