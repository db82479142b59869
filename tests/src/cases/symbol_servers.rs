//! debuginfod, Breakpad's symbols, and the cache.

use std::fmt::Write;
use std::fs::{self, File};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use super::symbolizing::{assert_agrees, assert_inlined, build};
use crate::harness::{Sandbox, SymbolServer, cases, skip, tool};

cases![
    debuginfod_is_asked_once,
    breakpad_symbols_come_from_a_server_or_a_directory,
    only_a_server_that_was_named_is_asked,
    a_bad_server_costs_one_warning_and_leaves_nothing_in_the_cache,
    a_passing_fault_is_retried,
    a_file_that_keeps_failing_does_not_cost_the_others,
    the_cache_drops_what_was_used_longest_ago,
];

const BUILD_ID: &str = "000102030405060708090a0b0c0d0e0f10111213";
const DEBUG_ID: &str = "030201000504070608090A0B0C0D0E0F0";
const SYMBOLIZE: &str = "./ringtap symbolize p.data --symbol-cache cache";

/// A recording of a stripped `app`, which has [`BUILD_ID`].
fn record(it: &Sandbox) {
    build(it, &format!("-static -Wl,--build-id=0x{BUILD_ID}"));
    it.record("./app");
}

fn debuginfod_path() -> String {
    format!("/buildid/{BUILD_ID}/debuginfo")
}

/// The server listens on every interface, so it gets a network that has only loopback.
fn debuginfod_is_asked_once(it: &Sandbox) {
    for name in ["debuginfod", "dwz", "ip", "curl"] {
        tool(name);
    }
    if it.run("unshare -rn true").status != 0 {
        skip("it needs a network namespace");
    }
    record(it);
    it.compile("gcc", "-static -s $W/chain.c -o chain");
    it.write(
        "serve",
        format!(
            "ip link set lo up
            env -u DEBUGINFOD_URLS debuginfod -F -p 8002 -c 1 -d index.sqlite full 2>server.log &
            trap \"kill $!\" EXIT
            scanned() {{ curl -sf --noproxy '*' -o /dev/null $DEBUGINFOD_URLS/buildid/$1/debuginfo; }}
            common=$(readelf -n full/common | awk '/Build ID/ {{ print $3 }}')
            until scanned {BUILD_ID} && scanned $common; do kill -0 $!; ((SECONDS < 60)); sleep 0.05; done
            \"$@\""
        ),
    );
    it.record("sh -c './app; ./chain 20'");
    it.ok("cd full; cp app twin; dwz -m common -M /nowhere/common app twin; rm twin ../app");
    let alone = "DEBUGINFOD_URLS=http://127.0.0.1:8002 unshare -rn";
    let said = assert_inlined(it, &format!("{alone} bash -e serve {SYMBOLIZE}"));
    assert!(
        said.contains("no debug information; not on the server http://127.0.0.1:8002"),
        "{said}"
    );
    assert_eq!(it.files("cache/*").len(), 2);
    let said = assert_inlined(it, &format!("{alone} {SYMBOLIZE}"));
    assert!(said.contains("server unreachable"), "{said}");
}

/// What dump_syms would write, from the answers of nm and addr2line, with a record for each byte.
fn breakpad_symbols(it: &Sandbox, base: u64) -> String {
    fn index(known: &mut Vec<String>, text: &String) -> usize {
        known.extend(Some(text.clone()).filter(|_| !known.contains(text)));
        known.iter().position(|it| it == text).unwrap()
    }
    let (mut files, mut origins, mut records) = (Vec::new(), Vec::new(), String::new());
    for symbol in it.ok("nm -S -n full/app | grep -E '^\\w+ \\w+ [Tt] '").stdout.lines() {
        let [start, size, _, name] = symbol.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let [start, size] = [start, size].map(|it| u64::from_str_radix(it, 16).unwrap());
        let lines = it.addr2line("full/app", start..start + size);
        if lines.is_empty() {
            writeln!(records, "PUBLIC {:x} 0 {name}", start - base).unwrap();
            continue;
        }
        writeln!(records, "FUNC {:x} {size:x} 0 {name}", start - base).unwrap();
        for (address, lines) in lines.iter().map(|it| (it.0 - base, it.1)) {
            for (depth, pair) in lines.windows(2).rev().enumerate() {
                let (origin, file) =
                    (index(&mut origins, &pair[0].0), index(&mut files, &pair[1].1));
                writeln!(records, "INLINE {depth} {} {file} {origin} {address:x} 1", pair[1].2)
                    .unwrap();
            }
            writeln!(records, "{address:x} 1 {} {}", lines[0].2, index(&mut files, &lines[0].1))
                .unwrap();
        }
    }
    let list = |kind: &str, texts: &[String]| -> String {
        texts.iter().enumerate().map(|(at, text)| format!("{kind} {at} {text}\n")).collect()
    };
    let (files, origins) = (list("FILE", &files), list("INLINE_ORIGIN", &origins));
    format!("MODULE Linux x86_64 {DEBUG_ID} app\n{files}{origins}{records}")
}

