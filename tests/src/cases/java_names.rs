//! Java frames have their original names and true lines, and ART's frames between them are hidden.

use std::collections::{BTreeMap, BTreeSet};

use ringtap_proto::perf_data::PerfDataWriter;
use ringtap_proto::{
    Event, EventType, Frame, Function, Header, Image, Sample, Shared, Stack, Synthesizer, Verdict,
    Writer,
};

use crate::harness::{ArtMode, Reader, Sandbox, cases, repository, sql, tool};

cases![
    a_mapping_restores_names_in_every_format,
    a_line_settles_which_method_a_name_means,
    arts_frames_are_hidden_once_in_every_format,
    interpreted_frames_have_the_lines_of_their_calls,
    a_recording_is_retraced_by_its_lines,
    the_switch_interpreter_gives_no_wrong_line,
    compact_dex_has_lines,
    compiled_methods_have_lines_only_at_calls,
    arts_frames_are_hidden_beside_compiled_methods,
    an_unnamed_jit_frame_takes_no_name_from_its_address,
];

const FORMATS: [&str; 7] = ["trace", "data", "pftrace", "txt", "folded", "pb.gz", "json.gz"];
const APP: &str = "/data/app/shop-1";
const LIBART: &str = "/apex/com.android.art/lib64/libart.so";

/// One sample as `perf script` prints it. `frames` are leaf first, with their files.
fn paragraph(frames: &[(&str, &str)]) -> String {
    let lines = frames.iter().map(|(name, file)| format!("\t1000 {name} ({file})\n"));
    format!("shop 7/7 [000] 1.001000: 1000000 cpu-clock:\n{}\n", lines.collect::<String>())
}

/// The only stack of a file, leaf first.
fn only_stack(it: &Sandbox, arguments: &str) -> Vec<String> {
    let text = it.ok(&format!("./ringtap convert {arguments} -o folded:-")).stdout;
    let names = text.strip_suffix(" 1\n").unwrap().rsplit(';');
    names.filter(|it| *it != "shop").map(str::to_owned).collect()
}

fn a_mapping_restores_names_in_every_format(it: &Sandbox) {
    let extracted = format!("[anon:dalvik-classes.dex extracted in memory from {APP}/base.apk]");
    let frames = [
        ("a.cold", &*format!("{APP}/base.apk!/lib/arm64-v8a/libshop.so"), "a.cold"),
        ("f<void (int)>::a.a.b()", &format!("{APP}/base.apk"), "f<void (int)>::a.a.b()"),
        ("a.a.a", &format!("{APP}/base.apk"), "shop.Cart.add | shop.Cart.remove"),
        ("a.a.b", &format!("{APP}/oat/arm64/base.vdex"), "shop.Cart.pay"),
        ("a.a.c", "[JIT app cache]", "shop.Item.price"),
        ("void a.a.b(int)", "/memfd:jit-cache (deleted)", "shop.Cart.pay"),
        ("a.a.kept", &extracted, "shop.Cart.kept"),
        ("a.a", &format!("{APP}/oat/arm64/base.odex"), "shop.Till.ring"),
        ("main", "/system/bin/app_process64", "main"),
    ];
    it.write("given.txt", paragraph(&frames.map(|it| (it.0, it.1))));
    it.write(
        "mapping.txt",
        "shop.Cart -> a.a:
    1:4:void add(int):70:73 -> a
    5:8:void remove(java.lang.String):80:83 -> a
    1:1:int shop.Item.weight():5:5 -> b
    1:1:void pay(int):90 -> b
    int shop.Item.price() -> c
shop.Till -> a:
    void ring() -> a
",
    );
    let (expected, option) = (frames.map(|it| it.2), "--proguard-mapping mapping.txt");
    assert_eq!(only_stack(it, &format!("given.txt {option}")), expected);
    for format in FORMATS {
        it.ok(&format!("./ringtap convert given.txt -o p.{format}"));
        assert_eq!(only_stack(it, &format!("p.{format} {option}")), expected, "{format}");
        it.ok(&format!("./ringtap symbolize p.{format} {option} -o named.{format}"));
        assert_eq!(only_stack(it, &format!("named.{format}")), expected, "{format}");
        let report = it.ok(&format!("./ringtap report p.{format} {option} --json")).stdout;
        assert!(expected.iter().all(|name| report.contains(name)), "{format}: {report}");
    }
    let trace = it.read(Reader::Perfetto, "named.pftrace");
    assert_eq!(trace.samples[0].user, expected);
}

