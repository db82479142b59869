//! The HTML page, used in Chromium by clicks and keys. Its figures must be those of `report --json`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::opening::Opened;
use super::pictures::HOSTILE;
use super::text_formats::need_corpus;
use crate::harness::{Sandbox, assert_timing, cases, missing, need_root, repository, tool};

cases![
    the_stalls_of_a_thread_stand_out_and_name_their_causes,
    the_tables_follow_every_selection_and_the_address_keeps_it,
    the_flame_graphs_are_walked_by_keys_and_zoomed_by_clicks,
    a_base_is_compared_by_amounts_and_by_shares,
    listings_have_their_costs_and_source_only_on_request,
    functions_of_one_name_are_all_disassembled,
    a_scripts_functions_have_their_files_and_their_runtimes_time,
    names_and_markers_stay_text_and_a_damaged_page_says_so,
    a_phones_recording_fits_a_phones_screen,
    a_page_that_is_full_drops_its_smallest_parts_and_says_so,
];

/// What `page` shows at each `look` among the steps. See `page.js`.
fn browse<const LOOKS: usize>(it: &Sandbox, page: &str, steps: &str) -> [Value; LOOKS] {
    let (node, browser) = (tool("node"), tool("chromium"));
    if it.run(&format!("{node:?} -e 'require.resolve(\"playwright-core\")'")).status != 0 {
        missing("playwright-core");
    }
    let script = repository().join("tests/src/cases/page.js");
    let steps = steps.replace('\n', " ");
    let lines = it.ok(&format!("CHROMIUM={browser:?} {node:?} {script:?} {page} {steps}")).stdout;
    let looks: Vec<_> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    looks.try_into().unwrap()
}

