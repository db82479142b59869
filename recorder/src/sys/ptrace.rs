//! Tracing one thread from the calling one. When that ends, however it does, the kernel lets the
//! traced thread run on, with the signal that it was about to get.

use std::os::unix::thread::JoinHandleExt;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use ringtap_proto::Arch;

use crate::machine::ARCH;

const PTRACE_CONT: usize = 7;
const PTRACE_GETSIGINFO: usize = 0x4202;
const PTRACE_GETREGSET: usize = 0x4204;
const PTRACE_SEIZE: usize = 0x4206;
const PTRACE_LISTEN: usize = 0x4208;
const PTRACE_O_TRACEEXEC: usize = 0x10;
const PTRACE_EVENT_STOP: i32 = 128;
const NT_PRSTATUS: usize = 1;
const NT_ARM_TLS: usize = 0x401;
/// The `si_code` of a signal that a descriptor has sent because it has data.
const POLL_IN: i32 = 1;

/// What makes a tracer's [`Tracee::wait`] return. By default it is ignored.
const WAKE_SIGNAL: Signal = Signal::SIGURG;

/// A thread that the calling one traces.
pub struct Tracee(u32);

/// Why a tracee does not run.
pub enum TraceeState {
    /// It is about to get this signal.
    Signalled(i32),
    /// Its process has been stopped, as by Ctrl-Z.
    Suspended,
    Continued,
    /// It has exited, or runs another program.
    Ended,
}

pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub thread_pointer: u64,
}

impl Tracee {
    /// # Safety
    /// `data` must be valid for what `request` does with it.
    unsafe fn request(&self, request: usize, address: usize, data: usize) -> nix::Result<()> {
        // SAFETY: the caller answers for `data`, and no request here takes `address` for a pointer.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_ptrace, request, self.0 as usize, address, data)
        })
        .map(drop)
    }

    /// It does not disturb the thread.
    pub fn seize(tid: u32) -> nix::Result<Self> {
        SigSet::from(WAKE_SIGNAL).thread_unblock()?;
        let tracee = Self(tid);
        // SAFETY: the data are options.
        unsafe { tracee.request(PTRACE_SEIZE, 0, PTRACE_O_TRACEEXEC) }.map(|()| tracee)
    }

    /// Waits until it stops or ends, or for [`wake`], which gives `None`.
    ///
    /// The report is not consumed. That would reap a child of ours, and would cancel a signal that
    /// the thread must still get if we die.
    pub fn wait(&self) -> Option<TraceeState> {
        // A thread's id changes in `exec`, so it waits for any tracee of the calling thread.
        let flags = libc::WEXITED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
        // SAFETY: all zeros are a valid `siginfo_t`, which the call fills in for a child.
        let (result, code, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let result = Errno::result(libc::waitid(libc::P_ALL, 0, &raw mut info, flags));
            (result, info.si_code, info.si_status())
        };
        Some(match (result, code, status >> 8, status & 0xff) {
            (Err(Errno::EINTR), ..) => return None,
            (Ok(_), libc::CLD_TRAPPED, 0, signal) => TraceeState::Signalled(signal),
            (Ok(_), libc::CLD_TRAPPED, PTRACE_EVENT_STOP, libc::SIGTRAP) => TraceeState::Continued,
            (Ok(_), libc::CLD_TRAPPED, PTRACE_EVENT_STOP, _) => TraceeState::Suspended,
            _ => TraceeState::Ended,
        })
    }

    /// Whether the signal that it is about to get comes from a descriptor.
    pub fn is_signalled_by_descriptor(&self) -> bool {
        // SAFETY: all zeros are a valid `siginfo_t`, and the request writes one.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            self.request(PTRACE_GETSIGINFO, 0, &raw mut info as usize).is_ok()
                && info.si_code == POLL_IN
        }
    }

    /// Lets it run on, and gives it `signal` unless that is 0.
    pub fn resume(&self, signal: i32) {
        // SAFETY: the data are a number. The request fails only if the thread has been killed.
        let _ = unsafe { self.request(PTRACE_CONT, 0, signal as usize) };
    }

    /// Leaves it suspended until its process is continued.
    pub fn listen(&self) {
        // SAFETY: the request takes no data. It fails only if the thread has been killed.
        let _ = unsafe { self.request(PTRACE_LISTEN, 0, 0) };
    }

    pub fn registers(&self) -> Option<Registers> {
        let all = self.register_set(NT_PRSTATUS)?;
        Some(match ARCH {
            Arch::X86_64 => Registers { pc: all[16], sp: all[19], thread_pointer: all[21] },
            Arch::Arm64 => {
                let thread_pointer = self.register_set(NT_ARM_TLS)?[0];
                Registers { pc: all[32], sp: all[31], thread_pointer }
            }
        })
    }

    fn register_set(&self, kind: usize) -> Option<[u64; 34]> {
        let mut words = [0; 34];
        let mut buffer =
            libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        // SAFETY: the kernel writes the `iovec`, and no more of the words than that allows.
        unsafe { self.request(PTRACE_GETREGSET, kind, &raw mut buffer as usize) }
            .ok()
            .map(|()| words)
    }
}

/// Sets the process's signals up for tracing. While a tracer is suspended, its tracee stays stopped.
/// So unless it `may_suspend`, the process ignores the signals with which a terminal would do that.
pub fn prepare_for_tracing(may_suspend: bool) -> nix::Result<()> {
    extern "C" fn do_nothing(_: i32) {}
    let set = |signal, handler, flags| {
        // SAFETY: the only handler does nothing.
        unsafe { sigaction(signal, &SigAction::new(handler, flags, SigSet::empty())) }.map(drop)
    };
    set(WAKE_SIGNAL, SigHandler::Handler(do_nothing), SaFlags::empty())?;
    // Each stop of a tracee would otherwise wake the thread that watches for the command's end.
    set(Signal::SIGCHLD, SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP)?;
    let mut ignored = [Signal::SIGTSTP, Signal::SIGTTOU].into_iter().filter(|_| !may_suspend);
    ignored.try_for_each(|signal| set(signal, SigHandler::SigIgn, SaFlags::empty()))
}

/// Interrupts the `tracer` if it is waiting.
pub fn wake(tracer: &JoinHandle<()>) {
    // SAFETY: the thread has not been joined or detached, since its handle is borrowed.
    unsafe { libc::pthread_kill(tracer.as_pthread_t() as _, WAKE_SIGNAL as i32) };
}
