//! Noticing that a CPU has come online, or has lost its CPU-wide events.
//!
//! The kernel removes those for good when their CPU goes offline. It may be back before the list
//! of online CPUs is read again. In a suspend, all CPUs but one go and return without a uevent.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};
use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::attributes;
use crate::sys::{PerfEvent, Subject};

/// Descriptors that become readable when CPUs may have come online.
pub struct Hotplug {
    /// `None` where a security policy forbids listening.
    uevents: Option<OwnedFd>,
    /// It never expires, but the kernel cancels it when the wall clock jumps, as it does on a resume.
    resume_timer: Option<TimerFd>,
}

impl Hotplug {
    pub fn listen() -> Self {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let resume_timer = TimerFd::new(ClockId::CLOCK_REALTIME, flags).ok();
        resume_timer.iter().for_each(arm);
        Self { uevents: uevent_socket(), resume_timer }
    }

    pub fn gets_uevents(&self) -> bool {
        self.uevents.is_some()
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.uevents.iter().map(AsFd::as_fd).chain(self.resume_timer.iter().map(AsFd::as_fd))
    }

    /// Reads what has made the descriptors readable.
    pub fn clear(&self) {
        if let Some(socket) = &self.uevents {
            while recv(socket.as_raw_fd(), &mut [0], MsgFlags::empty()).is_ok() {}
        }
        self.resume_timer.iter().for_each(arm);
    }
}

fn uevent_socket() -> Option<OwnedFd> {
    const KERNEL_GROUP: u32 = 1;
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let protocol = SockProtocol::NetlinkKObjectUEvent;
    let socket = socket(AddressFamily::Netlink, SockType::Datagram, flags, protocol).ok()?;
    bind(socket.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_GROUP)).ok()?;
    Some(socket)
}

fn arm(timer: &TimerFd) {
    let never = Expiration::OneShot(TimeSpec::new(1 << 33, 0));
    let flags = TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
    let _ = timer.set(never, flags); // it reports an earlier cancellation, but is armed even so
}

/// A CPU-wide dummy event on each CPU. It is removed with the real ones, and then its time stands
/// still. Their own would not tell, since a control group's events run only while the group does.
#[derive(Default)]
pub struct CpuProbes(BTreeMap<u32, PerfEvent>);

impl CpuProbes {
    /// Opens or replaces the probe of `cpu`.
    pub fn open(&mut self, cpu: u32) {
        match PerfEvent::open(&attributes::cpu_probe(), Subject::Everything, cpu) {
            Ok(probe) => self.0.insert(cpu, probe),
            Err(_) => self.0.remove(&cpu),
        };
    }

    pub fn close_offline(&mut self, online: &[u32]) {
        self.0.retain(|cpu, _| online.contains(cpu));
    }

    /// Whether `cpu` has been offline since its probe was opened. Asking interrupts that CPU.
    pub fn has_been_offline(&self, cpu: u32) -> bool {
        self.0.get(&cpu).is_some_and(|probe| {
            let time = || probe.read().and_then(|(_, time_enabled)| time_enabled);
            time().is_some_and(|earlier| time() == Some(earlier))
        })
    }

    /// Asks only the last CPU, which a suspend does not spare.
    pub fn has_last_been_offline(&self) -> bool {
        self.0.keys().next_back().is_some_and(|&cpu| self.has_been_offline(cpu))
    }
}