/// The functions and places that `go tool pprof` finds in a file.
fn lines_in_pprof(it: &Sandbox, file: &str) -> BTreeSet<String> {
    let go = tool("go").display().to_string();
    let text = it.ok(&format!("{go} tool pprof -symbolize=none -raw {file}")).stdout;
    let lines = text.lines().filter_map(|line| {
        let mut words = line.split_once(" s=")?.0.rsplit(' ');
        let (file, rest) = words.next()?.split_once(':')?;
        Some(format!("{} {file}:{}", words.next()?, rest.split(':').next()?))
    });
    lines.collect()
}

fn a_line_settles_which_method_a_name_means(it: &Sandbox) {
    let frames = [("o.a", 2), ("a.a.b", 9), ("a.a.c", 1), ("a.a.a", 6), ("a.a.a", 2)];
    let frames = frames.iter().enumerate().map(|(index, (name, line))| {
        format!("\t{} {name} ({APP}/base.apk)\n  SourceFile:{line}\n", 1000 + index)
    });
    it.write(
        "given.txt",
        paragraph(&[]).trim_end().to_owned() + "\n" + &frames.collect::<String>(),
    );
    it.write(
        "mapping.txt",
        r#"# {"id":"com.android.tools.r8.mapping","version":"2.2"}
shop.Cart -> a.a:
# {"id":"sourceFile","fileName":"Basket.kt"}
    1:4:void add(int):70:73 -> a
    5:8:int shop.Item.price():10:13 -> a
    5:8:void remove(java.lang.String):80 -> a
    9:9:void pay():0:0 -> b
      # {"id":"com.android.tools.r8.outlineCallsite","positions":{"1":10,"2":11},"outline":"Lo;a()V"}
    10:10:void pay():91:91 -> b
    11:11:void pay():92:92 -> b
    1:1:void -$$Nest$mpay(shop.Cart):0:0 -> c
      # {"id":"com.android.tools.r8.synthesized"}
shop.Cart$$ExternalSyntheticOutline0 -> o:
# {"id":"sourceFile","fileName":"R8$$SyntheticClass"}
# {"id":"com.android.tools.r8.synthesized"}
    1:2:void m():0:1 -> a
      # {"id":"com.android.tools.r8.outline"}
"#,
    );
    let expected = [
        "shop.Cart.pay shop/Basket.kt:92",
        "shop.Item.price shop/Item.java:11",
        "shop.Cart.remove shop/Basket.kt:80",
        "shop.Cart.add shop/Basket.kt:71",
    ];
    for input in ["txt", "pftrace", "pb.gz"] {
        let given = if input == "txt" { "given.txt".to_owned() } else { format!("p.{input}") };
        it.ok(&format!(
            "./ringtap convert given.txt -o p.{input}
             ./ringtap convert {given} --proguard-mapping mapping.txt -o named.pb.gz -o named.data"
        ));
        assert_eq!(lines_in_pprof(it, "named.pb.gz"), expected.map(str::to_owned).into());
        assert_eq!(only_stack(it, "named.pb.gz"), expected.map(|it| it.split(' ').next().unwrap()));
        let user = &it.read(Reader::Simpleperf, "named.data").samples[0].user;
        assert_eq!(*user, ["shop.Cart.pay", "shop.Cart.remove", "shop.Cart.add"]);
    }
}

