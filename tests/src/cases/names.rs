//! Functions have their own names, whatever happens to their files.

use super::CHAIN;
use crate::harness::{Reader, Sandbox, cases, need_root, tool};

cases![
    cpp_is_demangled,
    rust_is_demangled_in_both_schemes,
    static_functions_lose_their_unique_suffixes,
    dynamic_symbols_serve_without_others,
    the_dynamic_segment_serves_without_section_headers,
    kernel_frames_have_the_names_that_perf_gives,
    a_reused_address_gets_its_new_name,
    two_files_at_one_path_keep_their_own_names,
    a_deleted_program_keeps_its_names,
    a_damaged_file_costs_only_its_own_frames,
    a_file_that_shrinks_costs_only_its_own_frames,
];

fn cpp_is_demangled(it: &Sandbox) {
    it.compile("g++", "$W/names.cpp -o names");
    it.record("./names");
    for profile in &it.all_readers()[1..] {
        profile.assert_chain(&["shapes::Circle<int>::grow(int, char const*)", "main"]);
    }
}

fn rust_is_demangled_in_both_schemes(it: &Sandbox) {
    for scheme in ["", "-C symbol-mangling-version=v0"] {
        it.ok(&format!("{} -O {scheme} $W/names.rs -o names", tool("rustc").display()));
        it.record("./names");
        for profile in it.both_formats() {
            let leaf = &profile.samples[profile.samples.len() / 2].user;
            let name =
                leaf.iter().find(|it| it.contains("Work")).unwrap_or_else(|| panic!("{leaf:?}"));
            assert!(
                name.starts_with("<names::a_module_with")
                    && name.ends_with("> as names::Work>::work"),
                "{name}"
            );
            assert!(name.contains("long_before_its_end::AndATypeWhoseName"), "{name}");
        }
    }
}

fn static_functions_lose_their_unique_suffixes(it: &Sandbox) {
    it.write(
        "unique.c",
        "static volatile long sink;
         __attribute__((noinline)) static void spin(int step) { while (sink < 200000000) sink += step; }
         int main(int count, char **words) { spin(count); return 0; }",
    );
    for language in ["c", "c++"] {
        it.compile(
            "clang",
            &format!("-x {language} -funique-internal-linkage-names unique.c -o unique"),
        );
        it.ok("readelf -sW unique | grep -q 'spin.*[.]__uniq[.]'");
        it.fold("./unique").assert_chain(&["spin(int)", "main"]);
    }
    let tails = ["f.__uniq.12", "g(int) (.__uniq.34.llvm.56)", "h() [clone .__uniq.78]"];
    let chain = tails.map(|name| format!("\t1000 {name} (/lib/a.so)\n")).concat();
    it.write("p.txt", format!("a 7/7 [000] 1.001000: 1 cpu-clock:\n{chain}\n"));
    it.write("p.folded", format!("a;{};{};{} 1\n", tails[2], tails[1], tails[0]));
    for file in ["p.txt", "p.folded"] {
        let folded = it.ok(&format!("./ringtap convert {file} -o folded:-")).stdout;
        assert_eq!(folded, "a;h();g(int);f 1\n");
    }
}

fn dynamic_symbols_serve_without_others(it: &Sandbox) {
    it.compile("gcc", "-s -rdynamic $W/chain.c -o chain");
    it.record("./chain");
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}

fn the_dynamic_segment_serves_without_section_headers(it: &Sandbox) {
    let without_sections = |name: &str| {
        let mut file = std::fs::read(it.path(name)).unwrap();
        // e_shoff, and then e_shnum and e_shstrndx.
        file[0x28..0x30].fill(0);
        file[0x3c..0x40].fill(0);
        it.write("edited", file);
        it.ok(&format!("cp edited {name}"));
    };
    for flags in ["-Wl,--hash-style=gnu", "-no-pie -fuse-ld=lld -Wl,--hash-style=sysv"] {
        it.compile("gcc", &format!("-rdynamic {flags} $W/chain.c -o chain"));
        without_sections("chain");
        it.fold("./chain 100").assert_chain(CHAIN);
        it.compile("gcc", &format!("-rdynamic {flags} $W/frames.c -o frames"));
        without_sections("frames");
        let profile = it.fold("-e page-faults -c 1 ./frames plt");
        profile.assert_chain(&["sched_getcpu@plt", "calls_out", "main"]);
    }
}

