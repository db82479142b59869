//! Flame graphs in Chromium, and call graphs in Graphviz.

use serde_json::Value;

use crate::harness::{Sandbox, assert_near, cases, missing, repository, tool};

cases![
    a_flame_graph_zooms_searches_and_reads_without_scripts,
    names_stay_text_in_a_flame_graph,
    a_huge_flame_graph_is_light_and_keeps_its_totals,
    a_differential_flame_graph_colours_the_change,
    a_call_graph_is_pruned_and_says_so,
    names_stay_text_in_a_call_graph,
];

pub const HOSTILE: [&str; 5] = [
    "</script><img src=x onerror=alert(1)>",
    "]]><script>alert(2)</script>",
    "a&amp \"b\" 'c' \\N\\",
    "</title></metadata><!--",
    "計算 é 🔥",
];

fn write_hostile(it: &Sandbox) {
    let lines: String = HOSTILE.iter().map(|it| format!("main;{it} 10\n")).collect();
    it.write("p.folded", lines + "main;bell\x07\u{ffff} 10\n");
}

/// What `p.svg` shows at first, and after each step. See `flame_graph.js`.
fn browse<const PAGES: usize>(it: &Sandbox, steps: &str) -> [Value; PAGES] {
    let (node, browser) = (tool("node"), tool("chromium"));
    if it.run(&format!("{node:?} -e 'require.resolve(\"playwright-core\")'")).status != 0 {
        missing("playwright-core");
    }
    let script = repository().join("tests/src/cases/flame_graph.js");
    let lines = it.ok(&format!("CHROMIUM={browser:?} {node:?} {script:?} p.svg {steps}")).stdout;
    lines
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect::<Vec<_>>()
        .try_into()
        .unwrap()
}

fn frames<'a>(page: &'a Value, name: &str) -> Vec<&'a Value> {
    let is_named = |it: &&Value| it["tooltip"].as_str().unwrap().starts_with(&format!("{name} ("));
    page["frames"].as_array().unwrap().iter().filter(is_named).collect()
}

/// How much of the width the first frame of this name takes.
fn share(page: &Value, name: &str) -> f64 {
    let width = |name| frames(page, name)[0]["width"].as_f64().unwrap();
    width(name) / width("all")
}

fn a_flame_graph_zooms_searches_and_reads_without_scripts(it: &Sandbox) {
    let stacks = "main;parse;read;read_more 3000\nmain;parse 1000\nmain;draw;read 1000\nmain;draw 4999\nmain;parse;speck 1\n";
    it.write("p.folded", stacks);
    it.ok("./ringtap convert p.folded -o p.svg");
    let steps =
        "hover:parse click:parse reset search:^read click:draw key:Escape 'search:(' no-scripts";
    let [first, hovered, zoomed, reset, searched, both, escaped, no_pattern, plain] =
        browse(it, steps);
    for page in [&first, &reset, &escaped, &plain] {
        assert_eq!(page["heading"], "10,000 samples");
        assert_near(share(page, "parse"), 0.4, 0.005, "parse");
        assert_near(share(page, "read_more"), 0.3, 0.005, "read_more");
        assert_eq!(frames(page, "draw")[0]["label"], "draw");
    }
    assert_eq!(frames(&plain, "parse")[0]["tooltip"], "parse (4,001 samples, 40.0%)");
    assert_eq!(hovered["details"], "4,001 samples, 40.0%, self 1,000: parse");
    assert_near(share(&zoomed, "parse"), 1.0, 0.001, "zoomed");
    assert_near(share(&zoomed, "read"), 0.75, 0.005, "its callee");
    assert!(frames(&zoomed, "draw").is_empty());

    // `read_more` is within `read`, and adds nothing.
    assert_eq!(searched["matched"], "Matched 40.0% (4,000 samples)");
    let is_marked = |page, name| frames(page, name)[0]["fill"] != frames(&first, name)[0]["fill"];
    assert!(is_marked(&searched, "read") && !is_marked(&searched, "parse"));
    assert!(is_marked(&both, "read") && !is_marked(&escaped, "read"));
    assert_eq!(no_pattern["matched"], "Matched 0.0% (0 samples)");
}

fn names_stay_text_in_a_flame_graph(it: &Sandbox) {
    write_hostile(it);
    it.ok("./ringtap convert p.folded -o p.svg");
    let name = HOSTILE[0];
    let [first, _, zoomed, searched, plain] =
        browse(it, &format!("'hover:{name}' 'click:{name}' 'search:]]>' no-scripts"));
    for page in [&first, &plain] {
        for name in HOSTILE.iter().chain([&"bell\\u{7}\\u{ffff}"]) {
            assert_eq!(frames(page, name).len(), 1, "{name}");
        }
    }
    assert_eq!(frames(&zoomed, name)[0]["label"], name);
    assert_eq!(searched["matched"], "Matched 16.7% (10 samples)");
    for page in [first, zoomed, searched, plain] {
        assert!(
            page["tags"].as_array().unwrap().iter().all(|it| it != "img" && it != "parsererror")
        );
    }
}

