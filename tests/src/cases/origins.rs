//! Where inputs come from: URLs, gzip and zip. gzip, Info-ZIP and Node pack and serve them.

use std::fs;

use crate::harness::{Job, Run, Sandbox, cases, tool, wait_until};

cases![
    a_url_is_fetched_as_pprof_does,
    a_servers_failure_is_named,
    https_trusts_the_named_authority,
    a_cut_gzip_gives_what_it_holds,
    every_profile_in_a_zip_is_merged,
    a_cut_zip_gives_what_it_holds,
    an_unusable_archive_is_refused,
    a_bomb_is_refused,
    mutated_archives_end_cleanly,
];

const STACKS: &str = "baker;main;bake 3\nbaker;main;knead 7\n";

/// Converts `input` into sorted folded stacks on standard output.
fn convert(it: &Sandbox, variables: &str, input: &str) -> Run {
    it.run(&format!("set -o pipefail; {variables} ./ringtap convert {input} -o folded:- | sort"))
}

#[track_caller]
fn assert_gives(it: &Sandbox, input: &str, stacks: &str) -> Run {
    let run = convert(it, "", input).exits(0);
    assert_eq!(run.stdout, stacks, "{input}");
    run
}

/// The server, and its addresses for http and https.
fn serve(it: &Sandbox) -> (Job, [String; 2]) {
    it.write("p.folded", STACKS);
    it.write("ports", "");
    let job = it.start(&format!("exec {} $W/server.js >ports", tool("node").display()));
    wait_until("the server", || job.has_ended() || it.text("ports").ends_with('\n'));
    let ports = it.text("ports");
    let (plain, secure) = ports.trim().split_once(' ').unwrap();
    (job, [plain, secure].map(|port| format!("127.0.0.1:{port}")))
}

fn a_url_is_fetched_as_pprof_does(it: &Sandbox) {
    let (_server, [host, secure]) = serve(it);
    it.ok("gzip -k p.folded");
    assert_gives(it, &format!("http://{host}/p.folded"), STACKS);
    assert_gives(it, &format!("'{host}/moved?to=p.folded.gz'"), STACKS);
    assert_gives(it, &format!("{host}/hangs-up"), "baker;main;bake 3\n").says("is missing");
    // The time that is asked for does not count as silence, and loopback goes past a proxy.
    let variables = format!("RINGTAP_HTTP_TIMEOUT=1 ALL_PROXY=http://{secure} NO_PROXY=");
    let run = convert(it, &variables, &format!("'{host}?seconds=2'")).exits(0).says("waiting 2 s");
    assert_eq!(run.stdout, STACKS);
}

fn a_servers_failure_is_named(it: &Sandbox) {
    let (server, [host, _]) = serve(it);
    let failures = [
        ("absent", "", "404 Not Found"),
        ("busy", "", "500 Internal Server Error: profiling already in use"),
        ("moved", "", "redirects more than 10 times"),
        ("silent", "RINGTAP_HTTP_TIMEOUT=1", "nothing for 1 s"),
        ("stalls", "RINGTAP_HTTP_TIMEOUT=1", "nothing for 1 s"),
        ("p.folded", "RINGTAP_HTTP_TIMEOUT=soon", "whole number"),
    ];
    for (path, variables, message) in failures {
        let url = format!("http://{host}/{path}");
        convert(it, variables, &url).exits(1).says(&url).says(message);
    }
    drop(server);
    convert(it, "", &host).exits(1).says("connection was refused");
}

fn https_trusts_the_named_authority(it: &Sandbox) {
    let request = format!(
        "{} req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256",
        tool("openssl").display()
    );
    it.ok(&format!(
        "{request} -subj /CN=company -keyout ca.key -out ca.pem
         {request} -subj /CN=server -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
           -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    ));
    let (_server, [plain, secure]) = serve(it);
    let url = format!("https://{secure}/p.folded");
    convert(it, "", &url).exits(1).says("certificate").says("SSL_CERT_FILE");
    convert(it, "", &format!("https://{plain}/p.folded")).exits(1).says("try http://");
    for input in [url.clone(), format!("'{plain}/moved?to={url}'")] {
        assert_eq!(convert(it, "SSL_CERT_FILE=ca.pem", &input).exits(0).stdout, STACKS);
    }
    assert_gives(it, &format!("https+insecure://{secure}/p.folded"), STACKS);
}

