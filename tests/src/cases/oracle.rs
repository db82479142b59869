//! gdb stops real programs at arbitrary instructions, and we unwind the same registers and memory.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use ringtap_proto::Verdict;
use ringtap_unwinder::replay;
use serde_json::{Value, json};

use crate::harness::{Sandbox, cases, tool};

cases![
    gdb_finds_the_same_frames_on_x86_64,
    gdb_finds_the_same_frames_on_32_bit_x86,
    gdb_finds_the_same_frames_on_arm64_with_signed_returns
];

fn gdb_finds_the_same_frames_on_x86_64(it: &Sandbox) {
    let builds = [
        "gcc -O2 -fuse-ld=bfd -pie -z now $W/varied.c",
        "gcc -O2 -fuse-ld=bfd -pie -z lazy $W/varied.c",
        "gcc -O0 -fuse-ld=lld -no-pie -fcf-protection -z now $W/varied.c",
        "gcc -O2 -fuse-ld=bfd -static $W/varied.c",
        "clang -O2 -fuse-ld=lld -pie -fPIE -z now $W/varied.c",
        "clang -O1 -fuse-ld=lld -static $W/varied.c",
        "rustc -O --edition=2024 -C strip=debuginfo $W/varied.rs",
    ];
    let names = "rax rbx rcx rdx rsi rdi rbp rsp rip r8 r9 r10 r11 r12 r13 r14 r15";
    compare_on_this_machine(it, &builds, names);
}

fn gdb_finds_the_same_frames_on_32_bit_x86(it: &Sandbox) {
    super::programs_32_bit::need_x86(it);
    let builds = [
        "gcc -m32 -O2 -fuse-ld=bfd -pie -z now $W/varied.c",
        "clang -m32 -O2 -fuse-ld=lld -static $W/varied.c",
    ];
    compare_on_this_machine(it, &builds, "eax ebx ecx edx esi edi ebp esp eip");
}

/// The registers' `names` are in perf's order.
fn compare_on_this_machine(it: &Sandbox, builds: &[&str], names: &str) {
    let registers: Vec<_> = (0..=8).chain(16..).zip(names.split(' ').map(str::to_owned)).collect();
    for (seed, build) in (0..).zip(builds) {
        tool(build.split(' ').next().unwrap());
        it.ok(&format!("{build} -o varied"));
        it.write(
            "commands",
            commands(seed, 300, if build.contains("lazy") { 24 } else { 8 }, &registers),
        );
        let log =
            it.ok(&format!("{} -q -batch -x commands ./varied", tool("gdb").display())).stdout;
        compare(it, build, "x86_64", &log, 300);
    }
}

fn gdb_finds_the_same_frames_on_arm64_with_signed_returns(it: &Sandbox) {
    it.build_for_guest("varied", "-mbranch-protection=pac-ret+leaf");
    it.ok("readelf --debug-dump=frames varied | grep -q negate_ra_state");
    it.install_for_guest("trixie", "gdb-minimal", &["bin/gdb"]);
    let names = (0..31).map(|number| format!("x{number}")).chain(["sp", "pc"].map(str::to_owned));
    it.write("commands", commands(0, 80, 4, &(0..).zip(names).collect::<Vec<_>>()));
    let log = it.in_guest("cp varied commands /tmp; cd /tmp; gdb -q -batch -x commands ./varied >log; tar cf /share/bins.tar *.bin; cat log").stdout;
    it.ok("tar xf bins.tar");
    assert!(log.contains("[PAC]"), "no return address was signed");
    compare(it, "pac-ret", "aarch64", &log.replace("/tmp/varied", "varied"), 80);
}

/// Without debug files, gdb adds no frames for inlined functions or tail calls.
fn commands(seed: u64, stops: usize, longest_step: usize, registers: &[(u32, String)]) -> String {
    let mut script = "set debug-file-directory /nonexistent
        set language c
        set backtrace past-main on
        set backtrace past-entry on
        starti
        set $top = (char *)$sp + 64
        handle SIGUSR1 nostop noprint
        tbreak *round_trip
        continue
        handle SIGUSR1 stop print
        info proc mappings
        pipe info proc mappings | awk '/vdso/ { print \"dump binary memory vdso.bin\", $1, $2 }' >vdso
        source vdso
        "
    .to_owned();
    let pairs: Vec<_> = registers.iter().map(|it| format!("[{},%lu]", it.0)).collect();
    let values: Vec<_> = registers.iter().map(|it| format!("${}", it.1)).collect();
    let mut random = fastrand::Rng::with_seed(seed);
    for stop in 0..stops {
        let _ = writeln!(
            script,
            "stepi {}
            printf \"STOP %lu [{}]\\n\", $sp, {}
            dump binary memory {stop}.bin $sp $top
            frame apply all -q printf \"FRAME %lu\\n\", $pc",
            random.usize(1..=longest_step),
            pairs.join(","),
            values.join(",")
        );
    }
    script + "bt\nkill\n"
}

