//! What becomes of a SIGBUS while [`map_file`] has a mapping. Each test runs in a process of its own,
//! because it changes the signal's action, and may be killed by it.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use super::map_file;

/// The exit status of a child that has come to the expected end.
const PASSED: i32 = 42;

/// Runs the calling test again in a child process, where it runs `body`.
fn in_child(body: fn()) -> ExitStatus {
    const IS_CHILD: &str = "RINGTAP_SIGBUS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        setrlimit(Resource::RLIMIT_CORE, 0, 0).unwrap();
        body();
        std::process::exit(PASSED);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", &test]).env(IS_CHILD, "1").output().unwrap();
    print!("{}", String::from_utf8_lossy(&output.stdout));
    output.status
}

/// Maps a file of one byte with `map`, and then truncates the file.
fn truncated<T>(map: impl FnOnce(&File) -> T) -> T {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, &[7]).unwrap();
    let mapping = map(&file);
    file.set_len(0).unwrap();
    mapping
}

fn our_mapping() -> Bytes {
    truncated(|file| map_file(file).unwrap())
}

static FOREIGN_ADDRESS: AtomicUsize = AtomicUsize::new(0);

/// Faults in a mapping that [`map_file`] did not make.
fn fault_elsewhere() {
    let mapping = truncated(|file| memmap2::MmapRaw::map_raw(file).unwrap());
    FOREIGN_ADDRESS.store(mapping.as_ptr().addr(), SeqCst);
    // SAFETY: the address is mapped. That reading it raises SIGBUS is what the tests want.
    unsafe { mapping.as_ptr().read_volatile() };
    panic!("the fault was hidden");
}

fn install(handler: SigHandler, flags: SaFlags) -> SigAction {
    let action = SigAction::new(handler, flags, Signal::SIGUSR2.into());
    // SAFETY: the handlers of these tests are async-signal-safe.
    unsafe { sigaction(Signal::SIGBUS, &action) }.unwrap()
}

static CALLS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count(_: c_int) {
    CALLS.fetch_add(1, SeqCst);
}

#[test]
fn lost_pages_of_our_mappings_read_as_zeros() {
    let status = in_child(|| {
        install(SigHandler::Handler(count), SaFlags::empty());
        let more_than_one_block: Vec<_> = (0..300).map(|_| our_mapping()).collect();
        assert!(more_than_one_block.iter().all(|mapping| black_box(mapping)[0] == 0));
        assert_eq!(CALLS.load(SeqCst), 0);
    });
    assert_eq!(status.code(), Some(PASSED));
}

#[test]
fn another_fault_kills_by_default() {
    let status = in_child(|| {
        install(SigHandler::SigDfl, SaFlags::empty());
        let _ours = our_mapping();
        drop(our_mapping()); // the next mapping is likely to get its address
        fault_elsewhere();
    });
    assert_eq!(status.signal(), Some(libc::SIGBUS));
}

#[test]
fn another_fault_reaches_the_earlier_handler_with_its_mask_and_stack() {
    extern "C" fn check(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        let mask = SigSet::thread_get_mask().unwrap();
        // SAFETY: `info` is the kernel's, and `stack` is a valid place for `sigaltstack` to write to.
        unsafe {
            let mut stack: libc::stack_t = std::mem::zeroed();
            libc::sigaltstack(std::ptr::null(), &raw mut stack);
            let is_right = (*info).si_addr().addr() == FOREIGN_ADDRESS.load(SeqCst)
                && stack.ss_flags == libc::SS_ONSTACK
                && mask.contains(Signal::SIGUSR2)
                && !mask.contains(Signal::SIGBUS);
            libc::_exit(if is_right { PASSED } else { 1 });
        }
    }
    let status = in_child(|| {
        // Rust gives each thread an alternate stack.
        install(SigHandler::SigAction(check), SaFlags::SA_ONSTACK | SaFlags::SA_NODEFER);
        let _ours = our_mapping();
        fault_elsewhere();
    });
    assert_eq!(status.code(), Some(PASSED));
}

#[test]
fn a_one_shot_handler_runs_once() {
    let status = in_child(|| {
        install(SigHandler::Handler(count), SaFlags::SA_RESETHAND);
        let ours = our_mapping();
        raise(Signal::SIGBUS).unwrap();
        assert_eq!((CALLS.load(SeqCst), black_box(&ours)[0]), (1, 0));
        drop(ours);
        let left = install(SigHandler::SigDfl, SaFlags::empty());
        assert!(matches!(left.handler(), SigHandler::SigDfl));
    });
    assert_eq!(status.code(), Some(PASSED));
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let status = in_child(|| {
        install(SigHandler::SigIgn, SaFlags::empty());
        let _ours = our_mapping();
        raise(Signal::SIGBUS).unwrap();
    });
    assert_eq!(status.code(), Some(PASSED));
}

#[test]
fn a_handler_that_is_installed_meanwhile_stays() {
    let status = in_child(|| {
        let ours = our_mapping();
        install(SigHandler::Handler(count), SaFlags::empty());
        drop(ours);
        raise(Signal::SIGBUS).unwrap();
        assert_eq!(CALLS.load(SeqCst), 1);
    });
    assert_eq!(status.code(), Some(PASSED));
}

#[test]
fn the_earlier_action_is_put_back_with_the_last_mapping() {
    let status = in_child(|| {
        install(SigHandler::Handler(count), SaFlags::SA_RESTART);
        let before = install(SigHandler::Handler(count), SaFlags::SA_RESTART);
        let (first, second) = (our_mapping(), our_mapping());
        drop(first);
        assert_eq!(black_box(&second)[0], 0);
        drop(second);
        let after = install(SigHandler::SigDfl, SaFlags::empty());
        let parts = |it: SigAction| (libc::sigaction::from(it).sa_sigaction, it.flags(), it.mask());
        assert_eq!(parts(after), parts(before));
    });
    assert_eq!(status.code(), Some(PASSED));
}
