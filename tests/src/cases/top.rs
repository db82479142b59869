//! `ringtap top`: typed into a shell on a pseudo-terminal, and without a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::{Arc, Mutex};

use nix::fcntl::OFlag;
use nix::pty::{PtyMaster, grantpt, posix_openpt, ptsname_r, unlockpt};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;

use crate::harness::{Job, Sandbox, cases, wait_until};

cases![
    keys_change_the_table_and_the_commands_output_waits,
    the_terminal_is_restored_however_it_ends,
    without_a_terminal_tables_follow_the_work,
    inlined_functions_and_command_lines_are_shown,
    what_cannot_work_is_refused,
];

const ENTER_SCREEN: &str = "\x1b[?1049h";
const LEAVE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";

/// A terminal with dash on it, which has job control and does not repair the terminal's modes.
struct Terminal {
    master: PtyMaster,
    path: String,
    unread: Arc<Mutex<Vec<u8>>>,
    modes: Termios,
    _shell: Job,
}

impl Terminal {
    fn open(it: &Sandbox) -> Self {
        let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let (path, modes) = (ptsname_r(&master).unwrap(), tcgetattr(&master).unwrap());
        let shell =
            it.start(&format!("TERM=xterm PS1='ready$ ' setsid -wc dash -i <>{path} >&0 2>&0"));
        let unread = Arc::<Mutex<Vec<u8>>>::default();
        let (mut reader, sink) =
            (File::from(nix::unistd::dup(&master).unwrap()), Arc::downgrade(&unread));
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let (Ok(count @ 1..), Some(sink)) = (reader.read(&mut bytes), sink.upgrade()) {
                sink.lock().unwrap().extend(&bytes[..count]);
            }
        });
        let terminal = Self { master, path, unread, modes, _shell: shell };
        terminal.read_until("ready$ ");
        terminal
    }

    fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and takes all up to its end.
    #[track_caller]
    fn read_until(&self, text: &str) -> String {
        let end =
            || self.unread.lock().unwrap().windows(text.len()).position(|it| it == text.as_bytes());
        wait_until(text, || end().is_some());
        let end = end().unwrap() + text.len();
        String::from_utf8_lossy(self.unread.lock().unwrap().drain(..end).as_slice()).into_owned()
    }

    /// Waits for the prompt, and returns what was printed after the screen.
    #[track_caller]
    fn assert_restored(&self) -> String {
        self.read_until(LEAVE_SCREEN);
        let rest = self.read_until("ready$ ");
        assert!(!rest.contains('\x1b'), "{rest:?}");
        assert_eq!(tcgetattr(&self.master).unwrap(), self.modes);
        rest
    }

    fn status(&self) -> String {
        self.press("echo status=$?.\n");
        self.read_until("ready$ ")
            .rsplit_once("status=")
            .unwrap()
            .1
            .split_once('.')
            .unwrap()
            .0
            .to_owned()
    }
}

impl Drop for Terminal {
    /// The shell is in a session of its own, which its `Job` does not reach.
    fn drop(&mut self) {
        let _ = self.master.write_all(b"\x03\nexit\nexit\n");
    }
}

fn keys_change_the_table_and_the_commands_output_waits(it: &Sandbox) {
    it.build("chain");
    let terminal = Terminal::open(it);
    it.ok(&format!("stty -F {} rows 12 cols 70", terminal.path));
    terminal.press("./ringtap top -f 200 -- sh -c 'echo hel''lo; cat; exec ./chain 60000'\n");
    terminal.read_until(ENTER_SCREEN);
    let mut shown = terminal.read_until("inner");
    assert!(
        shown.contains("Self") && shown.contains("\x1b[12;1H") && !shown.contains("\x1b[13;1H"),
        "{shown:?}"
    );
    for (key, result) in [
        ("b", "Library\x1b"),
        ("b", "Thread"),
        ("bbb", "Function"),
        (" ", "paused"),
        (" s", "messages follow"),
    ] {
        terminal.press(key);
        shown += &terminal.read_until(result);
    }
    wait_until("the other order", || {
        terminal.read_until("Self").rsplit("\x1b[").next().unwrap().contains("Total")
    });
    it.ok(&format!("stty -F {} rows 30 cols 1", terminal.path));
    terminal.read_until("\x1b[30;1H");
    it.ok(&format!("stty -F {} rows 0 cols 0", terminal.path));
    terminal.press("\x1b[B\x1b[6~\x1b[A");
    terminal.read_until("inner");
    terminal.press("q");
    let rest = terminal.assert_restored();
    assert!(
        !shown.contains("hello") && rest.starts_with("hello\r\n") && rest.contains("inner"),
        "{rest}"
    );
    assert_eq!(terminal.status(), "0");
}