fn report(it: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(&it.ok(&format!("./ringtap report --json {arguments}")).stdout).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The page leaves a cell empty for 0.
fn number(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

fn names(rows: &Value) -> Vec<&str> {
    list(rows).iter().map(|it| text(&it["name"])).collect()
}

/// The name of each row with some of its figures, in no order of the table's.
fn figures<'a>(rows: &'a Value, keys: &[&str]) -> Vec<(&'a str, Vec<i64>)> {
    let figures =
        |row: &'a Value| (text(&row["name"]), keys.iter().map(|it| number(&row[it])).collect());
    let mut all: Vec<_> = list(rows).iter().map(figures).collect();
    all.sort();
    all
}

/// The view must be that of the functions.
#[track_caller]
fn assert_table(page: &Value, report: &Value) {
    assert!(!list(&report["rows"]).is_empty());
    let keys = ["self", "total"];
    assert_eq!(figures(&page["functions"], &keys), figures(&report["rows"], &keys));
    assert_eq!(page["summary"]["total"], report["total"]);
    assert_eq!(number(&page["summary"]["off-cpu"]), number(&report["off_cpu"]));
    assert_eq!(page["summary"]["samples"], report["samples"]);
}

/// The selected range, as `--time` takes it.
fn time_option(page: &Value) -> String {
    format!("--time {}..{}", text(&page["range"][0]), text(&page["range"][1]))
}

fn the_stalls_of_a_thread_stand_out_and_name_their_causes(it: &Sandbox) {
    need_root();
    it.compile("g++", "-g $W/spike.cc -o spike");
    let said =
        it.ok("./ringtap record --trace-offcpu -f 400 -o p.html -o p.pftrace ./spike").stderr;
    let [first] = browse(it, "p.html", "look");
    let request = list(&first["tracks"]).iter().find(|it| it["name"] == "request").unwrap();
    let unusual: Vec<_> =
        list(&request["spans"]).iter().filter(|it| it["isUnusual"] == true).collect();
    // A busy machine adds shorter stalls of its own.
    let edge = |span: &Value, side: usize| text(&span["range"][side]).parse::<f64>().unwrap();
    let stalls: Vec<_> = unusual.iter().filter(|it| edge(it, 1) - edge(it, 0) > 0.1).collect();
    let words = stalls.iter().map(|it| Vec::from_iter(text(&it["about"]).split(' ')));
    let causes: Vec<_> = words.map(|it| (it[0], it[it.len() - 1])).collect();
    let expected = [("Slept", "lookup()"), ("Worked", "rebuild_cache()")].repeat(2);
    assert_timing!(causes == expected, "{unusual:?}\n{said}");
    if causes != expected {
        return;
    }

    let click =
        |at: usize| format!("'click:[data-range^=\"{}..\"]'", text(&stalls[at]["range"][0]));
    let steps = format!(
        "keys:3 look drag:0.24,0.71 look click:[data-time=on] look click:[data-time=off] look
        click:[data-time=sleeping] look click:[data-time=preempted] look click:#reset
        {} look keys:] look keys:[ look keys:z look keys:z {} look",
        click(0),
        click(1)
    );
    let [all, dragged, on, off, sleeping, preempted, wait, next, previous, zoomed, burst] =
        browse(it, "p.html", &steps);
    let report = |options: &str| report(it, &format!("p.pftrace --inline {options}"));
    let (time, total) = (time_option(&dragged), |page: &Value| number(&page["summary"]["total"]));
    assert_table(&all, &report(""));
    assert_table(&dragged, &report(&time));
    assert_table(&on, &report(&format!("{time} --on-cpu")));
    assert_table(&off, &report(&format!("{time} --off-cpu")));
    assert_table(&sleeping, &report(&format!("{time} --sleeping")));
    assert_eq!(number(&preempted["summary"]["total"]), total(&off) - total(&sleeping));
    assert_table(&wait, &report(&format!("{} --thread request", time_option(&wait))));
    assert_eq!([&wait, &burst].map(|it| &it["chosen"]["name"]), ["lookup()", "rebuild_cache()"]);
    let doings = [&wait, &burst].map(|it| text(&it["doings"])).join("\n");
    let has = |start, end| doings.lines().any(|it| it.starts_with(start) && it.ends_with(end));
    assert!(has("request slept for ", " in lookup"), "{doings}");
    assert!(has("compactor ran for ", " in rewrite_segments"), "{doings}");
    assert!(has("request ", " in rebuild_cache"), "{doings}");

    assert!(edge(&next, 0) > edge(&wait, 0));
    assert_eq!([&wait["range"], &previous["range"]], [&stalls[0]["range"]; 2]);
    let request = list(&zoomed["tracks"]).iter().find(|it| it["name"] == "request").unwrap();
    assert!(list(&request["spans"]).iter().all(|it| it != *stalls[1]));
}

/// Two seconds of two events and three threads, as `perf script` text. Stacks are recursive.
fn write_timed_profile(it: &Sandbox) {
    let (mut random, mut script) = (fastrand::Rng::with_seed(3), String::new());
    let threads = ["shop 10/10", "worker 10/11", "cron 20/20"];
    let functions = ["parse", "eval", "call", "draw", "copy", "alloc"];
    for step in 0..1000 {
        let event = if step % 4 == 3 { "page-faults" } else { "cpu-clock" };
        let (thread, time) = (threads[random.usize(..3)], 100.0 + f64::from(step) * 0.002);
        script += &format!("{thread} [000] {time:.6}: {} {event}:\n", random.u32(1..2_000_000));
        for _ in 0..random.usize(1..7) {
            let index = random.usize(..if step < 500 { 6 } else { 3 });
            let library = if index < 4 { "/shop" } else { "/libmem.so" };
            script += &format!("\t{:x} {} ({library})\n", 0x1000 * (index + 1), functions[index]);
        }
        script += "\t9000 main (/shop)\n\n";
    }
    it.write("p.txt", script);
}

fn the_tables_follow_every_selection_and_the_address_keeps_it(it: &Sandbox) {
    write_timed_profile(it);
    it.ok("./ringtap convert p.txt -o p.html");
    let steps = "click:text=Functions look click:[data-sort=name] look click:[data-sort=name] look
        click:[data-sort=total] 'click:#functions >> text=eval' look 'click:#callees >> text=draw' look
        drag:0.3,0.8 look 'click:#tracks >> text=worker' look keys:f look
        click:#hide type:libmem look event:page-faults look reload look back back look
        click:#reset keys:t,Home,Enter look keys:End,Shift+Enter,Home,Shift+Enter look
        click:#reset click:#from type:1.5 keys:Enter look
        click:#reset keys:/ 'type:^c' keys:Enter look keys:3,End,h,Escape look
        click:#focus type:nothing look";
    let [
        all,
        by_name,
        reversed,
        eval,
        draw,
        dragged,
        thread,
        focused,
        hidden,
        faults,
        reloaded,
        earlier,
        process,
        other,
        typed,
        found,
        without,
        nothing,
    ] = browse(it, "p.html", steps);
    let report = |options: &str| report(it, &format!("p.txt {options}"));
    assert_table(&all, &report(""));
    assert_eq!(names(&all["functions"]), names(&report("")["rows"]));
    assert_eq!(names(&all["tracks"]).len(), 4);
    let mut alphabet = vec!["alloc", "call", "copy", "draw", "eval", "main", "parse"];
    assert_eq!(names(&by_name["functions"]), alphabet);
    alphabet.reverse();
    assert_eq!(names(&reversed["functions"]), alphabet);
    assert_eq!(names(&eval["functions"]), names(&report("--sort total")["rows"]));

    let time = time_option(&dragged);
    for (page, name, options) in
        [(&eval, "eval", ""), (&draw, "draw", ""), (&dragged, "draw", &time)]
    {
        let row = &report(&format!("--callers {name} {options}"))["rows"][0];
        assert_eq!(
            page["chosen"],
            json!({"name": name, "self": row["self"], "total": row["total"]})
        );
        for side in ["callers", "callees"] {
            assert_eq!(figures(&page[side], &["total"]), figures(&row[side], &["total"]));
        }
    }
    let mut options = String::new();
    for (page, option) in [
        (&dragged, time.as_str()),
        (&thread, "--thread worker"),
        (&focused, "--focus ^draw$"),
        (&hidden, "--hide libmem"),
        (&faults, "--event page-faults"),
    ] {
        options += &format!(" {option}");
        assert_table(page, &report(&options));
    }
    assert_eq!(reloaded, faults);
    assert_eq!(earlier["functions"], focused["functions"], "typing is one step");
    assert_table(&process, &report("--process shop"));
    assert_table(&other, &report("--process cron"));
    assert_table(&typed, &report("--time 1.5.."));
    assert_eq!(names(&found["functions"]), ["call", "copy"]);
    assert_eq!(found["found"]["total"], report("--focus ^c")["total"]);
    assert_table(&without, &report("--hide ^copy$"));
    assert!(text(&nothing["notes"]).starts_with("No sample passes"));
}

/// The frame's name and weight.
fn frame(value: &Value) -> (&str, i64) {
    (text(&value["name"]), number(&value["total"]))
}

fn the_flame_graphs_are_walked_by_keys_and_zoomed_by_clicks(it: &Sandbox) {
    let opened = Opened::new(it, "open p.folded --viewer html");
    it.write("p.folded", "main;parse;read 30\nmain;parse 10\nmain;draw;read 15\nmain;draw 45\n");
    it.ok("./ringtap convert p.folded -o p.html");
    let steps = format!(
        "keys:1,ArrowDown,ArrowDown look keys:ArrowRight look keys:ArrowDown look hover:3,0.1 look
        zoom:2,0.8 hover:3,0.7 look back hover:3,0.7 look
        keys:2 hover:1,0.95 look hover:2,0.5 look hover:2,0.8 look zoom:1,0.5 hover:2,0.9 look
        keys:Escape hover:2,0.1 look scheme:dark look click:#theme look open:{} look",
        opened.address
    );
    let [
        draw,
        parse,
        read,
        hovered,
        zoomed,
        back,
        leaf,
        caller,
        other,
        inside,
        out,
        dark,
        light,
        served,
    ] = browse(it, "p.html", &steps);
    let tree = report(it, "p.folded --tree");
    let [_, first, second, third, fourth] = list(&tree["rows"]) else { panic!() };
    assert_eq!([frame(first), frame(fourth)], [("draw", 60), ("read", 30)]);
    assert_eq!(
        [&draw, &parse, &read].map(|it| frame(&it["frame"])),
        [first, third, fourth].map(frame)
    );
    assert_eq!(frame(&hovered["tooltip"]), frame(second));
    assert_eq!(
        (frame(&read["chosen"]), names(&read["callers"])),
        (("read", 45), vec!["parse", "draw"])
    );
    assert_eq!((frame(&zoomed["tooltip"]), frame(&back["tooltip"])), (("read", 30), ("read", 30)));
    assert_eq!(
        (&zoomed["chosen"]["name"], &back["chosen"]["name"]),
        (&json!("parse"), &json!("read"))
    );

    let inverted = [&leaf, &caller, &other, &inside, &out].map(|it| frame(&it["tooltip"]));
    let tree = report(it, "p.folded --tree --inverted");
    let rows: Vec<_> = list(&tree["rows"]).iter().map(frame).collect();
    assert_eq!(inverted, [("parse", 10), ("parse", 30), ("draw", 15), ("draw", 15), ("main", 45)]);
    assert_eq!(inverted, [7, 3, 5, 5, 1].map(|it| rows[it]));
    assert_eq!(draw["notes"], "This profile has no times, so it has no timeline.");
    assert!(list(&draw["tracks"]).is_empty());
    assert_eq!(
        [&out, &dark, &light].map(|it| number(&it["background"]) > 128),
        [true, false, true]
    );
    assert_eq!(served["summary"]["total"], 10);

    let opened = Opened::new(it, "open p.html");
    assert_eq!(opened.fetch(&opened.path), it.text("p.html").into_bytes());
    it.run("./ringtap report p.html").exits(1).says("it is a web page");
}

fn a_base_is_compared_by_amounts_and_by_shares(it: &Sandbox) {
    it.write("old.folded", "main;less 40\nmain;more 10\nmain;same 30\nmain;gone 80\n");
    it.write("new.folded", "main;less 10\nmain;more 35\nmain;same 30\nmain;new 5\n");
    it.ok("./ringtap convert new.folded --base old.folded -o p.html");
    it.ok("./ringtap report new.folded --base old.folded --normalize -o scaled.html");
    let steps = "hover:2,0.1 look keys:3 look click:#shares look open:scaled.html keys:3 look";
    let [graph, amounts, shares, scaled] = browse(it, "p.html", steps);
    assert_eq!(graph["tooltip"], json!({"name": "more", "total": 35, "base": 10}));
    for (page, option) in [(amounts, ""), (shares, "--normalize"), (scaled, "--normalize")] {
        let mut report = report(it, &format!("new.folded --base old.folded {option}"));
        for row in report["rows"].as_array_mut().unwrap() {
            for key in ["self", "total"] {
                row[format!("{key}-change")] =
                    json!(number(&row[key]) - number(&row[format!("base_{key}")]));
            }
        }
        let keys = ["self", "total", "self-change", "total-change"];
        assert_eq!(figures(&page["functions"], &keys), figures(&report["rows"], &keys));
        assert_eq!(names(&page["functions"])[0], "gone");
    }
    it.run("./ringtap convert new.folded --base old.folded -o p.pb.gz").exits(2).says("NAME.html");
    it.run("./ringtap open new.folded --base old.folded --viewer firefox")
        .exits(2)
        .says("--viewer html");
    it.run("./ringtap convert new.folded --base old.folded -o html:old.folded")
        .exits(2)
        .says("is an input");
}

fn listings_have_their_costs_and_source_only_on_request(it: &Sandbox) {
    let comment = "/* </script><img src=x onerror=alert(1)> secret */";
    it.ok(&format!("sed 's|^  while (n--) {{|& {comment}|' $W/inlined.c >inlined.c"));
    it.compile("gcc", "-g -I$W inlined.c -o inlined");
    it.ok("./ringtap record -o p.data -o source.html --embed-source ./inlined");
    it.ok("./ringtap convert p.data -o plain.html");
    let lines = report(it, "p.data --lines");
    let disassembly = it.ok("objdump -d --no-show-raw-insn --disassemble=caller inlined").stdout;
    it.ok("mv inlined.c moved.c; ./ringtap convert p.data -o sourceless.html --embed-source");
    it.ok("./ringtap convert p.data --source-lines -o p.pftrace; rm inlined");
    it.ok("./ringtap convert p.pftrace -o codeless.html");
    let steps =
        "keys:4 look keys:5 look open:plain.html keys:4 look open:sourceless.html keys:4 look
        keys:5 look open:codeless.html keys:5 look keys:4 look";
    let [source, assembly, plain, sourceless, still_code, codeless, still_lines] =
        browse(it, "source.html", steps);

    let of_leaf = list(&lines["rows"]).iter().filter(|it| it["name"] == "leaf");
    let expected: BTreeSet<_> = of_leaf
        .map(|it| (it["line"].to_string(), number(&it["self"]), number(&it["total"])))
        .collect();
    assert!(!expected.is_empty());
    for page in [&source, &plain, &sourceless, &still_lines] {
        assert_eq!(page["chosen"]["name"], "leaf");
        let sampled = list(&page["listing"]).iter().filter(|it| number(&it["total"]) > 0);
        let found = sampled
            .map(|it| (text(&it["place"]).to_owned(), number(&it["self"]), number(&it["total"])));
        assert_eq!(BTreeSet::from_iter(found), expected);
    }
    let line = list(&source["listing"]).iter().find(|it| it["place"] == "8").unwrap();
    assert_eq!(line["text"], format!("  while (n--) {{ {comment}"));
    let unpack = r#"node -e 'const [, data] = fs.readFileSync(0, "utf8").match(/stream">([^<]*)/); process.stdout.write(zlib.inflateSync(Buffer.from(data, "base64")))'"#;
    let has_source = |page| it.ok(&format!("{unpack} <{page}")).stdout.contains("secret");
    assert_eq!(["source.html", "plain.html"].map(has_source), [true, false]);
    assert!(text(&plain["notes"]).contains("--embed-source"));
    assert!(text(&sourceless["notes"]).contains("inlined.c was not found"));
    assert!(text(&codeless["notes"]).starts_with("There is no assembly"));

    let addresses: Vec<_> =
        disassembly.lines().filter_map(|it| Some(it.split_once(":\t")?.0.trim())).collect();
    for page in [&assembly, &still_code] {
        let rows = list(&page["listing"]);
        assert_eq!(Vec::from_iter(rows.iter().filter_map(|it| it["place"].as_str())), addresses);
        let own: i64 = rows.iter().map(|it| number(&it["self"])).sum();
        let plain = report(it, "p.data");
        let caller = list(&plain["rows"]).iter().find(|it| it["name"] == "caller").unwrap();
        assert_eq!(own, caller["self"]);
    }
    assert!(
        assembly["listing"]
            .to_string()
            .contains("inlined.c:9  x = x * 6364136223846793005ULL + 1;")
    );
}

fn functions_of_one_name_are_all_disassembled(it: &Sandbox) {
    let twin = "static NOINLINE void twin(void) { for (volatile int i = 0; i < 1e6; i++); }";
    let main = "void other(void); int main(void) { while (cpu_ms() < 200) twin(), other(); }";
    it.write("a.c", format!("#include \"spin.h\"\n{twin}\n{main}\n"));
    it.write("b.c", format!("#include \"spin.h\"\n{twin}\nvoid other(void) {{ twin(); }}\n"));
    it.compile("gcc", "-g -I$W a.c b.c -o twins");
    it.ok("./ringtap record -o p.pftrace -o p.html ./twins");
    let [page] = browse(it, "p.html", "keys:5 look");
    let report = report(it, "p.pftrace --annotate '^twin$' --asm");
    let rows = list(&page["listing"]).iter().filter(|it| it["place"].is_string());
    let mut found: Vec<_> =
        rows.map(|it| (format!("0x{}", text(&it["place"])), number(&it["self"]))).collect();
    found.sort();
    let instructions = list(&report["rows"][0]["instructions"]).iter();
    let expected = instructions.map(|it| (text(&it["address"]).to_owned(), number(&it["self"])));
    assert_eq!(found, Vec::from_iter(expected));
    let returns = list(&page["listing"]).iter().filter(|it| text(&it["text"]).starts_with("ret"));
    assert_eq!(returns.count(), 2);
}

fn a_scripts_functions_have_their_files_and_their_runtimes_time(it: &Sandbox) {
    let node = super::node::node(24);
    it.ok(&format!("./ringtap record -e cpu-clock:u -f 200 -o p.data {node} $W/sorts.js"));
    it.ok("./ringtap convert p.data --no-inline -o p.html");
    let [page] = browse(it, "p.html", "keys:3,/ 'type:^(inner|outer|Builtins_.*Sort)$' look");
    let report = report(it, "p.data");
    let all = figures(&report["rows"], &["self", "total"]);
    let of = |name| all.iter().find(|it| it.0 == name).unwrap().1.clone();
    assert_eq!(
        figures(&page["functions"], &["self", "total"]),
        [("sorts.js inner", of("inner")), ("sorts.js outer", of("outer"))]
    );
}

fn names_and_markers_stay_text_and_a_damaged_page_says_so(it: &Sandbox) {
    let sample = |name: &&str| {
        format!(
            "<img/src=x> 1/1 [000] 1.000000: 10 cpu-clock:\n\t1 {name} (/<b>.so)\n\t2 main (/a)\n\n"
        )
    };
    it.write("p.txt", String::from_iter(HOSTILE.iter().chain([&"bell\x07\u{202e}"]).map(sample)));
    it.ok("./ringtap convert p.txt -o p.html");
    it.build("generator");
    it.ok("./ringtap record -o markers.html ./generator markers");
    it.write("damaged.html", it.text("p.html").replacen("stream\">", "stream\">AAAA", 1));
    let steps = "hover:3,0.05 look keys:3,Home,f look click:#reset keys:/ 'type:]]><script>alert(' look
        'open:p.html#func=99999&threads=7.x&zoom=5.5&range=9..1&window=0..1e999&view=x&sort=__proto__&event=x' look
        open:markers.html look 'click:.span.marker >> text=first part' look";
    let [graph, focused, found, bad_address, markers, marked] = browse(it, "p.html", steps);
    assert_eq!(names(&graph["tracks"]), ["<img/src=x>"]);
    let expected = HOSTILE.into_iter().chain(["bell\\u{7}\\u{202e}"]);
    assert_eq!(names(&found["functions"]), [HOSTILE[1]]);
    assert!(expected.clone().any(|it| graph["tooltip"]["name"] == it));
    assert_eq!(focused["summary"]["total"], 10);
    assert_eq!(bad_address["summary"]["total"], 60);
    let spans = list(&markers["tracks"]).iter().filter(|it| it["name"] == "markers");
    let labels = spans.map(|it| text(&it["spans"][0]["about"]).split(':').next().unwrap());
    assert_eq!(Vec::from_iter(labels), ["<b>both</b>", "first part"]);
    assert_eq!(marked["chosen"]["name"], "first");
    for page in [graph, focused, found, markers] {
        assert!(list(&page["tags"]).iter().all(|it| it != "img" && it != "script"));
    }
    let [damaged, table] = browse(it, "damaged.html", "look open:p.html keys:3 look");
    assert!(text(&damaged["notes"]).starts_with("This page cannot be shown"));
    assert_eq!(BTreeSet::from_iter(names(&table["functions"])), expected.chain(["main"]).collect());
}

fn a_phones_recording_fits_a_phones_screen(it: &Sandbox) {
    need_corpus(it, "simpleperf");
    let file = "corpus/simpleperf/perf_with_trace_offcpu_v2.data";
    it.ok(&format!("./ringtap convert {file} -o p.html"));
    let steps = "size:390x800 look click:text=Functions drag:0.2,0.6 look click:text=Assembly look";
    let pages @ [_, dragged, assembly] = &browse(it, "p.html", steps);
    assert_table(dragged, &report(it, &format!("{file} {}", time_option(dragged))));
    assert!(text(&assembly["notes"]).contains("no assembly"));
    assert!(pages.iter().all(|it| it["overflow"] == 0));
}

fn a_page_that_is_full_drops_its_smallest_parts_and_says_so(it: &Sandbox) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut stack = || String::from_iter((0..60).map(|_| format!("f{};", random.u8(..20))));
    let specks: String = (0..20_000).map(|_| format!("main;many;{}copy 1\n", stack())).collect();
    it.write("p.folded", specks + "main;one 20000\n");
    it.ok("./ringtap convert p.folded -o p.html").says("the page is full");
    let [page] = browse(it, "p.html", "keys:3 look");
    assert!(
        text(&page["notes"]).starts_with("The page is full: the smallest call paths are dropped")
    );
    let rows = figures(&page["functions"], &["self", "total"]);
    for row in
        [("copy", [20_000; 2]), ("many", [0, 20_000]), ("main", [0, 40_000]), ("one", [20_000; 2])]
    {
        assert!(rows.contains(&(row.0, row.1.into())), "{row:?}");
    }

    // Names that do not compress.
    let mut name = || String::from_iter((0..500).map(|_| random.alphanumeric()));
    it.write(
        "p.folded",
        String::from_iter((1..40_000).map(|weight| format!("main;{} {weight}\n", name()))),
    );
    it.ok("./ringtap convert p.folded -o p.html").says("the page is full");
    assert!((5_000_000..=15_000_000).contains(&it.text("p.html").len()));
}
