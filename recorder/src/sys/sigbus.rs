//! Surviving the truncation of a file that we have mapped.
//!
//! Reading a page beyond the new end of the file raises SIGBUS. If the page lies in a [`Guard`]'s
//! range, our handler maps zeros in its place, and the read goes on. Every other SIGBUS goes to the
//! action that was there before ours, and that action is put back when the last guard is dropped.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{mem, ptr};

use libc::{SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGBUS, siginfo_t};
use nix::errno::Errno;

/// Taken to change any of the statics here. The handler reads the others without it.
static STATE: Mutex<State> = Mutex::new(State { guards: 0, replaced: None });
/// The guarded ranges.
static RANGES: Block = Block::new();
static PAGE_SIZE: AtomicUsize = AtomicUsize::new(0);
/// The `sa_sigaction` and `sa_flags` of [`State::replaced`]. They are set before ours is installed.
static PREVIOUS_HANDLER: AtomicUsize = AtomicUsize::new(SIG_DFL);
static PREVIOUS_FLAGS: AtomicI32 = AtomicI32::new(0);

struct State {
    guards: usize,
    /// The action that ours has replaced, until it is put back.
    replaced: Option<libc::sigaction>,
}

/// While it lives, the pages of one mapping read as zeros if their file no longer has them.
pub struct Guard(&'static Slot);

impl Guard {
    /// # Safety
    /// `mapping` must be the whole of a read-only mapping that the caller owns, and must stay mapped
    /// until the guard is dropped.
    pub unsafe fn new(mapping: &[u8]) -> Self {
        let mut state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
        if state.guards == 0 {
            state.install();
        }
        state.guards += 1;
        let Range { start, end } = mapping.as_ptr_range();
        let slot = RANGES.free_slot();
        slot.set(start.addr()..end.addr());
        Self(slot)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut state = STATE.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.set(0..0);
        state.guards -= 1;
        if state.guards == 0 {
            state.uninstall();
        }
    }
}

impl State {
    fn install(&mut self) {
        let current = current_action();
        // See `uninstall`. Ours on top of a handler that calls ours would make an endless loop.
        if self.replaced.is_some() && !matches!(current.sa_sigaction, SIG_DFL | SIG_IGN) {
            return;
        }
        PAGE_SIZE.store(procfs::page_size() as usize, SeqCst);
        PREVIOUS_HANDLER.store(current.sa_sigaction, SeqCst);
        PREVIOUS_FLAGS.store(current.sa_flags, SeqCst);
        // Ours takes over the mask, `SA_ONSTACK`, `SA_NODEFER` and `SA_RESTART`, so that the kernel
        // applies them for the previous handler too. `forward` honours the other two flags.
        let mut ours = current;
        ours.sa_sigaction = our_handler();
        ours.sa_flags = (current.sa_flags | SA_SIGINFO) & !SA_RESETHAND;
        // SAFETY: `handle` has the signature that `SA_SIGINFO` calls for, and is async-signal-safe.
        unsafe { libc::sigaction(SIGBUS, &raw const ours, ptr::null_mut()) };
        self.replaced = Some(current);
    }

    fn uninstall(&mut self) {
        // If the process has since installed another handler, that stays, and may still call ours.
        if current_action().sa_sigaction != our_handler() {
            return;
        }
        let Some(mut previous) = self.replaced.take() else { return };
        previous.sa_sigaction = PREVIOUS_HANDLER.load(SeqCst); // `SA_RESETHAND` may have reset it
        // SAFETY: this is the action that the process itself had installed, or the default.
        unsafe { libc::sigaction(SIGBUS, &raw const previous, ptr::null_mut()) };
    }
}

fn current_action() -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, and a null new action only reads the current one.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(SIGBUS, ptr::null(), &raw mut action);
        action
    }
}

type PlainHandler = unsafe extern "C" fn(c_int);
type InfoHandler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn our_handler() -> usize {
    handle as InfoHandler as usize
}

