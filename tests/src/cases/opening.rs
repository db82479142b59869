//! `ringtap open`, and `--open`. No site but a local copy of the Perfetto UI is ever reached.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::sys::signal::Signal;
use serde_json::Value;

use super::bad_input::refused;
use crate::harness::{Job, Reader, Sandbox, cases, number, skip, tool, wait_until};

cases![
    perfetto_shows_the_profile_from_any_port,
    perfetto_fetches_the_profile_from_its_own_port,
    only_the_viewer_gets_the_one_file,
    firefox_gets_its_own_json_as_it_is,
    samplys_json_gets_its_names,
    a_flame_graph_needs_no_site,
    the_browser_is_started_or_the_tunnel_named,
    a_recording_is_opened_and_keeps_its_status,
    what_cannot_be_shown_is_refused,
];

const NO_BROWSER: &str = "unset BROWSER DISPLAY WAYLAND_DISPLAY WSL_DISTRO_NAME SSH_CONNECTION";
const STACKS: &str = "baker;main;knead 7\nbaker;main;bake 3\n";

/// A ringtap that serves a profile.
pub struct Opened {
    job: Job,
    /// The address that it gives the browser.
    pub address: String,
    /// The host and port of its own server, and the path there that the address leads to.
    host: String,
    pub path: String,
}

impl Opened {
    pub fn new(it: &Sandbox, arguments: &str) -> Self {
        it.write("p.folded", STACKS);
        it.write("said", "");
        let job = it.start(&format!("{NO_BROWSER}; exec ./ringtap {arguments} 2>said"));
        wait_until("the server", || job.has_ended() || it.text("said").contains("until Ctrl-C"));
        let said = it.text("said");
        let address = said.split_once("in a browser: ").expect(&said).1.lines().next().unwrap();
        let plain = address.trim_end_matches('/').replace("%3A", ":").replace("%2F", "/");
        let ours = plain.rsplit_once("http://").unwrap().1;
        let (host, path) = ours.split_at(ours.find('/').unwrap());
        Self { job, address: address.to_owned(), host: host.to_owned(), path: path.to_owned() }
    }

    /// The head and the body of the answer to a request's first line and headers.
    fn ask(&self, line: &str, headers: &str) -> (String, Vec<u8>) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.host).unwrap(), Vec::new());
        write!(stream, "{line} HTTP/1.1\r\n{headers}\r\n").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let body =
            answer.split_off(answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
        (String::from_utf8(answer).unwrap(), body)
    }

    pub fn fetch(&self, path: &str) -> Vec<u8> {
        let (head, body) = self.ask(&format!("GET {path}"), &format!("Host: {}\r\n", self.host));
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
        body
    }

    fn ends_with_status(mut self, status: i32) {
        self.job.signal_group(Signal::SIGINT);
        self.job.wait().exits(status);
        assert!(TcpStream::connect(&self.host).is_err());
    }
}

/// Chromium, which waits for an address in `address`, and the address of its Perfetto UI.
fn chromium(it: &Sandbox) -> (Job, String) {
    tool("chromium");
    it.ok("rm -f address; mkfifo address; : >tracks");
    let job =
        it.start(&format!("exec {} - shot.png <>address >tracks", tool("perfetto-shot").display()));
    wait_until("the UI", || job.has_ended() || it.text("tracks").ends_with('\n'));
    assert!(!job.has_ended(), "perfetto-shot has failed");
    (job, it.text("tracks").trim().to_owned())
}

fn assert_shown(it: &Sandbox, mut browser: Job, opened: Opened) {
    it.write("address", format!("{}\n", opened.address));
    browser.wait().exits(0);
    assert!(it.text("tracks").contains("chain"), "{}", it.text("tracks"));
    opened.ends_with_status(0);
    assert!(it.text("said").contains("the browser has the profile"));
}

fn record(it: &Sandbox) {
    it.build("chain");
    it.ok("./ringtap record -o p.data -- ./chain 50");
}

fn perfetto_shows_the_profile_from_any_port(it: &Sandbox) {
    let (browser, ui) = chromium(it);
    record(it);
    assert_shown(it, browser, Opened::new(it, &format!("open p.data --ui {ui} --port 0")));
}