fn arts_frames_are_hidden_once_in_every_format(it: &Sandbox) {
    let [odex, apk] = ["oat/arm64/base.odex", "base.apk"].map(|it| format!("{APP}/{it}"));
    let frames = [
        ("art::Monitor::Wait(art::Thread*)", LIBART, false),
        ("art::Object_wait(_JNIEnv*, _jobject*)", LIBART, true),
        ("art_jni_trampoline", "/system/framework/arm64/boot.oat", false),
        ("shop.Cart.await", &odex, true),
        ("art_quick_invoke_stub", LIBART, false),
        ("art::ArtMethod::Invoke(art::Thread*)", LIBART, false),
        ("art::Method_invoke(_JNIEnv*, _jobject*)", LIBART, true),
        ("art_quick_generic_jni_trampoline", LIBART, false),
        ("shop.Cart.sum", "[JIT app cache]", true),
        ("shop.Cart.sum", "[JIT app cache]", true),
        ("art_quick_osr_stub", LIBART, false),
        ("mterp_op_goto", LIBART, false),
        ("shop.Cart.sum", &apk, false),
        ("art_quick_invoke_static_stub", LIBART, false),
        ("main", "/system/bin/app_process64", true),
    ];
    it.write("raw.txt", paragraph(&frames.map(|it| (it.0, it.1))));
    assert_eq!(only_stack(it, "raw.txt --show-art-frames"), frames.map(|it| it.0));
    let expected: Vec<_> = frames.iter().filter(|it| it.2).map(|it| it.0).collect();
    for format in FORMATS {
        it.ok(&format!("./ringtap convert raw.txt -o p.{format}"));
        assert_eq!(only_stack(it, &format!("p.{format}")), expected, "{format}");
    }
}

const LINES: &str = "$W/../art/Lines.java";

/// The number of the line of `Lines.java` that ends with this comment.
fn line(comment: &str) -> usize {
    let source = std::fs::read_to_string(repository().join("tests/art/Lines.java")).unwrap();
    1 + source.lines().position(|it| it.ends_with(&format!("// {comment}"))).unwrap()
}

/// By the names of a method of `Lines` and of its callee, the lines that Perfetto has for the call.
/// A frame without one counts as line 0.
fn calls_in(it: &Sandbox, trace: &str) -> BTreeMap<String, BTreeSet<usize>> {
    let query = "select caller.name || '>' || callee.name, coalesce(line_number, 0), source_file
        from stack_profile_callsite inside
        join stack_profile_callsite outside on outside.id = inside.parent_id
        join stack_profile_frame callee on callee.id = inside.frame_id
        join stack_profile_frame caller on caller.id = outside.frame_id
        left join stack_profile_symbol symbol on symbol.symbol_set_id = caller.symbol_set_id
        where caller.name glob '*.Lines.*' and callee.name glob '*.Lines.*'";
    let mut calls = BTreeMap::<_, BTreeSet<_>>::new();
    for row in sql(&it.path(trace), query) {
        assert!(row[1] == "0" || row[2] == "org/example/Lines.java", "{row:?}");
        let call = row[0].replace("org.example.Lines.", "");
        calls.entry(call).or_default().insert(row[1].parse().unwrap());
    }
    calls
}

/// What [`calls_in`] should return, if only the calls from the methods in `known` have lines.
fn calls_in_source(known: &[&str]) -> BTreeMap<String, BTreeSet<usize>> {
    let calls = ["first", "second", "third"].into_iter().flat_map(|name| {
        [("all", name, line(&format!("all calls {name}"))), (name, "spin", line(name))]
    });
    let calls = calls.chain([("run", "all", line("run"))]).map(|(caller, callee, line)| {
        (format!("{caller}>{callee}"), [if known.contains(&caller) { line } else { 0 }].into())
    });
    calls.collect()
}

const ALL_CALLERS: [&str; 5] = ["run", "all", "first", "second", "third"];