fn mappings(log: &str) -> Vec<Value> {
    let hex = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let mapping = |line: &str| {
        let [start, end, _, offset, "r-xp", path] = line.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let file = if path == "[vdso]" { "vdso.bin" } else { path };
        Some(
            json!({"start": hex(start)?, "end": hex(end)?, "offset": hex(offset)?, "path": path, "kind": "elf", "file": file}),
        )
    };
    log.lines().filter_map(mapping).collect()
}

/// An ELF file with no way to find its unwind tables.
fn without_tables(mut file: Vec<u8>) -> Vec<u8> {
    const PT_GNU_EH_FRAME: [u8; 4] = 0x6474_e550u32.to_le_bytes();
    if !file.starts_with(b"\x7fELF") {
        return file;
    }
    let field = |at: usize, size: usize| {
        file[at..][..size].iter().rev().fold(0, |sum, &it| sum << 8 | usize::from(it))
    };
    let word = 4 * usize::from(file[4]);
    let [program_headers, section_headers] = [1, 2].map(|it| field(0x18 + it * word, word));
    let [header_size, count, section_size, _, names_index] =
        [0, 1, 2, 3, 4].map(|it| field(0x1e + 3 * word + 2 * it, 2));
    let names_header = section_headers + section_size * names_index;
    let [start, size] = [2, 3].map(|it| field(names_header + 8 + it * word, word));
    let names = start..start + size;
    for header in file[program_headers..].chunks_mut(header_size).take(count) {
        if header.starts_with(&PT_GNU_EH_FRAME) {
            header[..4].fill(0);
        }
    }
    let renamed = String::from_utf8_lossy(&file[names.clone()]).replace("_frame", "_gone_");
    file[names].copy_from_slice(renamed.as_bytes());
    file
}

/// Every frame must be gdb's, both with the unwind tables and from the instructions alone.
fn compare(it: &Sandbox, build: &str, arch: &str, log: &str, stops: usize) {
    let (mappings, mut addresses, mut bare_files) = (mappings(log), HashSet::new(), HashMap::new());
    let (mut whole, mut reach_main_without_tables, mut misled) = (0, 0, 0);
    let is_32_bit = build.contains("-m32");
    let is_code = |pc| {
        mappings.iter().any(|it| (it["start"].as_u64()..it["end"].as_u64()).contains(&Some(pc)))
    };
    let read = |name: &str| std::fs::read(it.path(name)).ok();
    for (stop, text) in log.split("STOP ").skip(1).enumerate() {
        let (sp, registers) = text.lines().next().unwrap().split_once(' ').unwrap();
        let description = json!({
            "arch": arch,
            "is_32_bit": is_32_bit,
            "registers": registers.parse::<Value>().unwrap(),
            "memory": [{"address": sp.parse::<u64>().unwrap(), "file": format!("{stop}.bin")}],
            "mappings": mappings,
        });
        let description = description.to_string().into_bytes();
        let theirs: Vec<u64> =
            text.lines().filter_map(|it| it.strip_prefix("FRAME ")?.parse().ok()).collect();
        // gdb follows the table of glibc's 32-bit `memcpy`, which is wrong, to a frame outside all code.
        if is_32_bit && !theirs.iter().all(|&pc| is_code(pc)) {
            misled += 1;
            continue;
        }
        let check = |how: &str, (ours, verdict): &(Vec<u64>, Verdict)| {
            // Ours lie inside each call, and gdb's after it.
            let agree = ours.len() <= theirs.len()
                && ours.iter().zip(&theirs).all(|(ours, theirs)| theirs.wrapping_sub(*ours) <= 1);
            assert!(
                agree && (*verdict != Verdict::Whole || ours.len() == theirs.len()),
                "{build}, {how} tables, stop {stop}: {verdict:?} {ours:x?}, and not {theirs:x?}"
            );
        };
        let ours = replay(&description, |name| read(name).map(Into::into)).unwrap();
        check("with", &ours);
        whole += usize::from(ours.1 == Verdict::Whole);
        addresses.insert(ours.0[0]);

        let inferred = replay(&description, |name| {
            let load = || read(name).map(|file| without_tables(file).into());
            Option::clone(bare_files.entry(name.to_owned()).or_insert_with(load))
        });
        let inferred = inferred.unwrap();
        check("without", &inferred);
        // glibc's start-up code has three frames.
        reach_main_without_tables += usize::from(inferred.0.len() + 3 >= theirs.len());
    }
    assert!(misled * 20 <= stops, "{build}: gdb was misled at {misled} stops");
    assert!(
        whole * 100 >= (stops - misled) * 99 && addresses.len() > stops / 3,
        "{build}: {whole} whole, at {} addresses",
        addresses.len()
    );
    // Instructions do not show the caller of a function that keeps its old stack pointer in memory or
    // in rbx. `realigned` is one, and lazy binding spends most of its steps below another.
    let least = if build.contains("lazy") { stops / 3 } else { stops * 3 / 4 };
    assert!(reach_main_without_tables >= least, "{build}: {reach_main_without_tables}");
}