fn a_cut_gzip_gives_what_it_holds(it: &Sandbox) {
    it.write("p.folded", STACKS);
    it.ok("(head -1 p.folded | gzip; tail -1 p.folded | gzip) >two.gz; head -c -6 two.gz >cut.gz");
    assert_eq!(assert_gives(it, "- <two.gz", STACKS).stderr.matches("warning").count(), 0);
    assert_gives(it, "cut.gz", STACKS).says("the end of cut.gz is missing");

    it.ok("seq -f 'baker;f%05g 1' 20000 | gzip | head -c 20000 >half.gz; ! gzip -dc half.gz >held");
    let (run, held) = (convert(it, "", "half.gz").exits(0).says("is missing"), it.text("held"));
    assert_eq!(run.stdout.trim_end(), held.rsplit_once(" 1").unwrap().0.to_owned() + " 1");

    it.ok("(cat cut.gz; echo wrong) >damaged.gz");
    convert(it, "", "damaged.gz").exits(1).says("damaged.gz").says("it is damaged");
}

/// Makes `all.zip`, with three copies of [`STACKS`].
fn pack(it: &Sandbox) {
    it.write("p.folded", STACKS);
    it.ok(&format!(
        "mkdir -p run/__MACOSX; cp p.folded run/一.folded; gzip <p.folded >run/b.gz; {0} -q run/c.zip p.folded
         echo 'see;page 2' >run/README.txt; printf '\\0\\5\\26\\7' | tee run/__MACOSX/._b.gz >run/blob; : >run/empty
         {0} -qr all.zip run",
        tool("zip").display()
    ));
}

fn every_profile_in_a_zip_is_merged(it: &Sandbox) {
    pack(it);
    it.ok("zip -qr - run | cat >streamed.zip; zip -qr0 -fz stored.zip run; gzip -k all.zip");
    for input in ["all.zip", "- <all.zip.gz", "streamed.zip", "stored.zip"] {
        let run = assert_gives(it, input, "baker;main;bake 9\nbaker;main;knead 21\n");
        run.says("note: skipped in").says(", 1 other\n");
    }
}

fn a_cut_zip_gives_what_it_holds(it: &Sandbox) {
    it.write("a.folded", STACKS);
    it.write("b.folded", "cook;stir 1\n".repeat(50));
    it.write("c.folded", "lost;lost 1\n");
    let zip = tool("zip").display().to_string();
    it.ok(&format!("{zip} -q plain.zip ?.folded; {zip} -q - ?.folded | cat >streamed.zip"));
    for name in ["plain.zip", "streamed.zip"] {
        let bytes = fs::read(it.path(name)).unwrap();
        it.write("cut.zip", &bytes[..bytes.windows(8).position(|it| it == b"c.folded").unwrap()]);
        assert_gives(it, "cut.zip", &format!("{STACKS}cook;stir 50\n"))
            .says("cut.zip is cut short");
    }
}

fn an_unusable_archive_is_refused(it: &Sandbox) {
    it.write("p.folded", STACKS);
    tool("zip");
    let archives = [
        ("echo hello >README; zip -q in README", "no known kind of profile, only README"),
        ("zip -q in p.folded; zip -qd in p.folded", "holds no file"),
        ("zip -qP secret in p.folded", "p.folded: it is encrypted"),
        ("zip -q0 in p.folded; sed -i s/knead/kneed/ in.zip", "p.folded: "),
        ("gzip <p.folded | gzip | gzip | gzip | gzip >in.zip", "more than 4 layers"),
        (
            "mkdir d; touch d/{1..150}; zip -qr 1.zip d; tee {2..150}.zip <1.zip >/dev/null; zip -q in [0-9]*.zip",
            "more than 20000 members",
        ),
    ];
    for (command, message) in archives {
        it.ok(&format!("rm -f in.zip; {command}"));
        convert(it, "", "in.zip").exits(1).says("cannot read in.zip").says(message);
    }
}

/// It holds 64 GB, and no file may grow past 300 MB.
fn a_bomb_is_refused(it: &Sandbox) {
    it.ok(&format!(
        "yes 'a;b 1' | head -c 16M | gzip >part; cat $(yes part | head -4096) | gzip -1 >bomb.gz; {} -q bomb.zip bomb.gz",
        tool("zip").display()
    ));
    convert(it, "ulimit -f 300000;", "bomb.zip").exits(1).says("more than 500 times its size");
}

fn mutated_archives_end_cleanly(it: &Sandbox) {
    pack(it);
    let (whole, mut random) = (fs::read(it.path("all.zip")).unwrap(), fastrand::Rng::with_seed(7));
    for _ in 0..150 {
        let mut bytes = whole.clone();
        for _ in 0..3 {
            bytes[random.usize(..whole.len())] =
                random.choice([0, 0xff, random.clone().u8(..)]).unwrap();
        }
        bytes.truncate(random.usize(..2 * whole.len()));
        it.write("mutated", bytes);
        let run = it.run("./ringtap convert mutated -o folded:-");
        assert!(run.status == 0 || run.status == 1 && run.stderr.contains("mutated"), "{run:?}");
    }
}
