//! The list of waits for people.

use std::io::{self, Write};

use ringtap_profile::selection::wall_clock;
use ringtap_profile::text::counted;
use ringtap_proto::summary::{Group, printable, shortened};
use ringtap_proto::{Stack, Thread};
use unicode_width::UnicodeWidthStr;

use super::{Wait, Waits, waiting_function};
use crate::text::write_wrapped;

/// How many functions of a stack are printed.
const MAX_FUNCTIONS: usize = 40;
/// The column at which the lines about a wait start, after its length.
const INDENT: usize = 9;
/// Parts of the names of the kernel's functions that every sleep, or every wakeup, goes through.
const SCHEDULER: [&str; 6] = ["schedule", "switch", "perf_", "trace", "wake_up", "wake_function"];

pub fn write(out: &mut dyn Write, waits: &Waits, columns: usize) -> io::Result<()> {
    let (count, total) = (counted(waits.count, "wait", "waits"), waits.measure.amount(waits.total));
    write_wrapped(out, &printable(&format!("{}: {count}, {total} in all", waits.name)), columns)?;
    if waits.is_trimmed {
        write_wrapped(
            out,
            "  only the part of each wait that lies within --time is shown",
            columns,
        )?;
    }
    let lacks_waker = |it: &Wait| it.wakeup.is_none() && !it.is_preempted();
    if waits.longest.iter().any(lacks_waker) {
        let cause = match waits.has_wakers {
            true => "  wakers: to see those outside the recorded processes too, record with -a",
            false => "  wakers: none recorded; see `ringtap doctor`, or record with -a",
        };
        write_wrapped(out, cause, columns)?;
    }
    for wait in &waits.longest {
        write!(out, "\n{:>7}  ", waits.measure.amount(wait.sample.period))?;
        let lines = describe(wait, waits, columns.saturating_sub(INDENT));
        writeln!(out, "{}", lines.join(&format!("\n{:INDENT$}", "")))?;
    }
    match waits.count - waits.longest.len() as u64 {
        0 => Ok(()),
        hidden => {
            let more = counted(hidden, "shorter wait", "shorter waits");
            write_wrapped(
                out,
                &format!("\n{more}; -n 0 shows all. See also --thread and --time."),
                columns,
            )
        }
    }
}

fn describe(wait: &Wait, waits: &Waits, columns: usize) -> Vec<String> {
    let sample = &wait.sample;
    let function = format!(
        "in {}",
        shortened(&waiting_function(&sample.stack), columns.saturating_sub(3).max(8))
    );
    let mut lines =
        fill([thread_name(&sample.thread), wait.state().to_owned(), function], "", columns);
    let times = [
        format!("at {:.3} s,", sample.time.saturating_sub(waits.start) as f64 / 1e9),
        format!("monotonic {}.{:06}", sample.time / 1_000_000_000, sample.time / 1000 % 1_000_000),
    ];
    let date = wall_clock(&wait.clocks, sample.time).map(|it| format!("({it})"));
    lines.extend(fill(times.into_iter().chain(date), "", columns));
    lines.extend(stack_lines(&sample.stack, columns));
    if let Some(wakeup) = &wait.wakeup {
        let waker = wakeup.waker.as_deref().map_or("an interrupt".to_owned(), thread_name);
        let after = format!("after {}", waits.measure.amount(wait.woken_after(wakeup)));
        lines.extend(fill([format!("woken by {waker}"), after], "", columns));
        lines.extend(stack_lines(&wakeup.stack, columns));
    }
    lines
}

fn thread_name(thread: &Thread) -> String {
    let name = Group::Thread.name(thread, true).unwrap_or_default();
    let process = &thread.process.name;
    if process.is_empty() || *process == thread.name {
        name
    } else {
        format!("{name} of {process}")
    }
}

/// The functions, innermost first. Of the kernel's there is only the one that called the scheduler,
/// unless the stack has no others.
fn stack_lines(stack: &Stack, columns: usize) -> Vec<String> {
    let (kernel, user) = stack.frames.split_at(stack.kernel_frames.min(stack.frames.len()));
    let is_scheduler = |name: &str| SCHEDULER.iter().any(|part| name.contains(part));
    let skipped = kernel.iter().position(|it| !is_scheduler(&it.name())).unwrap_or(0);
    let kernel = kernel[skipped..].iter().take(if user.is_empty() { usize::MAX } else { 1 });
    let mut names: Vec<_> =
        kernel.map(|it| it.name()).chain(user.iter().flat_map(|it| it.names())).collect();
    if let Some(more @ 2..) = names.len().checked_sub(MAX_FUNCTIONS) {
        names.truncate(MAX_FUNCTIONS);
        names.push(format!("{more} more").into());
    }
    names.extend(stack.verdict.is_cut().then(|| Stack::TRUNCATED.into()));
    let room = columns.saturating_sub(4).max(8);
    let words = names.iter().enumerate().map(|(at, name)| {
        format!("{}{}", if at == 0 { "" } else { "← " }, shortened(&printable(name), room))
    });
    fill(words, "  ", columns)
}

/// Puts as many `phrases` on each line as fit.
fn fill(phrases: impl IntoIterator<Item = String>, indent: &str, columns: usize) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for phrase in phrases.into_iter().map(|it| printable(&it)) {
        match lines.last_mut().filter(|line| line.width() + phrase.width() < columns) {
            Some(line) => *line += &format!(" {phrase}"),
            None => lines.push(format!("{indent}{phrase}")),
        }
    }
    lines
}
