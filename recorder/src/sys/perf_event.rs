//! `perf_event_open(2)` and the ioctls of its descriptors.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
pub use perf_event_open_sys::bindings::perf_event_attr as Attributes;
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::bpf::Program;

/// The CPU of an event that follows its thread everywhere.
pub const ANY_CPU: u32 = u32::MAX;

/// What an event measures on its CPU: the `pid` argument of `perf_event_open`.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// A thread, or the calling one for 0.
    Task(u32),
    /// A control group's directory.
    Cgroup(BorrowedFd<'a>),
    /// Whatever runs on the CPU.
    Everything,
}

/// An open event.
pub struct PerfEvent(File);

impl PerfEvent {
    /// `perf_event_open(2)`.
    pub fn open(attributes: &Attributes, subject: Subject<'_>, cpu: u32) -> nix::Result<Self> {
        // `Ring` relies on the kernel writing forwards from the head.
        if attributes.write_backward() != 0 {
            return Err(Errno::EINVAL);
        }
        // An older kernel accepts a larger structure if the part that it does not know is zero.
        let mut attributes = Attributes { size: size_of::<Attributes>() as u32, ..*attributes };
        let (pid, flags) = match subject {
            Subject::Task(tid) => (tid as i32, 0),
            Subject::Cgroup(directory) => (directory.as_raw_fd(), PERF_FLAG_PID_CGROUP),
            Subject::Everything => (-1, 0),
        };
        let flags = (flags | PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: the structure is valid for the size that it states, and is ours to write to.
        let fd = unsafe { perf_event_open(&raw mut attributes, pid, cpu as i32, -1, flags) };
        let fd = Errno::result(fd)?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { File::from_raw_fd(fd) }))
    }

    /// Lets a test play the kernel, through an ordinary file.
    #[cfg(test)]
    pub(super) fn fake(file: File) -> Self {
        Self(file)
    }

    /// The id in this event's records, and in those of the events inherited from it.
    pub fn id(&self) -> nix::Result<u64> {
        let mut id = 0;
        // SAFETY: the ioctl writes one u64.
        Errno::result(unsafe { ioctls::ID(self.0.as_raw_fd(), &raw mut id) }).map(|_| id)
    }

    /// Sends this event's records into the ring of `owner`, which is on the same CPU.
    pub fn set_output(&self, owner: &Self) -> nix::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        Errno::result(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) })
            .map(drop)
    }

    /// Runs `program` before each sample of this event, and of those that inherit from it later.
    pub fn set_bpf(&self, program: &Program) -> nix::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        Errno::result(unsafe {
            ioctls::SET_BPF(self.0.as_raw_fd(), program.as_fd().as_raw_fd() as u32)
        })
        .map(drop)
    }

    /// Makes each of its samples send `signal` to the thread `tid`.
    pub fn signal_at_samples(&self, tid: u32, signal: Signal) -> nix::Result<()> {
        const F_SETSIG: i32 = 10;
        const F_SETOWN_EX: i32 = 15;
        const F_OWNER_TID: i32 = 0;
        let (fd, owner) = (self.0.as_raw_fd(), [F_OWNER_TID, tid as i32]);
        // SAFETY: the only pointer is to the two ints of a `struct f_owner_ex`.
        unsafe {
            Errno::result(libc::fcntl(fd, F_SETOWN_EX, owner.as_ptr()))?;
            Errno::result(libc::fcntl(fd, F_SETSIG, signal as i32))?;
            Errno::result(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC)).map(drop)
        }
    }

    /// Starts this event and those inherited from it.
    pub fn enable(&self) -> nix::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        Errno::result(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Stops this event and those inherited from it.
    pub fn disable(&self) -> nix::Result<()> {
        // SAFETY: the ioctl takes no pointer.
        Errno::result(unsafe { ioctls::DISABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// The event's count, with those of the events inherited from it, and the one other value that
    /// its `read_format` may ask for.
    pub fn read(&self) -> Option<(u64, Option<u64>)> {
        let mut words = [[0; 8]; 2];
        let size = (&self.0).read(words.as_flattened_mut()).ok().filter(|&size| size > 0)?;
        let [count, other] = words.map(u64::from_ne_bytes);
        Some((count, (size == size_of_val(&words)).then_some(other)))
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
