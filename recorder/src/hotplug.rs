//! Learning from uevents that a CPU has come online.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{
    AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket,
};

/// A netlink socket for the kernel's uevents.
///
/// Polling the list of online CPUs is not enough. A CPU may go offline and come back between two
/// polls, and its CPU-wide events are then dead.
pub struct Hotplug(OwnedFd);

impl Hotplug {
    /// `None` where a security policy forbids listening.
    pub fn listen() -> Option<Self> {
        const KERNEL_GROUP: u32 = 1;
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(
            AddressFamily::Netlink,
            SockType::Datagram,
            flags,
            SockProtocol::NetlinkKObjectUEvent,
        )
        .ok()?;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, KERNEL_GROUP)).ok()?;
        Some(Self(socket))
    }

    /// The CPUs that have come online since the last call.
    pub fn new_cpus(&self) -> Vec<u32> {
        let mut message = [0; 64];
        let messages = std::iter::from_fn(|| {
            let size = recv(self.0.as_raw_fd(), &mut message, MsgFlags::empty()).ok()?;
            let subject = message[..size].split(|&byte| byte == 0).next()?;
            Some(String::from_utf8_lossy(subject).into_owned())
        });
        messages
            .filter_map(|it| it.strip_prefix("online@/devices/system/cpu/cpu")?.parse().ok())
            .collect()
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