fn the_terminal_is_restored_however_it_ends(it: &Sandbox) {
    it.build("chain");
    let (target, terminal) = (it.start("exec sleep 1000"), Terminal::open(it));
    let start = |arguments: &str| {
        terminal
            .press(&format!("sh -c 'ulimit -c 0; echo $$ >pid; exec ./ringtap top {arguments}'\n"));
        terminal.read_until("q quit");
        Pid::from_raw(it.text("pid").trim().parse().unwrap())
    };
    let attach = format!("-p {}", target.pid());
    for signal in
        [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGABRT]
    {
        kill(start(&attach), signal).unwrap();
        terminal.assert_restored();
    }
    start(&attach);
    assert_ne!(tcgetattr(&terminal.master).unwrap(), terminal.modes);
    terminal.press("\x1a");
    assert!(terminal.assert_restored().contains("Stopped"));
    terminal.press("fg\n");
    terminal.read_until("q quit");
    terminal.press("\x03");
    terminal.assert_restored();
    assert_eq!(terminal.status(), "0");
    assert!(!target.has_ended());

    for (arguments, said, status) in [
        ("./chain 100", "inner", "0"),
        ("false", "The last", "1"),
        ("./missing", "error: ", "127"),
        ("--duration 0.2 sleep 100", "The last", "0"),
    ] {
        start(arguments);
        let rest = terminal.assert_restored();
        assert!(rest.contains(said), "{rest}");
        assert_eq!(terminal.status(), status, "{arguments}");
    }
}

fn without_a_terminal_tables_follow_the_work(it: &Sandbox) {
    it.build("chain");
    it.ok("cp chain second");
    let run = it.ok("./ringtap top -f 200 --by process --window 0.5 --interval 0.5 sh -c './chain 1200; ./second 1500'");
    let tables: Vec<_> = run.stdout.split("The last").skip(1).collect();
    assert!(!run.stdout.contains('\x1b'), "{run:?}");
    assert!(
        tables
            .iter()
            .any(|it| it.contains("chain (") && it.contains("inner") && !it.contains("second")),
        "{run:?}"
    );
    assert!(tables.iter().any(|it| it.contains("second (") && !it.contains("chain")), "{run:?}");
    assert!(!it.path("perf.data").exists());
    it.ok("set -o pipefail; ./ringtap top --interval 0.1 sleep 1000 | head -1");
}

fn inlined_functions_and_command_lines_are_shown(it: &Sandbox) {
    it.compile("g++", "-g $W/inlined.cc -o inlined");
    let top = |options: &str| it.ok(&format!("./ringtap top -f 200 --duration 2 {options}")).stdout;
    assert!(top("--inline -n 0 ./inlined 10000").contains("fold<walk"));
    it.build("chain");
    let processes = top("--by process sh -c './chain 60001 & exec ./chain 60002'");
    assert!(processes.contains("./chain 60001") && processes.contains("./chain 60002"));
}

fn what_cannot_work_is_refused(it: &Sandbox) {
    for options in ["-o p.data", "--rotate 1", "--weight period"] {
        it.run(&format!("./ringtap top {options} true")).exits(2).says("top writes to none");
    }
    assert!(!it.ok("./ringtap top --help").stdout.contains("--rotate"));
    it.run("./ringtap top --interval 0 true").exits(2);
    it.run("./ringtap top true >/dev/full").exits(1).says("cannot print the table");
}
