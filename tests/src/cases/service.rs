//! The Debian package, and its systemd unit.

use crate::harness::{Reader, Sandbox, cases, device_binary, need_root, package, tool};

use super::CHAIN;

cases![
    systemd_accepts_the_packages_unit,
    the_package_installs_on_a_fresh_debian_and_records,
    the_units_capabilities_are_enough,
];

fn build_package(it: &Sandbox, abi: &str) {
    let (build, binary) = (tool("build-deb"), device_binary(abi));
    it.ok(&format!("PATH=$PWD:$PATH {} {abi} {} ringtap.deb", build.display(), binary.display()));
}

fn own_abi() -> &'static str {
    if cfg!(target_arch = "aarch64") { "arm64" } else { "x86_64" }
}

fn systemd_accepts_the_packages_unit(it: &Sandbox) {
    build_package(it, own_abi());
    it.ok("dpkg-deb -x ringtap.deb root; cp -rn /lib/systemd/system/*.target root/usr/lib/systemd/system");
    let analyze = tool("systemd-analyze");
    let verify = format!("{} verify --root=root --man=no --recursive-errors=no", analyze.display());
    assert_eq!(it.ok(&format!("{verify} ringtap.service")).stderr, "");
    it.run(&format!("rm root/usr/bin/ringtap; {verify} ringtap.service")).exits(1);
}

fn the_package_installs_on_a_fresh_debian_and_records(it: &Sandbox) {
    need_root();
    build_package(it, own_abi());
    it.compile("gcc", "-static $W/chain.c -o chain");
    let mirror = "$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)";
    it.ok(&format!(
        "{} --quiet --variant=essential bookworm root {mirror}; cp ringtap.deb chain root",
        tool("mmdebstrap").display()
    ));
    it.write(
        "root/script",
        "dpkg -i ringtap.deb
         ringtap record -o p.folded ./chain; dpkg --purge ringtap; ! ls /usr/bin/ringtap",
    );
    it.ok("unshare --mount sh -ec 'mount -t proc none root/proc; mount -t sysfs none root/sys; chroot root sh -e script'");
    it.read(Reader::Folded, "root/p.folded").assert_chain(CHAIN);
}

/// What the guest's init does to become systemd, with the package unpacked.
const BOOT: &str = "
    mkdir /new; mount -t tmpfs -o mode=755 none /new; cd /new
    cp -a /share/systemd/. /share/package/. .; cp /bin/busybox /share/check usr/bin
    mkdir -p dev proc sys run tmp var/tmp job share home/shop
    for it in bin sbin lib; do [ -e $it ] || ln -s usr/$it $it; done
    cp /etc/passwd etc; echo root:x:0: >etc/group; echo ID=debian >etc/os-release
    printf %032d 1 >etc/machine-id # or else systemd asks its questions of a first boot
    cp /share/check.service usr/lib/systemd/system; cp /share/deep /share/chain home/shop
    chown -R 2000 home/shop; chmod -R 700 home/shop
    for it in dev proc sys job share; do mount --move /$it $it; done
    exec switch_root /new /usr/lib/systemd/systemd --unit=check.service";

/// Records another user's programs with the package as it is, and then with the unit alone on a kernel
/// that knows no higher level than 2. One program is deleted before the recorder starts.
const CHECK: &str = r#"#!/bin/busybox sh
    exec >>/job/stdout 2>>/job/stderr
    trap 'echo $? >/job/status; journalctl -u ringtap -o cat; sync; poweroff -nf' EXIT
    set -e
    /bin/busybox --install -s /usr/sbin; PATH=/usr/bin:/usr/sbin
    sed -i 's/-f 19/-f 200 --stats stats.json/' /etc/default/ringtap
    record() {
        cp -a /home/shop/chain /home/shop/old
        systemd-run -q --unit=old --uid=2000 -p Type=exec /home/shop/old 900000
        rm /home/shop/old
        systemctl start ringtap
        until [ "$(journalctl -u ringtap | grep -c 'recording;')" = "$2" ]; do systemctl -q is-active ringtap; sleep 1; done
        systemd-run -q --unit=shop --uid=2000 -p Type=exec /home/shop/deep 30
        while systemctl -q is-active shop; do sleep 1; done
        systemctl stop ringtap old
        mkdir "/share/$1"; mv /var/lib/ringtap/machine.* /var/lib/ringtap/stats.json "/share/$1"
    }
    record debian 1
    rm -r /usr/lib/systemd/system/ringtap.service.d; systemctl daemon-reload
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    record upstream 2
"#;

fn the_units_capabilities_are_enough(it: &Sandbox) {
    build_package(it, "arm64");
    it.ok(&format!(
        "dpkg-deb -x ringtap.deb package; cp -a {} systemd",
        package("trixie", "systemd")
    ));
    ["chain", "deep"].iter().for_each(|name| it.build_for_guest(name, ""));
    it.write("check", CHECK);
    it.write("check.service", "[Service]\nExecStart=/bin/busybox sh /usr/bin/check\n");
    let said = it.in_guest_with("GUEST_AS_INIT=1", BOOT).stdout;
    // busybox has no unwind tables, and emulation is slow.
    let expected = ["/usr/bin/busybox", "the rings", "lack of time"];
    let is_expected = |line: &str| expected.iter().any(|it| line.contains(it));
    assert!(said.lines().filter(|it| it.contains("warning")).all(is_expected), "{said}");
    for kernel in ["debian", "upstream"] {
        it.ok(&format!("cp {kernel}/stats.json ."));
        assert!(it.stat("/deep_copy/stacks") > 0, "{said}");
        let stacks = |service: &str| {
            let label = format!("--label service_name={service}");
            it.ok(&format!("./ringtap convert {kernel}/machine.* {label} -o p.folded"));
            it.read(Reader::Folded, "p.folded")
        };
        stacks("old").assert_chain(CHAIN);
        assert!(stacks("shop").samples.iter().any(|it| it.has("main") && it.user.len() > 300));
        it.ok(&format!("./ringtap report {kernel}/machine.* -n 0 | grep el0_svc"));
    }
}