fn breakpad_symbols_come_from_a_server_or_a_directory(it: &Sandbox) {
    for flags in ["-no-pie", "-fuse-ld=lld -no-pie", "-fuse-ld=lld -pie"] {
        build(it, &format!("-gdwarf-4 -Wl,--build-id=0x{BUILD_ID} {flags}"));
        it.ok("mv app 'a b?c#d%'");
        it.record("-o p.pb.gz './a b?c#d%'");
        let base = it.ok("readelf -lW full/app | awk '/LOAD/ { print $3; exit }'").stdout;
        it.write(
            "app.sym",
            breakpad_symbols(it, u64::from_str_radix(&base.trim()[2..], 16).unwrap()),
        );
        it.ok(&format!(
            "rm -rf cache a\\ *; gzip -kf app.sym; mkdir -p 'store/a b?c#d%/{DEBUG_ID}'
            cp app.sym 'store/a b?c#d%/{DEBUG_ID}/a b?c#d%.sym'"
        ));
        assert_inlined(it, &format!("{SYMBOLIZE} --breakpad-symbol-server store"));
        assert!(it.text("p.folded").contains(";_start;"));
        assert_inlined(it, "./ringtap symbolize p.pb.gz --symbol-paths app.sym");
    }
    let path = format!("/symbols/a%20b%3Fc%23d%25/{DEBUG_ID}/a%20b%3Fc%23d%25.sym");
    let server = SymbolServer::with_file(path.clone(), fs::read(it.path("app.sym.gz")).unwrap());
    for _ in 0..2 {
        assert_inlined(
            it,
            &format!("{SYMBOLIZE} --breakpad-symbol-server {}/symbols/ -o p.pftrace", server.url),
        );
    }
    assert_eq!(server.requests().iter().filter(|it| **it == path).count(), 1);
    assert_agrees(it, "p.pftrace", "a b?c#d%", "full/app");
    assert_inlined(it, &format!("{SYMBOLIZE} --symbol-paths app.sym"));
}

fn only_a_server_that_was_named_is_asked(it: &Sandbox) {
    record(it);
    let server = SymbolServer::with_file(debuginfod_path(), fs::read(it.path("full/app")).unwrap());
    let (url, options) = (&server.url, "--symbol-cache cache --source-lines");
    it.ok(&format!("DEBUGINFOD_URLS={url} ./ringtap record {options} -o p.folded ./app"));
    it.ok(&format!("{SYMBOLIZE} -o p.folded"));
    assert_eq!(server.requests(), [""; 0]);
    assert_inlined(it, &format!("{SYMBOLIZE} --debuginfod {url} --symbol-paths full"));
    assert!(!server.requests().contains(&debuginfod_path()));

    it.ok(&format!(
        "./ringtap record {options} --debuginfod {url} -o lines.pftrace ./app; rm -r cache"
    ));
    assert_inlined(it, "./ringtap convert lines.pftrace");
    assert_inlined(it, &format!("DEBUGINFOD_URLS={url} ./ringtap convert p.pftrace {options}"));
    let report = it.ok(&format!("./ringtap report p.data --symbol-cache other --debuginfod {url}"));
    assert!(report.stdout.contains("caller"), "{report:?}");
}

