//! The static binaries, and all that must not be tried on the host, on an emulated arm64 machine.

use super::CHAIN;
use crate::harness::{Reader, Run, Sandbox, cases, missing, repository, tool};

cases![arm64_records_whole_stacks, the_static_x86_64_binary_records];

fn install_device_binary(it: &Sandbox, abi: &str) {
    let binary = repository().join("target/device").join(abi).join("ringtap");
    std::fs::copy(binary, it.path("ringtap")).unwrap_or_else(|_| missing("the device binary"));
}

pub fn build_for_guest(it: &Sandbox, name: &str, flags: &str) {
    it.compile("aarch64-linux-gnu-gcc", &format!("-static {flags} $W/{name}.c -o {name}"));
}

/// Runs a shell script as root in the guest, in the sandbox's directory.
pub fn in_guest(it: &Sandbox, script: &str) -> Run {
    tool("qemu-system-aarch64");
    install_device_binary(it, "arm64");
    std::fs::write(it.path("script"), script).unwrap();
    it.ok(&format!("{} run . -- sh -e script", tool("guest").display()))
}

fn arm64_records_whole_stacks(it: &Sandbox) {
    build_for_guest(it, "chain", "");
    in_guest(
        it,
        "./ringtap record -f 500 -o p.data -o p.pftrace --stats stats.json sh -c './chain 1000; true'",
    );
    it.ok("rm chain");
    for profile in &it.all_readers()[1..] {
        assert_eq!(profile.samples.len(), it.stat("/samples"), "{}", profile.source);
        for sample in profile.assert_chain(CHAIN) {
            assert!(sample.user.last().unwrap().ends_with("start"), "{sample:?}"); // samply drops the _
        }
        assert!(
            profile.samples.iter().any(|it| it.kernel.iter().any(|it| it == "el0t_64_sync")),
            "{}",
            profile.source
        );
    }
}

fn the_static_x86_64_binary_records(it: &Sandbox) {
    install_device_binary(it, "x86_64");
    assert!(!it.ok("readelf -dl ringtap").stdout.contains("NEEDED"));
    it.build("chain");
    it.record("./chain");
    it.read(Reader::Simpleperf, "p.data").assert_chain(CHAIN);
}
