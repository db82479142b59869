//! Single stacks of 32-bit code, whose frames other unwinders know: gdb at every instruction of a
//! program for ARM, and libunwindstack on the stacks of phones in its test data.

use std::collections::HashMap;

use bytes::Bytes;
use ringtap_proto::Verdict;
use ringtap_unwinder::replay;
use serde_json::{Value, json};

use super::imports::corpus;
use crate::harness::{Sandbox, cases, tool};

cases![
    every_instruction_of_thumb_and_arm_code_has_its_callers,
    every_instruction_of_other_builds_and_of_the_c_library_has_its_callers,
    the_stacks_of_phones_have_libunwindstacks_frames,
];

const GCC: &str = "arm-linux-gnueabihf-gcc";
const CLANG: &str = "clang --target=armv7a-linux-gnueabihf -fuse-ld=lld";
const SP: usize = 13;
const LR: usize = 14;
const PC: usize = 15;

fn every_instruction_of_thumb_and_arm_code_has_its_callers(it: &Sandbox) {
    compare_with_gdb(it, &format!("{GCC} -O2 -marm"));
    compare_with_gdb(it, &format!("{CLANG} -O2 -mthumb"));
}

fn every_instruction_of_other_builds_and_of_the_c_library_has_its_callers(it: &Sandbox) {
    compare_with_gdb(it, &format!("{GCC} -O2 -mthumb -DLIBRARY"));
    compare_with_gdb(it, &format!("{GCC} -O0 -mthumb"));
    compare_with_gdb(it, &format!("{CLANG} -Os -marm"));
}

/// Steps through one round of `varied`. gdb's frames come only with the first stop, at the start of a
/// function: at the others it too has to guess where the C library has no exact tables.
const COMMANDS: &str = r#"set language c
set backtrace past-main on
set backtrace past-entry on
target remote socket
set $top = (char *)$sp + 64
handle SIGUSR1 nostop noprint
tbreak *((long)round_trip & -2)
continue
handle SIGUSR1 stop print
frame apply all -q printf "FRAME %u\n", $pc
set $stop = 0
set $end = (long)$lr & -2
while (long)$pc != $end
  printf "STOP %u %u %u %u %u %u %u %u %u %u %u %u %u %u %u %u\n", $r0, $r1, $r2, $r3, $r4, $r5, $r6, $r7, $r8, $r9, $r10, $r11, $r12, $sp, $lr, $pc
  eval "dump binary memory %d.bin $sp $top", $stop++
  stepi
end
kill
"#;

/// The registers at an instruction, and the return address of each frame that leads there.
struct Stop {
    registers: Vec<u64>,
    callers: Vec<u64>,
}

/// Follows the calls, returns and signals that gdb has stepped through.
fn stops(log: &str) -> Vec<Stop> {
    let numbers = |prefix| {
        let lines = log.lines().filter_map(move |line| line.strip_prefix(prefix));
        lines.map(|line| line.split(' ').map(|it| it.parse().unwrap()).collect::<Vec<u64>>())
    };
    // Innermost first: each return address, and the stack pointer that a return to it leaves.
    let mut frames: Vec<_> = numbers("FRAME ").skip(1).map(|it| (it[0], u64::MAX)).collect();
    let mut stops = Vec::<Stop>::new();
    for registers in numbers("STOP ") {
        let [sp, lr, pc] = [registers[SP], registers[LR] & !1, registers[PC]];
        if let Some(Stop { registers: before, .. }) = stops.last() {
            let has_jumped = !(0..=4).contains(&pc.wrapping_sub(before[PC]));
            // The step out of a signal trampoline may take the next instruction with it.
            frames.retain(|it| it.1 >= sp);
            if frames[0] == (pc, sp) {
                frames.remove(0);
            } else if has_jumped && sp < before[SP] {
                frames.splice(..0, [(lr, sp), (before[PC], before[SP])]); // a signal
            } else if pc != lr
                && sp == before[SP]
                && [2, 4].contains(&lr.wrapping_sub(before[PC]))
                && has_jumped
            {
                frames.insert(0, (lr, sp));
            }
        }
        stops.push(Stop { registers, callers: frames.iter().map(|it| it.0).collect() });
    }
    stops
}

fn without_exidx(mut file: Vec<u8>) -> Vec<u8> {
    const PT_ARM_EXIDX: [u8; 4] = 0x7000_0001u32.to_le_bytes();
    let count = usize::from(file[0x2c]);
    let mut headers = file[0x34..].chunks_mut(32).take(count);
    headers.find(|it| it.starts_with(&PT_ARM_EXIDX)).unwrap()[..4].fill(0);
    file
}