/// No other case may use that port.
fn perfetto_fetches_the_profile_from_its_own_port(it: &Sandbox) {
    if TcpListener::bind("127.0.0.1:9001").is_err() {
        skip("port 9001 is taken");
    }
    let (browser, ui) = chromium(it);
    record(it);
    let opened = Opened::new(it, &format!("open p.data --ui {ui}"));
    assert!(opened.address.starts_with(&format!("{ui}/#!/?url=http://127.0.0.1:9001/")));
    let second = Opened::new(it, &format!("open p.data --ui {ui}"));
    assert_ne!(second.host, opened.host);
    second.ends_with_status(0);
    assert_shown(it, browser, opened);

    let (mut browser, other_ui) = chromium(it);
    let opened = Opened::new(it, "open p.data");
    let address = opened.address.strip_prefix("https://ui.perfetto.dev/").unwrap();
    it.write("address", format!("{other_ui}/{address}\n"));
    browser.wait().exits(1).says("Could not load local trace");
    opened.ends_with_status(0);
    assert!(it.text("said").contains(&format!("refused the profile to {other_ui}")));
}

fn only_the_viewer_gets_the_one_file(it: &Sandbox) {
    let opened = Opened::new(it, "open p.folded --viewer firefox");
    assert!(
        opened
            .address
            .starts_with("https://profiler.firefox.com/from-url/http%3A%2F%2F127.0.0.1%3A")
    );
    let (path, directory) = (&opened.path, opened.path.strip_suffix("p.json").unwrap());
    let (host, viewer) = (format!("Host: {}\r\n", opened.host), "https://profiler.firefox.com");
    let from = |origin: &str| format!("{host}Origin: {origin}\r\n");

    let (head, body) = opened.ask(&format!("GET {path}"), &from(viewer));
    assert!(head.contains(&format!("Access-Control-Allow-Origin: {viewer}\r\n")), "{head}");
    let profile: Value = serde_json::from_slice(&body).unwrap();
    assert!(profile["threads"].is_array() && profile.to_string().contains("knead"));
    let preflight = from(viewer) + "Access-Control-Request-Private-Network: true\r\n";
    let (head, _) = opened.ask(&format!("OPTIONS {path}"), &preflight);
    assert!(head.contains("Allow-Private-Network: true") && head.contains(viewer), "{head}");

    let refusals = [
        (format!("GET {path}"), from("https://ui.perfetto.dev"), 403),
        (format!("GET {path}"), from(&format!("{viewer}.example")), 403),
        (format!("OPTIONS {path}"), from("null"), 403),
        (format!("GET {path}"), "Host: rebound.example\r\n".to_owned(), 403),
        (format!("GET {path}"), String::new(), 403),
        (format!("PUT {path}"), from(viewer), 405),
        ("GET /".to_owned(), from(viewer), 404),
        ("GET /p.json".to_owned(), from(viewer), 404),
        (format!("GET {directory}"), from(viewer), 404),
        (format!("GET {directory}../p.folded"), from(viewer), 404),
        ("GET".to_owned(), host.clone(), 400),
    ];
    for (line, headers, status) in refusals {
        let (head, body) = opened.ask(&line, &headers);
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{line}\n{headers}\n{head}");
        assert!(body.is_empty() && !head.contains("Access-Control"), "{line}\n{headers}\n{head}");
    }
    assert_ne!(Opened::new(it, "open p.folded --viewer firefox").path, opened.path);
}

fn firefox_gets_its_own_json_as_it_is(it: &Sandbox) {
    it.write("p.folded", STACKS);
    it.ok("./ringtap convert p.folded -o plain.json; sed -i 's/^{/{\"unknown\":1,/' plain.json; gzip -k plain.json");
    let opened = Opened::new(it, "open plain.json.gz --ui http://localhost:4242/profiler");
    assert!(opened.address.starts_with("http://localhost:4242/profiler/from-url/"));
    assert_eq!(opened.fetch(&opened.path), it.text("plain.json").as_bytes());

    let opened = Opened::new(it, "open plain.json --viewer perfetto --port 0");
    it.write("got.pftrace", opened.fetch(&format!("{}/plain.pftrace", opened.path)));
    assert_eq!(number(&it.path("got.pftrace"), "select count(*) from perf_sample"), 10.0);
}