/// It takes no lock and allocates nothing.
///
/// # Safety
/// The arguments must be those that the kernel passes to a handler of SIGBUS.
unsafe extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: `info` is valid. `si_addr` is a plain word, and is used only if the code has one.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr()) };
    if code == libc::BUS_ADRERR && RANGES.contains(address.addr()) {
        let size = PAGE_SIZE.load(SeqCst);
        let page = address.map_addr(|address| address & !(size - 1));
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the page is part of a read-only mapping of ours, which this thread is reading and
        // so keeps alive. It could not be read, so replacing it loses nothing.
        if unsafe { libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) } == page {
            return;
        }
    }
    Errno::set_raw(errno);
    // SAFETY: the arguments are still the kernel's.
    unsafe { forward(signal, info, context, code) }
}

/// Does what the kernel would have done without our handler.
///
/// # Safety
/// As for [`handle`].
unsafe fn forward(signal: c_int, info: *mut siginfo_t, context: *mut c_void, code: c_int) {
    let flags = PREVIOUS_FLAGS.load(SeqCst);
    let handler = PREVIOUS_HANDLER.load(SeqCst);
    // A signal that was sent can be ignored, but a fault cannot.
    let is_fault = code > 0 && code != libc::BUS_MCEERR_AO;
    if handler == SIG_IGN && !is_fault {
        return;
    }
    if matches!(handler, SIG_DFL | SIG_IGN) {
        // SAFETY: both calls are async-signal-safe, and take no pointer.
        unsafe {
            libc::signal(signal, SIG_DFL);
            libc::raise(signal);
        }
        return;
    }
    if flags & SA_RESETHAND != 0 {
        PREVIOUS_HANDLER.store(SIG_DFL, SeqCst);
    }
    // SAFETY: the process installed this function as its handler, with the flags that give its type.
    unsafe {
        if flags & SA_SIGINFO != 0 {
            mem::transmute::<usize, InfoHandler>(handler)(signal, info, context);
        } else {
            mem::transmute::<usize, PlainHandler>(handler)(signal);
        }
    }
}

/// A list of slots that grows but never shrinks, so that the handler can walk it at any time.
struct Block {
    slots: [Slot; 128],
    next: OnceLock<Box<Block>>,
}

impl Block {
    const fn new() -> Self {
        Self { slots: [const { Slot::new() }; _], next: OnceLock::new() }
    }

    /// The caller must hold [`STATE`].
    fn free_slot(&self) -> &Slot {
        let mut block = self;
        loop {
            if let Some(slot) = block.slots.iter().find(|slot| slot.end.load(SeqCst) == 0) {
                return slot;
            }
            block = block.next.get_or_init(|| Box::new(Self::new()));
        }
    }

    /// It is async-signal-safe: `OnceLock::get` never blocks.
    fn contains(&self, address: usize) -> bool {
        let blocks = std::iter::successors(Some(self), |block| block.next.get().map(|it| &**it));
        blocks.flat_map(|block| &block.slots).any(|slot| slot.contains(address))
    }
}

/// A range of addresses under a sequence lock. It is free if its end is 0.
struct Slot {
    /// It is odd while the range is being changed.
    sequence: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Slot {
    const fn new() -> Self {
        Self { sequence: AtomicUsize::new(0), start: AtomicUsize::new(0), end: AtomicUsize::new(0) }
    }

    /// The caller must hold [`STATE`].
    fn set(&self, range: Range<usize>) {
        self.sequence.fetch_add(1, SeqCst);
        self.start.store(range.start, SeqCst);
        self.end.store(range.end, SeqCst);
        self.sequence.fetch_add(1, SeqCst);
    }

    /// A slot that is changing needs no second look: nobody can be reading its mapping.
    fn contains(&self, address: usize) -> bool {
        let sequence = self.sequence.load(SeqCst);
        let range = self.start.load(SeqCst)..self.end.load(SeqCst);
        sequence.is_multiple_of(2)
            && self.sequence.load(SeqCst) == sequence
            && range.contains(&address)
    }
}
