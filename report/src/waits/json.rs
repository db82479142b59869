//! The list of waits for scripts.

use std::io::{self, Write};

use ringtap_profile::selection::wall_clock;
use ringtap_proto::{Stack, Thread};
use serde_json::{Value, json};

use super::{Wait, Waits, waiting_function};
use crate::json::write_object;

pub fn write(out: &mut dyn Write, waits: &Waits) -> io::Result<()> {
    let head = json!({
        "unit": "nanoseconds",
        "total": waits.total,
        "waits": waits.count,
        "hidden_rows": waits.count - waits.longest.len() as u64,
    });
    write_object(out, &head, waits.longest.iter().map(|wait| row(wait, waits.start)))
}

fn row(wait: &Wait, start: u64) -> Value {
    let sample = &wait.sample;
    let mut row = json!({
        "name": waiting_function(&sample.stack),
        "duration": sample.period,
        "state": wait.state(),
        "start": sample.time.saturating_sub(start),
        "monotonic": sample.time,
        "wall_clock": wall_clock(&wait.clocks, sample.time),
    });
    describe(&mut row, Some(&sample.thread), &sample.stack);
    if let Some(wakeup) = &wait.wakeup {
        row["waker"] =
            json!({"after": wait.woken_after(wakeup), "interrupt": wakeup.waker.is_none()});
        describe(&mut row["waker"], wakeup.waker.as_deref(), &wakeup.stack);
    }
    row
}

fn describe(value: &mut Value, thread: Option<&Thread>, stack: &Stack) {
    if let Some(Thread { tid, name, process }) = thread {
        value["thread"] = name.as_str().into();
        value["tid"] = (*tid).into();
        value["process"] = process.name.as_str().into();
        value["pid"] = process.pid.into();
    }
    let names = stack.frames.iter().flat_map(|frame| frame.names());
    value["stack"] = names.chain(stack.verdict.is_cut().then(|| Stack::TRUNCATED.into())).collect();
}
