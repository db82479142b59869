//! Each thing that can be wrong with a phone or a request has its own message.

use super::bad_input::refused;
use crate::harness::{Sandbox, cases};

cases![
    a_missing_or_unready_device_is_named,
    app_profilers_other_options_get_a_hint,
    what_a_phone_lacks_is_named
];

/// A real adb would need hardware for these states.
fn a_missing_or_unready_device_is_named(it: &Sandbox) {
    let record = "unset ANDROID_SERIAL; PATH=$PWD ./ringtap android -a";
    refused(it, record).exits(1).says("cannot run adb").says("platform tools");
    let listings = [
        ("", "", "USB debugging"),
        (
            "one\\tdevice\\ntwo\\toffline",
            "",
            "several devices (one, two): choose one with --serial",
        ),
        ("one\\tdevice", "--serial two", "no device called \"two\""),
        ("one\\tdevice\\ntwo\\toffline", "--serial two", "two is offline"),
        ("one\\tunauthorized\\r", "", "one is unauthorized: unlock it"),
        ("one\\tno permissions", "", "adb says \"no permissions\""),
    ];
    for (listing, options, message) in listings {
        it.write(
            "adb",
            format!("#!/bin/sh\nprintf 'List of devices attached\\n{listing}\\n\\n'\n"),
        );
        it.ok("chmod +x adb");
        refused(it, &format!("{record} {options}")).exits(1).says(message);
    }
}

fn app_profilers_other_options_get_a_hint(it: &Sandbox) {
    let mistakes = [
        ("-p org.example.app -a .MainActivity", "--activity .MainActivity"),
        ("-p org.example.app -t .CartTest", "am instrument"),
        ("-p org.example.app -lib absent", "\"absent\" for --symbol-paths"),
        ("-p org.example.app -r '--no-unwind'", "never stored"),
        ("--app org.example.app --setenv A=b", "add --launch"),
        ("--app org.example.app --launch --setenv 'A;B=b'", "letters, digits"),
        ("-a --rotate 5", "only on the phone itself"),
        ("-a --route run-as", "--app"),
        ("", "nothing to record"),
    ];
    for (options, hint) in mistakes {
        refused(it, &format!("PATH=$PWD ./ringtap android {options}")).exits(2).says(hint);
    }
}

fn what_a_phone_lacks_is_named(it: &Sandbox) {
    let phone = it.phone(
        "",
        "release 13 denying-su; mount -t tmpfs -o size=40m,uid=2000,mode=771 none /data/local/tmp",
    );
    let refuses = |options: &str, message: &str| {
        it.write("perf.data", "earlier");
        phone.run(&format!("./ringtap android --duration 1 {options}")).exits(1).says(message);
        assert_eq!(it.text("perf.data"), "earlier");
    };
    let set = |name: &str, value: &str| {
        phone.shell(&format!("rm -f /dev/properties/{name}; echo {value} >/dev/properties/{name}"))
    };
    refuses("--app org.example", "\"org.example\" is not installed");
    refuses("--app 'a; touch /tmp/ran'", "is not installed");
    refuses("--root -a", "su denied root");
    refuses("--app org.example.closed", "<profileable android:shell=\"true\"/>");
    refuses("--app org.example.profileable --route run-as", "the app is not debuggable");
    refuses(
        "--app org.example.profileable --route traced-perf --call-graph fp",
        "it does not support --call-graph fp",
    );
    refuses(
        "--app org.example.profileable --no-deep-copy",
        "the simpleperf route does not support --no-deep-copy",
    );
    let debuggable = "--app org.example.debuggable";
    refuses(
        &format!("{debuggable} --activity '$(touch /tmp/ran)`touch /tmp/ran`'"),
        "{$(touch /tmp/ran)`touch /tmp/ran`} does not exist",
    );
    refuses(&format!("{debuggable} --launch --setenv A=b"), "--setenv cannot reach");
    refuses(
        &format!("{debuggable} -e 'none; touch /tmp/ran'"),
        "unknown event \"none; touch /tmp/ran\"",
    );
    refuses(&format!("{debuggable} --device-binary ringtap"), "cannot run the device binary");
    phone.shell("[ ! -e /tmp/ran ]");
    phone.assert_clean();

    phone.shell("cat /dev/zero >/data/local/tmp/filler || true");
    refuses(debuggable, "/data on the phone is full");
    it.ok("rm -r device");
    refuses(debuggable, "tools/build-device arm64");
    set("ro.product.cpu.abi", "armeabi-v7a");
    refuses(&format!("{debuggable} --route run-as"), "only 32-bit code (armeabi-v7a)");
    set("ro.build.version.sdk", "30");
    refuses("--app org.example.profileable --route traced-perf", "it needs Android 13");
    assert!(
        phone.shell("/data/local/tmp/ringtap doctor").stdout.contains("record your own programs")
    );
}