/// The mappings of the code of a static program.
fn mappings(it: &Sandbox) -> Vec<Value> {
    let hex = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
    let mapping = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [offset, start, size] = [1, 2, 4].map(|index| hex(fields[index]));
        json!({"start": start, "end": start + size, "offset": offset, "path": "varied", "kind": "elf", "file": "varied"})
    };
    it.ok("readelf -lW varied | grep 'LOAD.*R E'").stdout.lines().map(mapping).collect()
}

/// Ours lie inside each call, and theirs after it.
fn is_start_of(ours: &[u64], theirs: &[u64]) -> bool {
    ours.len() <= theirs.len()
        && ours.iter().zip(theirs).all(|(ours, theirs)| theirs.wrapping_sub(*ours) <= 1)
}

/// No frame may be wrong, whichever tables and symbols the file has lost.
fn compare_with_gdb(it: &Sandbox, build: &str) {
    tool(build.split(' ').next().unwrap());
    it.write("commands", COMMANDS);
    it.ok(&format!(
        "{build} -g -funwind-tables -static $W/varied.c -o varied -lm; rm -f socket
         arm-linux-gnueabihf-objcopy --strip-debug varied named; arm-linux-gnueabihf-objcopy --strip-all varied stripped"
    ));
    let _program = it
        .start(&format!("exec env -i PATH=/bin {} -g socket ./varied", tool("qemu-arm").display()));
    it.wait_for("socket");
    let log =
        it.ok(&format!("{} -q -batch -x commands ./named", tool("gdb-multiarch").display())).stdout;
    let (stops, mappings) = (stops(&log), mappings(it));
    // One stop for each instruction, with each set of callers.
    let distinct: HashMap<_, _> = stops
        .iter()
        .enumerate()
        .map(|(number, it)| ((it.registers[PC], it.callers.first()), number))
        .collect();
    assert!(distinct.len() > 300, "{build}: {log}");
    let read = |name: &str| std::fs::read(it.path(name)).unwrap();
    for (variant, file, percent) in [
        ("DWARF", read("varied"), 98),
        ("exidx and symbols", read("named"), 98),
        ("exidx alone", read("stripped"), 97),
        ("symbols alone", without_exidx(read("named")), 97),
        ("instructions alone", without_exidx(read("stripped")), 90),
    ] {
        let (file, mut cut) = (Bytes::from(file), Vec::new());
        for &number in distinct.values() {
            let Stop { registers, callers } = &stops[number];
            let description = json!({
                "arch": "aarch64",
                "is_32_bit": true,
                "registers": (0..15).chain([32]).zip(registers).collect::<Vec<_>>(),
                "memory": [{"address": registers[SP], "file": format!("{number}.bin")}],
                "mappings": mappings,
            });
            let (ours, verdict) = replay(description.to_string().as_bytes(), |name| {
                Some(if name == "varied" { file.clone() } else { read(name).into() })
            })
            .unwrap();
            let theirs = [&registers[PC..], callers].concat();
            assert!(
                is_start_of(&ours, &theirs)
                    && (verdict != Verdict::Whole || ours.len() == theirs.len()),
                "{build}, {variant}, stop {number}: {verdict:?} {ours:x?}, and not {theirs:x?}"
            );
            cut.extend(ours.last().copied().filter(|_| verdict != Verdict::Whole));
        }
        cut.sort_unstable();
        eprintln!(
            "{build}, {variant}: {} cut of {}: {:x?}",
            cut.len(),
            distinct.len(),
            &cut[..cut.len().min(40)]
        );
        assert!(
            cut.len() * 100 <= distinct.len() * (100 - percent),
            "{build}, {variant}: {cut:x?}"
        );
    }
}

/// Each case, how many of libunwindstack's frames must be found, and whether they reach a root. The
/// others lack a file, or stack memory, or have a call through a null pointer. `straddle_arm` is left
/// out: since Android 13 its code is blanked, so no call seems to come before its return addresses.
const PHONE_STACKS: &[(&str, usize, bool)] = &[
    ("art_quick_osr_stub_arm", 25, true),
    ("debug_frame_first_x86", 5, false),
    ("debug_frame_load_bias_arm", 8, true),
    ("eh_frame_bias_x86", 10, true),
    ("gnu_debugdata_arm", 2, false),
    ("jit_debug_arm", 76, false),
    ("jit_debug_x86", 69, false),
    ("offset_arm", 5, false),
    ("signal_fde_x86", 5, false),
    ("signal_load_bias_arm", 17, true),
    ("zlib_compress_arm", 8, true),
    ("zstd_compress_arm", 8, true),
];

