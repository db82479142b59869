//! Putting Python's frames among the native ones.
//!
//! Each call of the interpreter loop runs some of the frames, and leaves a mark on the C stack: an
//! entry frame, or a `_PyCFrame`. Those frames follow the native frame that holds the mark.

use std::ops::Range;

use ringtap_proto::{Cut, Verdict};

use super::chain::{ChainFrame, FrameChain, FrameKind, MAX_FRAMES};
use crate::runtime::{MixedStack, NativeStack};
use crate::unwind::StackMemory;

/// One call of the interpreter loop, with the frames that it runs.
struct Activation<'a> {
    mark: Option<u64>,
    frames: &'a [ChainFrame],
    /// Whether some of the frames may belong to outer calls, whose marks were not copied.
    includes_callers: bool,
}

/// `interpreter_loop` gives the addresses of that function, for frames whose mark is not known.
pub fn interleave(
    native: &NativeStack<'_>,
    interpreter_loop: impl Fn() -> Option<Range<u64>>,
    mixed: &mut MixedStack<'_, '_>,
) {
    let Some(chain) = native.frame_chain else {
        return native.frames.iter().for_each(|frame| mixed.push_native(frame));
    };
    let is_native_cut = mixed.verdict.is_cut();
    let cut = match mixed.verdict {
        Verdict::Cut(_) => mixed.verdict,
        _ if chain.frames.len() >= MAX_FRAMES => Verdict::Cut(Cut::TooDeep),
        _ => Verdict::Cut(Cut::StackUnreadable),
    };
    let is_copy_short =
        matches!(mixed.verdict, Verdict::Cut(Cut::StackCopyExhausted | Cut::StackUnreadable));
    let activations = activations(chain, &native.memory, is_copy_short);
    if activations.is_none() || !chain.is_complete {
        mixed.verdict = cut;
    }
    let (mut rest, mut has_lost_track) = (native.frames, false);
    for Activation { mark, frames, includes_callers } in activations.unwrap_or_default() {
        let holder = mark.and_then(|mark| {
            rest.windows(2).position(|pair| (pair[0].sp..pair[1].sp).contains(&mark))
        });
        let index = holder.or_else(|| {
            let code = interpreter_loop().filter(|_| !rest.is_empty())?;
            rest.iter().position(|frame| code.contains(&frame.address))
        });
        if index.is_none() && !has_lost_track && !is_native_cut {
            mixed.verdict = cut; // the chain is not that of this stack
            break;
        }
        // While the loop sets its own frames up, those may still point to anything.
        let is_leaf = holder == Some(0) && rest.len() == native.frames.len() && !includes_callers;
        let is_unreadable = |frame: &ChainFrame| matches!(frame.kind, FrameKind::Unreadable);
        let is_starting =
            is_leaf && chain.frames.len() > frames.len() && frames.iter().any(is_unreadable);
        let frames = if is_starting { &[] } else { frames };
        let (inner, outer) = rest.split_at(index.map_or(rest.len(), |it| it + 1));
        inner.iter().for_each(|frame| mixed.push_native(frame));
        // With `-X perf`, the loop is called by generated code that is named after its first function.
        let caller = outer.first().and_then(|frame| native.space.find(frame.address));
        let is_named = caller.is_some_and(|it| it.module.is_generated()) && !includes_callers;
        if !push_functions(frames, is_named && holder.is_some(), mixed) {
            mixed.verdict = cut;
            return;
        }
        has_lost_track = holder.is_none() || includes_callers;
        rest = if has_lost_track { &[] } else { outer };
    }
    if has_lost_track {
        mixed.verdict = cut;
    } else if chain.is_complete || rest.len() == native.frames.len() {
        rest.iter().for_each(|frame| mixed.push_native(frame));
    }
}

/// Returns false at a frame that is unreadable. Its callers would seem to have called its callee.
fn push_functions(
    frames: &[ChainFrame],
    skips_outermost: bool,
    mixed: &mut MixedStack<'_, '_>,
) -> bool {
    let frames = frames.iter().filter(|it| !matches!(it.kind, FrameKind::Entry));
    let count = frames.clone().count().saturating_sub(skips_outermost.into());
    for frame in frames.take(count) {
        match &frame.kind {
            FrameKind::Running(function, line) => mixed.push_source(function, *line),
            FrameKind::Unreadable => return false,
            FrameKind::Incomplete | FrameKind::Entry => {}
        }
    }
    true
}

/// Innermost first. `None` if the frames and the marks contradict each other.
fn activations<'a>(
    chain: &'a FrameChain,
    stack: &StackMemory<'_>,
    is_copy_short: bool,
) -> Option<Vec<Activation<'a>>> {
    let mut frames = &chain.frames[..];
    let is_entry = |frame: &ChainFrame| matches!(frame.kind, FrameKind::Entry);
    let Some(previous) = chain.layout.cframe_previous else {
        let activation = |frames: &'a [ChainFrame]| {
            let mark = frames.last().filter(|it| is_entry(it)).map(|it| it.address);
            Activation { mark, frames, includes_callers: false }
        };
        return Some(frames.split_inclusive(is_entry).map(activation).collect());
    };

    let mut cframes = &cframes(chain.cframe, previous, stack)[..];
    if chain.layout.cframe_frame.is_none() && chain.is_complete && !is_copy_short {
        // In 3.10 each frame has a call of its own, but the innermost may have only one of the two.
        let count = frames.len().min(cframes.len());
        (frames, cframes) = (&frames[frames.len() - count..], &cframes[cframes.len() - count..]);
    }
    let mut activations = Vec::new();
    for pair in cframes.windows(2) {
        let count = match chain.layout.cframe_frame {
            Some(offset) => {
                let caller = stack.read(pair[1].wrapping_add(offset.into())).ok()?;
                let count = frames.iter().position(|it| it.address == caller);
                count.or((caller == 0 || !chain.is_complete).then_some(frames.len()))?
            }
            None => 1,
        };
        let (own, outer) = frames.split_at(count.min(frames.len()));
        activations.push(Activation { mark: Some(pair[0]), frames: own, includes_callers: false });
        frames = outer;
        if frames.is_empty() {
            return Some(activations);
        }
    }
    let mark = cframes.last().copied();
    // A generator that yields is unlinked from its caller for a moment.
    let lacks_entry = chain.layout.frame_owner.is_some() && !frames.last().is_some_and(is_entry);
    let last =
        Activation { mark: mark.filter(|_| !lacks_entry), frames, includes_callers: is_copy_short };
    activations.extend((!frames.is_empty()).then_some(last));
    Some(activations)
}

/// Those that the copy of the stack has. The last of the list is in the thread state, and is no mark.
fn cframes(innermost: u64, previous: u16, stack: &StackMemory<'_>) -> Vec<u64> {
    let (mut all, mut cframe) = (Vec::new(), innermost);
    while all.len() <= MAX_FRAMES
        && let Ok(next @ 1..) = stack.read(cframe.wrapping_add(previous.into()))
    {
        all.push(std::mem::replace(&mut cframe, next));
    }
    all
}