fn kernel_frames_have_the_names_that_perf_gives(it: &Sandbox) {
    need_root();
    it.record("dd if=/dev/urandom of=/dev/null bs=4096 count=50000");
    let reads = |profile: &crate::harness::Profile| {
        profile
            .samples
            .iter()
            .filter(|it| it.kernel.iter().any(|it| it == "vfs_read") && it.has("read"))
            .count()
    };
    let profiles = it.all_readers();
    assert!(reads(&profiles[0]) > 20);
    for profile in &profiles {
        assert_eq!(reads(profile), reads(&profiles[0]), "{}", profile.source);
    }
}

fn a_reused_address_gets_its_new_name(it: &Sandbox) {
    it.build("host");
    it.build_plugins(&["red", "tan"]);
    let addresses = it.record("./host ./red.so ./tan.so ./red.so").stdout;
    let addresses: Vec<_> = addresses.lines().collect();
    assert_eq!(addresses, [addresses[0]; 3], "the loader did not reuse the address");
    for profile in it.all_readers() {
        let [red, tan] = ["red_work", "tan_work"]
            .map(|it| profile.assert_chain(&[it, "run", "main"]).len() as f64);
        assert!((1.6..2.5).contains(&(red / tan)), "{}: {red} to {tan}", profile.source);
    }
}

fn two_files_at_one_path_keep_their_own_names(it: &Sandbox) {
    it.build("host");
    it.build_plugins(&["red", "tan", "sky"]);
    // `cp` overwrites the inode, so the recorder must have read it by then. `mv` brings another.
    let wait = "until grep -qs red_work p.data.partial.names; do sleep 0.05; done";
    let steps = format!(
        "'!cp red.so x.so' ./x.so '!{wait}; cp tan.so x.so' ./x.so '!mv sky.so x.so' ./x.so"
    );
    it.record(&format!("./host {steps}"));
    for profile in &it.all_readers()[1..] {
        for function in ["red_work", "tan_work", "sky_work"] {
            let samples = profile.assert_chain(&[function, "run", "main"]).len();
            assert!(samples < 200, "{}: {samples} in {function}", profile.source);
        }
    }
    it.read(Reader::Perf, "p.data").assert_chain(&["sky_work", "run", "main"]);
}

fn a_deleted_program_keeps_its_names(it: &Sandbox) {
    it.build("chain");
    it.ok("$USER_RUN cp chain mine");
    it.ok("$USER_RUN ./ringtap record -o p.data -o p.pftrace bash -c 'exec 3<mine; rm mine; exec /dev/fd/3'");
    for profile in it.both_formats() {
        profile.assert_chain(CHAIN);
    }
}

/// The loader ignores section headers and unwind tables, so the library still runs.
fn a_damaged_file_costs_only_its_own_frames(it: &Sandbox) {
    it.build("host");
    it.build_plugins(&["red"]);
    let sound = std::fs::read(it.path("red.so")).unwrap();
    let offset_of = |section: &str| {
        let line = it.ok(&format!("objdump -h red.so | grep -w '{section}'")).stdout;
        let field =
            |index| usize::from_str_radix(line.split_whitespace().nth(index).unwrap(), 16).unwrap();
        field(5)..field(5) + field(2)
    };
    let parts = [
        offset_of(".eh_frame"),
        offset_of(".eh_frame_hdr"),
        offset_of(".comment").start..sound.len(),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut steps = String::new();
    for number in 0..9 {
        let mut damaged = sound.clone();
        let part = &parts[number % 3];
        for _ in 0..part.len() / 8 {
            damaged[random.usize(part.clone())] = random.u8(..);
        }
        std::fs::write(it.path(&format!("{number}.so")), damaged).unwrap();
        steps += &format!("./{number}.so ");
    }
    it.record(&format!("./host {steps} work"));
    for profile in it.both_formats() {
        assert!(profile.samples.len() > 1000);
        profile.assert_chain(&["host_work", "main"]);
    }
}

fn a_file_that_shrinks_costs_only_its_own_frames(it: &Sandbox) {
    it.build("host");
    // Its program headers, dynamic symbols and code stay, so it still runs. Its tables and sections go.
    it.ok("printf 'void run(int ms) { for (volatile long n = 1000000L * ms; n--;); }' >bare.c");
    it.compile("gcc", "-shared -fPIC -nostartfiles bare.c -o x.so");
    it.record("./host +./x.so '!sleep 0.1; truncate -s 8192 x.so' run work");
    for profile in it.both_formats() {
        profile.assert_chain(&["run", "main"]);
        profile.assert_chain(&["host_work", "main"]);
    }
}
