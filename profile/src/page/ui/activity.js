// What threads did over time: the numbers behind the timeline.

import { RUNNING, SLEEPING, STATES } from './profile.js';
import { weightWithin } from './sums.js';

/**
 * @import { Shape } from './analysis.js'
 * @import { Profile, Thread } from './profile.js'
 *
 * @typedef {object} Pulse The samples that show when a thread runs.
 * @property {Uint8Array} kinds Those, and all intervals off the CPU.
 * @property {boolean} isTime Whether the weights of running threads are nanoseconds too.
 *
 * @typedef {object} Spell One sleep, or the work between two. Its samples are those from `first` to `last`.
 * @property {number} start
 * @property {number} end
 * @property {boolean} sleeps
 * @property {number} first
 * @property {number} last
 * @property {boolean} isUnusual Whether it is far longer than the thread's others.
 */

/** A spell is unusual at this many times the median of at least as many, and at this many nanoseconds. */
const UNUSUAL_FACTOR = 20, SHORTEST_UNUSUAL = 1e7;
/** Work has ended if there is no sample for this many periods. */
const LONGEST_GAP = 4;

/**
 * Divides a range of time into bins, and adds up each bin's weight for each nanosecond of it. There
 * is a series for each state, and then one for the highlighted stacks.
 * @param {Profile} profile @param {Thread[]} threads @param {Pulse} pulse @param {Uint8Array | undefined} highlighted
 * @param {number} from @param {number} to @param {number} count
 */
export function binned({ samples: { kind, state: states, time, stack, weight } }, threads, pulse, highlighted, from, to, count) {
  // Each holds the changes from bin to bin at first, so that a long interval costs no more than a short one.
  const series = Array.from({ length: STATES + 1 }, () => new Float64Array(count + 2)), scale = count / (to - from);
  const step = (/** @type {Float64Array} */ bins, /** @type {number} */ x, /** @type {number} */ height) => {
    const inside = Math.max(0, Math.min(count, x)), bin = Math.floor(inside);
    bins[bin] += height * (1 - (inside - bin));
    bins[bin + 1] += height * (inside - bin);
  };
  for (const { first, end } of threads) {
    for (let at = first; at < end; at++) {
      if (!pulse.kinds[kind[at]]) continue;
      const state = states[at], isTime = pulse.isTime || state !== RUNNING;
      const length = isTime ? weight[at] * scale : 1, height = isTime ? 1 : weight[at] * scale;
      const x = (time[at] - from) * scale - (state === RUNNING ? length / 2 : 0);
      if (x >= count || x + length <= 0) continue;
      step(series[state], x, height);
      step(series[state], x + length, -height);
      if (highlighted?.[stack[at]]) {
        step(series[STATES], x, 1);
        step(series[STATES], x + length, -1);
      }
    }
  }
  for (const bins of series) for (let bin = 1; bin < bins.length; bin++) bins[bin] += bins[bin - 1];
  return series;
}

/** Those that last at least `shortest` nanoseconds, or are unusual. @param {Profile} profile @param {Thread} thread @param {Pulse} pulse @param {number} shortest */
export function spellsOf({ samples: { kind, state: states, time, weight } }, { first, end }, pulse, shortest) {
  /** @type {Spell[]} */
  const kept = [];
  /** The lengths of the work, and of the sleeps. @type {number[][]} */
  const lengths = [[], []];
  const open = { start: 0, end: -Infinity, sleeps: false, first: -1, last: 0, isUnusual: false };
  const close = () => {
    if (open.first < 0) return;
    lengths[Number(open.sleeps)].push(open.end - open.start);
    if (open.end - open.start >= Math.min(shortest, SHORTEST_UNUSUAL)) kept.push({ ...open });
  };
  for (let at = first; at < end; at++) {
    if (!pulse.kinds[kind[at]]) continue;
    const state = states[at], sleeps = state === SLEEPING, runs = state === RUNNING;
    // A long sleep comes in pieces that touch. Without a clock, only a sleep ends the work.
    const gap = sleeps ? 0 : runs && pulse.isTime ? LONGEST_GAP * weight[at] : Infinity;
    if (open.first < 0 || sleeps !== open.sleeps || time[at] - open.end > gap) {
      close();
      open.start = open.end = time[at];
      open.sleeps = sleeps;
      open.first = at;
    }
    open.end = Math.max(open.end, time[at] + (runs ? 1 : weight[at]));
    open.last = at;
  }
  close();
  if (!lengths[1].length) return pulse.isTime ? kept.filter((it) => it.end - it.start >= shortest) : [];
  const limits = lengths.map((all) => (all.length < UNUSUAL_FACTOR ? Infinity
    : Math.max(SHORTEST_UNUSUAL, UNUSUAL_FACTOR * Float64Array.from(all).sort()[all.length >> 1])));
  for (const it of kept) it.isUnusual = it.end - it.start >= limits[Number(it.sleeps)];
  return kept.filter((it) => it.isUnusual || it.end - it.start >= shortest);
}

/**
 * The weight of each state among the samples from `first` up to `end`, within a range of time.
 * @param {Profile} profile @param {Pulse} pulse @param {number} first @param {number} end @param {number} from @param {number} to
 */
export function weightsByState({ samples: { kind, state: states, time, weight } }, { kinds }, first, end, from, to) {
  let running = 0, preempted = 0, sleeping = 0;
  for (let at = first; at < end && time[at] < to; at++) {
    const state = states[at], part = weightWithin(state, time[at], weight[at], from, to);
    if (part <= 0 || !kinds[kind[at]]) continue;
    if (state === RUNNING) running += part;
    else if (state === SLEEPING) sleeping += part;
    else preempted += part;
  }
  return [running, preempted, sleeping];
}

/**
 * The program's own function that has the most weight among those samples, in one state.
 * @param {Profile} profile @param {Shape} shape @param {Pulse} pulse @param {number} state
 * @param {number} first @param {number} end @param {number} from @param {number} to
 */
export function heaviestFunction({ functions, samples: { kind, state: states, time, weight } }, { ownOfSample }, pulse, state, first, end, from, to) {
  const weights = new Float64Array(functions.length);
  let func = 0;
  for (let at = first; at < end && time[at] < to; at++) {
    if (!pulse.kinds[kind[at]] || states[at] !== state) continue;
    const part = weightWithin(states[at], time[at], weight[at], from, to);
    if (part <= 0) continue;
    const own = ownOfSample[at];
    if ((weights[own] += part) > weights[func]) func = own;
  }
  return { func, weight: weights[func] };
}