fn a_huge_flame_graph_is_light_and_keeps_its_totals(it: &Sandbox) {
    let specks: String = (0..100_000).map(|it| format!("main;many;speck_{it} 1\n")).collect();
    it.write("p.folded", specks + "main;one 100000\n");
    it.ok("./ringtap convert p.folded -o p.svg");
    assert!(it.text("p.svg").len() < 4 << 20);
    let [first, searched] = browse(it, "search:speck");
    assert_near(share(&first, "many"), 0.5, 0.005, "many");
    assert_eq!(first["frames"].as_array().unwrap().len(), 4);
    assert!(first["notes"].as_str().unwrap().starts_with("40,004 small frames are left out"));
    assert!(searched["matched"].as_str().unwrap().starts_with("Matched at least 30.0%"));
}

fn a_differential_flame_graph_colours_the_change(it: &Sandbox) {
    it.write("old.folded", "main;less 40\nmain;more 10\nmain;same 30\nmain;gone 20\n");
    it.write("new.folded", "main;less 10\nmain;more 40\nmain;same 30\n");
    it.ok("./ringtap report new.folded --base old.folded -o p.svg");
    let [page] = browse(it, "");
    let redness = |name| {
        let fill = &frames(&page, name)[0]["fill"];
        (fill[0].as_i64().unwrap() - fill[2].as_i64().unwrap()).signum()
    };
    assert_eq!(["more", "same", "less"].map(redness), [1, 0, -1]);
    assert_near(share(&page, "more"), 0.5, 0.005, "more");
    assert!(frames(&page, "less")[0]["tooltip"].as_str().unwrap().contains("was 40"));
    assert!(page["notes"].as_str().unwrap().contains("20.0% of that is in stacks that are gone"));
    it.run("./ringtap report new.folded --base old.folded -o p.dot").exits(2).says("NAME.svg");
    it.run("./ringtap report new.folded -o svg:new.folded").exits(2).says("is an input too");
}

/// `p.folded` as a call graph, laid out by Graphviz without a warning.
fn lay_out(it: &Sandbox) -> Value {
    it.ok("./ringtap convert p.folded -o p.dot");
    let run = it.ok(&format!("{:?} -Tjson p.dot", tool("dot")));
    assert_eq!(run.stderr, "");
    serde_json::from_str(&run.stdout).unwrap()
}

/// The lines of a label, as they are drawn.
fn drawn(object: &Value) -> Vec<&str> {
    object["_ldraw_"].as_array().unwrap().iter().filter_map(|it| it["text"].as_str()).collect()
}

fn a_call_graph_is_pruned_and_says_so(it: &Sandbox) {
    let thin: String = (0..100).map(|it| format!("main;thin_{it};shared 4\n")).collect();
    it.write("p.folded", thin + "main;eval;call;eval;call;eval 600\n");
    let graph = lay_out(it);
    let nodes = graph["objects"].as_array().unwrap();
    let mut labels: Vec<_> = nodes.iter().map(|it| drawn(it).join(", ")).collect();
    labels.sort();
    let expected = [
        "call, total 600 (60.0%)",
        "eval, self 600 (60.0%)",
        "main, total 1,000 (100.0%)",
        "shared, self 400 (40.0%)",
    ];
    assert_eq!(labels, expected);
    let edges = graph["edges"].as_array().unwrap().iter().map(|it| {
        let [from, to] =
            ["tail", "head"].map(|end| drawn(&nodes[it[end].as_u64().unwrap() as usize])[0]);
        format!("{from} {} {to}{}", if it["style"] == "dashed" { "..." } else { ">" }, drawn(it)[0])
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort();
    assert_eq!(
        edges,
        ["call > eval 600", "eval > call 600", "main ... shared 400", "main > eval 600"]
    );
    assert!(drawn(&graph)[1].starts_with("Showing 4 of 104 functions"), "{:?}", drawn(&graph));
}

fn names_stay_text_in_a_call_graph(it: &Sandbox) {
    write_hostile(it);
    let graph = lay_out(it);
    let labels: Vec<_> =
        graph["objects"].as_array().unwrap().iter().map(|it| drawn(it).concat()).collect();
    assert_eq!(labels.len(), HOSTILE.len() + 2);
    for name in HOSTILE {
        assert!(labels.contains(&format!("{name}self 10 (16.7%)")), "{name}: {labels:?}");
    }
}