fn the_stacks_of_phones_have_libunwindstacks_frames(it: &Sandbox) {
    let corpus = corpus("libunwindstack");
    for &(case, count, is_whole) in PHONE_STACKS {
        it.ok(&format!(
            "cp -rL {} .; chmod -R u+w {case}; gunzip -f {case}/*.gz",
            corpus.join(case).display()
        ));
        let (description, theirs) = phone_stack(it, case);
        let read = |name: &str| {
            let bytes = std::fs::read(it.path(case).join(name)).ok()?;
            // A stack starts with its address.
            Some(Bytes::from(bytes).slice(if name.starts_with("stack") { 8 } else { 0 }..))
        };
        let (ours, verdict) = replay(description.to_string().as_bytes(), read).unwrap();
        // libunwindstack moves an address back by up to four bytes, even that of an interrupted frame.
        let agree = ours.iter().zip(&theirs).all(|(ours, theirs)| ours.abs_diff(*theirs) <= 4);
        assert!(
            agree && (ours.len(), verdict == Verdict::Whole) == (count, is_whole),
            "{case}: {verdict:?} {ours:x?}, and not {theirs:x?}"
        );
    }
}

/// One of libunwindstack's cases, as `replay` takes it, and the address of each frame that it expects.
fn phone_stack(it: &Sandbox, case: &str) -> (Value, Vec<u64>) {
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let (text, is_arm) = (|name: &str| it.text(&format!("{case}/{name}")), case.ends_with("arm"));
    let bytes = |name: &str| std::fs::read(it.path(case).join(name)).unwrap_or_default();
    let names = match is_arm {
        true => "r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 ip sp lr pc",
        false => "eax ebx ecx edx esi edi ebp esp eip",
    };
    let listed = text("regs.txt");
    let value = |name: &str| {
        Some(hex(listed.lines().find_map(|it| it.strip_prefix(name)?.strip_prefix(": "))?))
    };
    let registers =
        (0..).zip(names.split(' ')).filter_map(|(number, name)| Some((number, value(name)?)));
    // A sampled pc has no Thumb bit.
    let registers: Vec<(u32, u64)> =
        registers.map(|(number, it)| (number, if number == 15 { it & !1 } else { it })).collect();
    let file_name = |path: &String| path[case.len() + 1..].to_owned();
    let stacks = it.files(&format!("{case}/stack*")).iter().map(file_name).collect::<Vec<_>>();
    let address = |name: &str| u64::from_le_bytes(*bytes(name).first_chunk().unwrap());
    let mut stacks: Vec<_> = stacks.into_iter().map(|name| (address(&name), name)).collect();
    stacks.sort();
    // The first stands for the kernel's copy, from the stack pointer on. The pages have it all.
    it.write(&format!("{case}/empty"), "");
    let memory = [(0, "empty".to_owned())].into_iter().chain(stacks);
    let memory: Vec<_> =
        memory.map(|(address, file)| json!({"address": address, "file": file})).collect();

    let (mut mappings, mut bases) = (Vec::new(), HashMap::new());
    let maps = text("maps.txt");
    for fields in maps.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
        let ((start, end), name) = (fields[0].split_once('-').unwrap(), fields[5]);
        let file = Some(name).filter(|name| bytes(name).starts_with(b"\x7fELF"));
        if fields[1].contains('x') {
            let (start, offset) = (hex(start), hex(fields[2]));
            bases.insert(name, start - file.map_or(0, |it| address_of_mapping(&bytes(it), offset)));
            mappings.push(json!({"start": start, "end": hex(end), "offset": offset, "path": name, "kind": "elf", "file": file}));
        }
    }
    // The JIT's files describe code at its own addresses. Each entry gives the place of one.
    for name in it.run(&format!("cd {case}; ls jit?.data")).stdout.lines() {
        let file = format!("{name}.elf");
        it.write(&format!("{case}/{file}"), &bytes(name)[8..]);
        let sections =
            it.ok(&format!("readelf -SW {case}/{file} | sed -n 's/.* .text  *//p'")).stdout;
        let fields: Vec<_> = sections.split_whitespace().collect();
        let (start, size) = (hex(fields[1]), hex(fields[3]));
        mappings.push(json!({"start": start, "end": start + size, "offset": start, "path": name, "kind": "elf", "file": file}));
    }
    let frames = text("output.txt");
    let frames = frames.lines().map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        hex(fields[2]) + bases.get(fields[3]).unwrap_or(&0)
    });
    let arch = if is_arm { "aarch64" } else { "x86_64" };
    let description = json!({"arch": arch, "is_32_bit": true, "registers": registers, "memory": memory, "mappings": mappings});
    (description, frames.collect())
}

/// The address that a 32-bit ELF file gives to `offset`, if its code is mapped from there.
fn address_of_mapping(file: &[u8], offset: u64) -> u64 {
    let field = |bytes: &[u8], at: usize| {
        u64::from(u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()))
    };
    let mut headers = file[field(file, 0x1c) as usize..].chunks(32).take(file[0x2c].into());
    let code = headers.find(|it| field(it, 0) == 1 && field(it, 24) & 1 == 1);
    code.map_or(offset, |code| offset + field(code, 8) - field(code, 4))
}
