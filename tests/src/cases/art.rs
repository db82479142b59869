//! Debian's build of ART has no launcher, so `android/art.c` constructs a stack through its real code.

use crate::harness::{Reader, Sandbox, cases, package, tool};

cases![one_stack_runs_through_nterp_jit_jni_and_generated_code];

/// An address just after the rule with `wanted` begins, in the first entry that also has `sign`.
fn return_address(tables: &str, sign: &str, wanted: &str) -> u64 {
    let entry = tables.split("\n\n").find(|it| it.contains(sign) && it.contains(wanted)).unwrap();
    let before = entry.split(wanted).next().unwrap();
    u64::from_str_radix(&before.rsplit(" to ").next().unwrap()[..16], 16).unwrap() + 4
}

fn one_stack_runs_through_nterp_jit_jni_and_generated_code(it: &Sandbox) {
    it.ok(&format!("cp {}/usr/lib/*/android/libart.so .", package("trixie", "android-libart")));
    let tables = it.ok("readelf --debug-dump=frames --debug-dump=no-follow-links libart.so").stdout;
    let symbol = |file: &str, name: &str| {
        it.ok(&format!(
            "readelf -W --dyn-syms {file} | awk '$NF == \"{name}\" {{ printf \"0x%s\", $2 }}'"
        ))
        .stdout
    };
    let places = format!(
        "-DNTERP={} -DJNI_TRAMPOLINE={} -DJIT_DESCRIPTOR={} -DDEX_DESCRIPTOR={}",
        return_address(&tables, "DW_OP_plus_uconst: 160", "DW_OP_const4u: 827868484"),
        return_address(&tables, "def_cfa_offset: 224", "def_cfa_register: r28"),
        symbol("libart.so", "__jit_debug_descriptor"),
        symbol("libart.so", "__dex_debug_descriptor"),
    );
    let compile = |arguments: &str| it.compile("aarch64-linux-gnu-gcc", arguments);
    compile(&format!("-static {places} $W/../android/art.c -o art"));
    it.ok("mkdir -p lib/arm64-v8a");
    compile(
        "-shared -nostdlib -fno-omit-frame-pointer $W/../android/native.c -o lib/arm64-v8a/libcart.so",
    );
    for (file, name) in [("compiled", "a.b.c"), ("successor", "org.example.Cart.successor")] {
        compile(&format!(
            "-x assembler-with-cpp -DMETHOD={name} -static -nostdlib -Wl,-Ttext=0x50000000,-e0,--build-id=none $W/../android/compiled.s -o {file}.elf"
        ));
    }
    it.ok(&format!(
        "{} assemble $W/../android/Cart.smali -o classes.dex
         python3 -c \"import zipfile; z = zipfile.ZipFile('plain.apk', 'w'); z.write('classes.dex'); z.write('lib/arm64-v8a/libcart.so'); z.close()\"
         {} -p 4 plain.apk base.apk",
        tool("smali").display(),
        tool("zipalign").display()
    ));
    it.write("mapping.txt", "org.example.Cart -> a.b:\n    1:2:void compiled():7:8 -> c\n");
    it.in_guest(&format!(
        "cp libart.so base.apk art *.elf /tmp; cd /tmp; art='./art ./libart.so base.apk {}'
         record='/share/ringtap record -f 200 -e cpu-clock:u'
         $record --proguard-mapping /share/mapping.txt -o /share/p.data -o /share/p.pftrace --stats /share/stats.json $art
         $record --show-art-frames --no-deep-copy -o /share/all.folded $art
         $record -o /share/changed.folded $art x28",
        symbol("lib/arm64-v8a/libcart.so", "Java_org_example_Cart_run")
    ));
    it.ok("rm art libart.so base.apk; ./ringtap convert p.pftrace -o copy.data");
    let [total, add] = ["org.example.Cart.total", "org.example.Cart.add"];
    let copy = it.read(Reader::Simpleperf, "copy.data");
    for profile in it.all_readers()[1..].iter().chain([&copy]) {
        for (leaf, compiled) in
            [("before", "org.example.Cart.compiled"), ("after", "org.example.Cart.successor")]
        {
            profile.assert_chain(&[
                leaf,
                "script",
                "checkout.js",
                "Java_org_example_Cart_run",
                total,
                compiled,
                add,
                "construct",
                "main",
            ]);
        }
    }
    it.assert_whole(0.97);
    assert!(it.perf("script -i p.data -F ip,dso").contains("base.apk!/lib/arm64-v8a/libcart.so"));
    let in_art = "libart.so+0x";
    it.read(Reader::Folded, "all.folded").assert_within(&[
        "before",
        "Java_",
        in_art,
        in_art,
        total,
        "a.b.c",
        in_art,
        add,
        "construct",
    ]);
    // With the trampoline's register gone, its caller cannot be known.
    for sample in it.read(Reader::Folded, "changed.folded").in_leaf("before") {
        assert!(
            sample.user[4].starts_with(in_art) && sample.user[5..] == ["[truncated]"],
            "{sample:?}"
        );
    }
}