fn samplys_json_gets_its_names(it: &Sandbox) {
    record(it);
    it.ok(&format!("{} import --save-only -o bare.json p.data", tool("samply").display()));
    let opened = Opened::new(it, "open bare.json");
    let served = String::from_utf8(opened.fetch(&opened.path)).unwrap();
    assert!(served.contains(r#""middle""#) && served.contains(r#""symbolicated":true"#));
}

fn a_flame_graph_needs_no_site(it: &Sandbox) {
    let opened = Opened::new(it, "open p.folded --viewer flamegraph --focus knead");
    assert_eq!(opened.address, format!("http://{}{}", opened.host, opened.path));
    let picture = String::from_utf8(opened.fetch(&opened.path)).unwrap();
    assert!(picture.contains("<svg") && picture.contains("knead") && !picture.contains(">bake<"));

    it.write("drawn.svg", &picture);
    let opened = Opened::new(it, "open drawn.svg");
    assert_eq!(opened.fetch(&opened.path), picture.as_bytes());
    it.run("./ringtap open drawn.svg --viewer firefox").exits(2).says("drawn from");
}

fn the_browser_is_started_or_the_tunnel_named(it: &Sandbox) {
    it.write("p.folded", STACKS);
    it.write("my browser", "#!/bin/sh\necho \"$@\" >new; mv new visited\n");
    it.ok("chmod +x 'my browser'; cp 'my browser' xdg-open");
    let open = |variables: &str| {
        it.ok("rm -f visited");
        let mut job = it.start(&format!(
            "{NO_BROWSER}; PATH=$PWD:$PATH {variables} exec ./ringtap open p.folded --port 0"
        ));
        job.wait_for_stderr("until Ctrl-C");
        job.signal(Signal::SIGTERM);
        job.wait().exits(0).says("no longer served")
    };
    let ssh = "SSH_CONNECTION='192.0.2.1 50000 192.0.2.7 2222' USER=ada SUDO_USER=";
    let launches = [
        (format!("{ssh} BROWSER='./my browser'"), ""),
        ("BROWSER='absent:false:xdg-open --tab=%s'".to_owned(), "--tab="),
        ("DISPLAY=:99".to_owned(), ""),
    ];
    for (variables, prefix) in launches {
        let run = open(&variables);
        it.wait_for("visited");
        run.says(&format!("opened {}", it.text("visited").strip_prefix(prefix).unwrap()));
    }
    open("BROWSER=absent").says("does not start").says("open this in a browser");
    let run = open(&format!("{ssh} DISPLAY=:99"));
    let port = run.stderr.split_once("127.0.0.1:").unwrap().1.split_once('/').unwrap().0.to_owned();
    run.says(&format!("ssh -N -L {port}:127.0.0.1:{port} -p 2222 ada@192.0.2.7\n"));
    assert!(!it.path("visited").exists());
}

fn a_recording_is_opened_and_keeps_its_status(it: &Sandbox) {
    it.build("chain");
    let opened =
        Opened::new(it, "record --open --port 0 --stats stats.json -- sh -c './chain 50; exit 3'");
    it.write("got.pftrace", opened.fetch(&format!("{}/perf.pftrace", opened.path)));
    assert_eq!(it.read(Reader::Perfetto, "got.pftrace").samples.len(), it.stat("/samples"));
    opened.ends_with_status(3);
}

fn what_cannot_be_shown_is_refused(it: &Sandbox) {
    it.write("p.folded", STACKS);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let on_taken_port = format!("open p.folded --port {}", taken.local_addr().unwrap().port());
    let mistakes = [
        ("open absent.data", 1, "cannot read absent.data"),
        ("open p.folded --focus absent --port 0", 1, "no sample of"),
        ("open p.folded --ui ui.example", 2, "such as http://"),
        ("open p.folded --viewer flamegraph --ui http://localhost", 2, "leave out --ui"),
        (&on_taken_port, 1, "give --port another"),
        ("record --open -o p.dot -- touch ran", 2, "add -o NAME.pftrace"),
        ("record --viewer firefox -- touch ran", 2, "add --open"),
        ("record --open --rotate 5 -- touch ran", 2, "--rotate"),
        ("android -a --open -o folded:-", 2, "add -o NAME.pftrace"),
    ];
    for (arguments, status, message) in mistakes {
        refused(it, &format!("{NO_BROWSER}; PATH=$PWD ./ringtap {arguments}"))
            .exits(status)
            .says(message);
    }
}
