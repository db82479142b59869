//! The `perf_event_attr` of each kind of event that a recording opens.

use perf_event_open_sys::bindings::{PERF_FORMAT_LOST, PERF_FORMAT_TOTAL_TIME_ENABLED};
use ringtap_proto::record::{Layout, field, software, source};
use ringtap_proto::{EventType, Rate};

use crate::machine::{self, ARCH};
pub use crate::sys::Attributes;

/// All events that share a ring must share a clock and the fields that identify a record.
fn common(source: u32, config: u64) -> Attributes {
    let mut attributes = Attributes {
        type_: source,
        config,
        sample_type: Layout::REQUIRED,
        clockid: libc::CLOCK_MONOTONIC,
        ..Attributes::default()
    };
    attributes.set_use_clockid(1);
    attributes.set_sample_id_all(1);
    attributes.set_disabled(1);
    attributes
}

/// An event that counts nothing, and that any user may open.
fn dummy() -> Attributes {
    let mut attributes = common(source::SOFTWARE, software::DUMMY);
    exclude_kernel(&mut attributes);
    attributes
}

/// The event that owns a ring. It wakes the reader after every `watermark` bytes.
pub fn ring_owner(watermark: usize) -> Attributes {
    let mut attributes = dummy();
    attributes.set_watermark(1);
    attributes.wakeup_watermark = u32::try_from(watermark).unwrap_or(u32::MAX);
    attributes
}

/// An event that only tells for how long it has been enabled, which it is from the start.
pub fn cpu_probe() -> Attributes {
    let mut attributes = dummy();
    attributes.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED.into();
    attributes.set_disabled(0);
    attributes
}

/// The event that reports executable mappings, names, forks and exits.
pub fn side_band() -> Attributes {
    let mut attributes = dummy();
    attributes.read_format = PERF_FORMAT_LOST.into();
    attributes.set_mmap(1);
    attributes.set_mmap2(1);
    // Android lets no app map its own files as code, so a jitdump shows up as a data mapping.
    attributes.set_mmap_data(machine::is_android().into());
    attributes.set_comm(1);
    attributes.set_comm_exec(1);
    attributes.set_task(1);
    attributes
}

/// An event that reports all of a thread's mappings, executable or not.
pub fn own_mappings() -> Attributes {
    let mut attributes = dummy();
    attributes.set_mmap2(1);
    attributes.set_mmap_data(1);
    attributes
}

/// The event that samples `event`. Each sample holds `stack_copy` bytes of the user stack. If that
/// is 0, it holds the call chain that the kernel finds by frame pointers instead.
pub fn sampler(event: &EventType, stack_copy: u32) -> Attributes {
    let mut attributes = common(event.source, event.config);
    attributes.read_format = PERF_FORMAT_LOST.into();
    attributes.sample_type |= field::CALLCHAIN;
    match event.rate {
        Rate::Frequency(frequency) => {
            attributes.set_freq(1);
            attributes.sample_freq = frequency;
            attributes.sample_type |= field::PERIOD;
        }
        Rate::Period(period) => {
            attributes.sample_period = period;
            // Some tracepoints count nanoseconds or bytes. Asking for the period gives one sample
            // for each hit, in place of one for each unit. It would override any longer period.
            if period == 1 && event.source == source::TRACEPOINT {
                attributes.sample_type |= field::PERIOD;
            }
        }
    }
    if stack_copy > 0 {
        attributes.sample_type |= field::REGS_USER | field::STACK_USER;
        attributes.sample_regs_user = ringtap_unwinder::register_mask(ARCH);
        attributes.sample_stack_user = stack_copy;
        attributes.set_exclude_callchain_user(1); // the walk is costly, and we would not use it
    }
    attributes.set_exclude_guest(1); // a virtual machine's addresses mean nothing on its host
    attributes.set_context_switch(event.is_off_cpu().into());
    attributes.set_exclude_user((!event.user).into());
    if !event.kernel {
        exclude_kernel(&mut attributes);
    }
    attributes
}

/// Without privilege, the kernel refuses an event unless its call chain is excluded too.
pub fn exclude_kernel(attributes: &mut Attributes) {
    attributes.set_exclude_kernel(1);
    attributes.set_exclude_callchain_kernel(1);
    attributes.set_exclude_hv(1);
}

/// How to decode the records of an event with these attributes.
pub fn layout(attributes: &Attributes) -> Layout {
    Layout {
        fields: attributes.sample_type,
        register_mask: attributes.sample_regs_user,
        read_format: attributes.read_format,
    }
}