fn record(it: &Sandbox, options: &str, run: &str) {
    it.ok(&format!(
        "./ringtap record -e cpu-clock:u -o p.pftrace {options} -- {run} org.example.Lines.run 1.5"
    ));
}

fn interpreted_frames_have_the_lines_of_their_calls(it: &Sandbox) {
    record(it, "-o p.pb.gz -o p.data", &it.art_app(ArtMode::Nterp, LINES));
    assert_eq!(calls_in(it, "p.pftrace"), calls_in_source(&ALL_CALLERS));
    let hottest = format!("org.example.Lines.spin org/example/Lines.java:{}", line("spin"));
    assert!(lines_in_pprof(it, "p.pb.gz").contains(&hottest));
    let report = it.ok("./ringtap report p.pftrace --by line -n 1").stdout;
    let row = format!("Lines.java:{} org.example.Lines.spin", line("spin"));
    assert!(report.contains(&row), "{report}");
    it.ok("./ringtap convert p.data -o copy.pftrace");
    assert_eq!(calls_in(it, "copy.pftrace"), calls_in_source(&ALL_CALLERS));
    for reader in [Reader::Simpleperf, Reader::Perfetto] {
        it.read(reader, "p.data");
    }
}

/// The app is not obfuscated, so the mapping invents an earlier state of it.
fn a_recording_is_retraced_by_its_lines(it: &Sandbox) {
    let [first, second, third] =
        ["first", "second", "third"].map(|it| line(&format!("all calls {it}")));
    it.write(
        "mapping.txt",
        format!(
            "shop.Cart -> org.example.Lines:
    {first}:{first}:void add():70:70 -> all
    {second}:{second}:void shop.Item.price():10:10 -> all
    {second}:{second}:void remove():80 -> all
    {third}:{third}:void remove():81:81 -> all
"
        ),
    );
    record(
        it,
        "--proguard-mapping mapping.txt -o p.data -o p.folded",
        &it.art_app(ArtMode::Nterp, LINES),
    );
    let (folded, data) =
        (it.read(Reader::Folded, "p.folded"), it.read(Reader::Simpleperf, "p.data"));
    folded.assert_within(&["shop.Cart.second", "shop.Item.price", "shop.Cart.remove"]);
    for profile in [folded, data] {
        profile.assert_within(&["shop.Cart.first", "shop.Cart.add", "shop.Cart.run"]);
        profile.assert_within(&["shop.Cart.third", "shop.Cart.remove", "shop.Cart.run"]);
    }
}

/// It gives the start of each method, which tells the line only of a method that has just one.
fn the_switch_interpreter_gives_no_wrong_line(it: &Sandbox) {
    record(it, "", &it.art_app(ArtMode::Interpreter, LINES));
    assert_eq!(calls_in(it, "p.pftrace"), calls_in_source(&["first"]));
}

fn recompile(it: &Sandbox, run: &str, options: &str) {
    it.ok(&format!("{} {options}", run.replace(" aot ", " dex2oat ")));
}

fn compact_dex_has_lines(it: &Sandbox) {
    let run = it.art_app(ArtMode::Aot, LINES);
    recompile(
        it,
        &run,
        "--compiler-filter=verify --compact-dex-level=fast --copy-dex-files=always",
    );
    it.ok("grep -q cdex001 oat/*/base.vdex");
    record(it, "-o p.txt", &run);
    assert!(it.text("p.txt").contains("base.vdex)"));
    assert_eq!(calls_in(it, "p.pftrace"), calls_in_source(&ALL_CALLERS));
}

