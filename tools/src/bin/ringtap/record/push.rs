//! The end of a recording with `--push`: sending what is left, and telling what became of it all.

use std::time::{Duration, Instant};

use ringtap_profile::push::{Delivery, PushStats};
use ringtap_recorder::ChildHandle;
use serde_json::{Value, json};

use crate::statistics::samples;
use crate::terminal::{say, warn};

/// After waiting for this long, we say what for.
const QUIET_WAIT: Duration = Duration::from_secs(1);

/// Waits until all is sent, the server has been given up, or the user interrupts.
pub fn deliver(delivery: Delivery, child: &mut ChildHandle) -> PushStats {
    let mut quiet_since = Some(Instant::now());
    child.wait_for(|timeout| {
        if quiet_since.take_if(|it| it.elapsed() > QUIET_WAIT).is_some() {
            say("pushing what is left; Ctrl-C leaves it in the spool");
        }
        delivery.wait(timeout).then_some(())
    });
    delivery.close()
}

pub fn print(PushStats { sent, spooled, spool, dropped, .. }: &PushStats) {
    say(format_args!("pushed {}", samples(*sent)));
    if *spooled > 0 {
        warn(format_args!(
            "{} could not be pushed yet; the next run with this server takes them from {}",
            samples(*spooled),
            spool.display()
        ));
    }
    let reasons = [
        (dropped.spool_full, "the spool was full; --spool-size keeps more"),
        (dropped.spool_failed, "the spool could not be written or read"),
        (dropped.rejected, "the server refused them"),
        (dropped.killed, "an earlier run was killed"),
    ];
    for (count, reason) in reasons.into_iter().filter(|it| it.0 > 0) {
        warn(format_args!("dropped {}, because {reason}", samples(count)));
    }
}

pub fn json(PushStats { sent, spooled, dropped, .. }: &PushStats) -> Value {
    json!({
        "sent": sent,
        "spooled": spooled,
        "dropped": dropped.total(),
        "dropped_reasons": {
            "spool_full": dropped.spool_full,
            "spool_failed": dropped.spool_failed,
            "rejected": dropped.rejected,
            "killed": dropped.killed,
        },
    })
}