fn a_bad_server_costs_one_warning_and_leaves_nothing_in_the_cache(it: &Sandbox) {
    record(it);
    it.compile("gcc", "-static -g $W/chain.c -o other; strip other -o chain");
    it.record("sh -c './app; ./chain 20'");
    let [right, other] = ["full/app", "other"].map(|name| fs::read(it.path(name)).unwrap());
    let whole = |content: &[u8]| SymbolServer::response(Some(content));
    let answers = [
        (Vec::new(), "server unreachable", 3, 1),
        (status("403 Forbidden"), "refused by the server", 1, 1),
        (status("503 Unavailable"), "refused by the server", 3, 1),
        (whole(&right)[..5000].to_vec(), "a damaged file at", 3, 1),
        (whole(&right[..5000]), "a damaged file at", 3, 1),
        (whole(b"<html>Please log in</html>"), "a damaged file at", 1, 0),
        (whole(&other), "a file with another build id at", 1, 0),
    ];
    for (answer, reason, attempts, warnings) in answers {
        let is_dead = answer.is_empty();
        let server = SymbolServer::start(move |path| {
            if is_dead || path == debuginfod_path() {
                answer.clone()
            } else {
                SymbolServer::response(None)
            }
        });
        let url = server.url.replace("//", "//me:secret@");
        let said = it
            .ok(&format!("{SYMBOLIZE} --debuginfod {url} -o p.folded -o p.txt"))
            .says(reason)
            .stderr;
        assert_eq!(said.matches("warning").count(), warnings, "{said}");
        assert!(!said.contains("secret") && it.files("cache/*").is_empty(), "{said}");
        let mut requests = server.requests();
        requests.retain(|path| is_dead || *path == debuginfod_path());
        assert_eq!(requests.len(), attempts, "{said}");
    }
}

fn status(line: &str) -> Vec<u8> {
    format!("HTTP/1.1 {line}\r\nConnection: close\r\n\r\n").into()
}

fn a_passing_fault_is_retried(it: &Sandbox) {
    record(it);
    let file = fs::read(it.path("full/app")).unwrap();
    let whole = SymbolServer::response(Some(&file));
    let without_length = [&status("200 OK"), &file[..5000]].concat();
    for faults in [
        vec![Vec::new(), whole[..5000].to_vec()],
        vec![without_length, status("502 Bad Gateway")],
        vec![status("429 Too Many Requests\r\nRetry-After: 1")],
    ] {
        let (whole, asked) = (whole.clone(), AtomicUsize::new(0));
        let server = SymbolServer::start(move |path| match path == debuginfod_path() {
            true => faults.get(asked.fetch_add(1, Ordering::Relaxed)).unwrap_or(&whole).clone(),
            false => SymbolServer::response(None),
        });
        let said =
            assert_inlined(it, &format!("rm -rf cache; {SYMBOLIZE} --debuginfod {}", server.url));
        assert!(!said.contains("warning"), "{said}");
    }
}

fn a_file_that_keeps_failing_does_not_cost_the_others(it: &Sandbox) {
    build(it, &format!("-static -Wl,--build-id=0x{BUILD_ID}"));
    it.compile("gcc", "-static -s -Wl,--build-id=0x0123456789abcdef $W/chain.c -o chain");
    it.record("sh -c './chain 20; ./app'");
    let whole = SymbolServer::response(Some(&fs::read(it.path("full/app")).unwrap()));
    let server = SymbolServer::start(move |path| match path {
        "/buildid/0123456789abcdef/debuginfo" => whole[..5000].to_vec(),
        _ if path == debuginfod_path() => whole.clone(),
        _ => SymbolServer::response(None),
    });
    let said = assert_inlined(it, &format!("{SYMBOLIZE} --debuginfod {}", server.url));
    assert!(said.contains("the download for chain broke off"), "{said}");
}

fn the_cache_drops_what_was_used_longest_ago(it: &Sandbox) {
    record(it);
    it.ok("mkdir cache");
    let files = ["build-id-01.sym", "build-id-02.sym", "the user's"];
    for (days, name) in (1..).zip(files) {
        let file = File::create(it.path("cache").join(name)).unwrap();
        file.set_len(9 << 30).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    }
    let kept = format!("cache/build-id-{BUILD_ID}.debuginfo");
    it.write(&kept, "damaged");
    let server = SymbolServer::with_file(debuginfod_path(), fs::read(it.path("full/app")).unwrap());
    assert_inlined(it, &format!("{SYMBOLIZE} --debuginfod {}", server.url));
    it.ok(&format!("cmp {kept} full/app"));
    assert_eq!(files.map(|name| it.path("cache").join(name).exists()), [true, false, true]);

    let command =
        format!("./ringtap symbolize p.data --symbol-cache app/cache --debuginfod {}", server.url);
    assert!(assert_inlined(it, &command).contains("cannot keep downloads"));
}