/// ART writes no rows for `all`, which has no variables.
fn compiled_methods_have_lines_only_at_calls(it: &Sandbox) {
    let check = |library: &str| {
        let report = it.ok("./ringtap report p.pftrace --by line -n 0").stdout;
        let rows: Vec<_> = report.lines().filter(|it| it.contains(library)).collect();
        let has = |text: &str| rows.iter().any(|it| it.contains(text));
        assert!(has(&format!("Lines.java:{} org.example.Lines.third", line("third"))), "{report}");
        assert!(has("  org.example.Lines.spin"), "{report}");
        let expected = calls_in_source(&ALL_CALLERS);
        for (call, lines) in calls_in(it, "p.pftrace") {
            assert!(
                lines.iter().all(|it| *it == 0 || expected[&call].contains(it)),
                "{call}: {lines:?}"
            );
        }
        let is_leaf_line = |it: &&str| it.contains("Lines.java") && it.ends_with("Lines.spin");
        assert!(!rows.iter().any(is_leaf_line), "{report}");
    };
    let options = ["--generate-debug-info", "--debuggable"];
    let jit = format!(
        "{} org.example.Lines.run 2 -XjdwpProvider:none -Xjitthreshold:0 -Xcompiler-option {}",
        it.art_app(ArtMode::Jit, LINES),
        options.join(" -Xcompiler-option ")
    );
    it.ok(&format!("./ringtap record -e cpu-clock:u -o p.pftrace -- {jit}"));
    check("jit-cache");
    let run = it.art_app(ArtMode::Aot, LINES);
    recompile(it, &run, &options.join(" "));
    record(it, "", &run);
    check("base.odex");
}

fn arts_frames_are_hidden_beside_compiled_methods(it: &Sandbox) {
    let run = it.art_app(ArtMode::Aot, "$W/../art/App.java");
    it.ok(&format!(
        "./ringtap record -e cpu-clock:u -o p.txt -o p.folded -- {run} org.example.App.jni 1
         ./ringtap convert p.txt -o again.folded"
    ));
    for file in ["p.folded", "again.folded"] {
        let profile = it.read(Reader::Folded, file);
        for sample in profile.in_leaf("org.example.App.leaf") {
            let is_arts = |it: &&String| {
                ["art::", "art_", "libart"].iter().any(|start| it.starts_with(start))
            };
            assert_eq!(sample.user.iter().find(is_arts), None, "{file}: {sample:?}");
        }
    }
}

/// ringtap leaves a frame unnamed if it is in doubt which method was at its address.
fn an_unnamed_jit_frame_takes_no_name_from_its_address(it: &Sandbox) {
    let methods = [None, Some("Cart.add"), None, Some("Cart.total"), None, Some("Cart.add")];
    let events = vec![EventType::imported("cpu-clock", "nanoseconds")];
    let file = std::fs::File::create(it.path("p.data")).unwrap();
    let mut writer =
        PerfDataWriter::new(file, None, &Header { events, ..Header::default() }).unwrap();
    let (mut synthesizer, image) =
        (Synthesizer::default(), Shared::new(Image::generated_by_art(7)));
    for (method, time) in methods.into_iter().zip(1..) {
        let function = method.map(|name| Function { name: name.into(), start: 0x5000, size: 64 });
        let frame = Frame::generated(0x5010, image.clone(), function.map(Shared::new));
        let stack = Stack {
            frames: [Shared::new(frame)].into(),
            kernel_frames: 0,
            verdict: Verdict::Whole,
        };
        let thread = synthesizer.thread(7, "shop", 7, "shop");
        let sample = Sample::new(time * 1_000_000, 0, 0, 1, thread, Shared::new(stack));
        writer.write(&Event::Sample(sample)).unwrap();
    }
    writer.finish().unwrap();
    it.ok("./ringtap convert p.data -o p.pftrace");
    let readers = [Reader::Simpleperf, Reader::Samply].map(|reader| (reader, "p.data"));
    for (reader, file) in readers.into_iter().chain([(Reader::Perfetto, "p.pftrace")]) {
        let profile = it.read(reader, file);
        let leaves = profile.samples.iter().map(|it| it.user[0].as_str());
        let names: Vec<_> = leaves.map(|name| name.starts_with("Cart.").then_some(name)).collect();
        assert_eq!(names, methods, "{}", profile.source);
    }
}
