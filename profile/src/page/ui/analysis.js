// The figures that follow from the state. Each is computed again only when what it depends on changes.

import { PREEMPTED, RUNNING, SLEEPING, STATES } from './profile.js';
import { Slots, gather } from './slots.js';
import { parseIndexes, parseRange } from './state.js';
import { Sums } from './sums.js';

/**
 * @import { Measure, Profile } from './profile.js'
 * @import { State } from './state.js'
 * @import { Filter } from './sums.js'
 * @import { CallTree } from './tree.js'
 *
 * @typedef {ReturnType<typeof analyse>} Analysis
 * @typedef {ReturnType<typeof shapeOf>} Shape
 */

const STATES_OF_TIME = new Map([
  ['on', [RUNNING]],
  ['off', [PREEMPTED, SLEEPING]],
  ['sleeping', [SLEEPING]],
  ['preempted', [PREEMPTED]],
]);

/**
 * Remembers the last result, for as long as the arguments are the same.
 * @template {unknown[]} A @template R @param {(...args: A) => R} compute @returns {(...args: A) => R}
 */
export function memo(compute) {
  /** @type {{args: A, result: R} | undefined} */
  let last;
  return (...args) => {
    if (!last?.args.every((it, at) => it === args[at])) last = { args, result: compute(...args) };
    return last.result;
  };
}

/** A pattern that matches only `text`. @param {string} text */
export function escapePattern(text) {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');
}

/** Text that is not a regular expression stands for itself. @param {string} text */
function parsePattern(text, flags = '') {
  try {
    return new RegExp(text, flags);
  } catch {
    return new RegExp(escapePattern(text), flags);
  }
}

/** @param {CallTree} tree @param {Uint8Array} flags By function. */
function flagNodes(tree, flags) {
  const found = new Uint8Array(tree.size);
  for (let node = 1; node < tree.size; node++) found[node] = flags[tree.func[node]];
  return found;
}

/** The functions whose names match, and the stacks that have one. @param {Profile} profile @param {RegExp} pattern */
function matching({ functions, stacks }, pattern) {
  const funcs = Uint8Array.from(functions, (it) => Number(it.kind !== 'thread' && pattern.test(it.name)));
  return { funcs, stacks: stacks.below(flagNodes(stacks, funcs)) };
}

const focusOf = memo((/** @type {Profile} */ profile, /** @type {string} */ text) =>
  text ? matching(profile, parsePattern(text)).stacks : null);

/** Case counts only if the text has a capital. */
const searchOf = memo((/** @type {Profile} */ profile, /** @type {string} */ text) =>
  text ? matching(profile, parsePattern(text, /[A-Z]/.test(text) ? '' : 'i')) : null);

/**
 * The tree that the views show, and for each slot and sample the function that is to blame.
 * If it `trims`, each stack ends at that function.
 */
const shapeOf = memo((/** @type {Profile} */ profile, /** @type {string} */ hide, /** @type {boolean} */ merges, /** @type {boolean} */ trims) => {
  const { functions, files, locations, locationOf, stacks } = profile, pattern = hide ? parsePattern(hide) : null;
  const matches = (/** @type {string} */ text) => Boolean(text && pattern?.test(text));
  const hiddenFuncs = functions.map((it) =>
    it.kind === 'thread' ? merges : it.kind !== 'label' && (matches(it.name) || matches(it.library)));
  const hiddenFiles = files.map((it) => matches(it.path));
  const hiddenLocations = locations.func.map((func, at) => Number(hiddenFuncs[func] || hiddenFiles[locations.file[at]]));
  const isHidden = new Uint8Array(stacks.size);
  for (let node = 1; node < stacks.size; node++) isHidden[node] = hiddenLocations[locationOf[node]];
  const { tree, nodeOf } = stacks.byFunction(isHidden);

  // It is the innermost of the highest rank. Below a method or a script, native code is most likely the runtime.
  const rank = Uint8Array.from(functions, ({ isOwn, kind }) =>
    isOwn ? 4 + Number(kind === 'managed') : kind === 'managed' ? 3 : kind === 'thread' || kind === 'label' ? 0 : kind === 'kernel' ? 1 : 2);
  const ownNode = new Int32Array(tree.size);
  for (let node = 1; node < tree.size; node++) {
    const outer = ownNode[tree.parent[node]];
    ownNode[node] = outer === 0 || rank[tree.func[node]] >= rank[tree.func[outer]] ? node : outer;
  }
  const ownFunc = gather(tree.func, ownNode), slots = new Slots(profile, tree, trims ? gather(ownNode, nodeOf) : nodeOf);
  return { slots, isHidden, ownOfSlot: gather(ownFunc, slots.nodes), ownOfSample: gather(gather(ownFunc, nodeOf), profile.samples.stack) };
});

/** Whether a measure counts any sample of a thread in that state. @param {Profile} profile @param {Measure} measure @param {number} state */
export function hasState(profile, measure, state) {
  return measure.events.some((event) => profile.hasKind[event * STATES + state]);
}

/** Flags the kinds of sample that a measure counts. @param {Profile} profile @param {Measure} measure */
export function kindsOf(profile, measure, states = [RUNNING, PREEMPTED, SLEEPING]) {
  const kinds = new Uint8Array(profile.events * STATES);
  for (const event of measure.events) for (const state of states) kinds[event * STATES + state] = 1;
  return kinds;
}

/** Ids differ from run to run, so the base's threads are chosen by name. */
const threadsOf = memo((/** @type {Profile} */ { threads }, /** @type {string} */ text) => {
  const chosen = new Set(parseIndexes(text, threads.length)), names = new Set([...chosen].map((it) => threads[it].name));
  const flags = Uint8Array.from(threads, (it, at) => Number(!chosen.size || (it.isBase ? names.has(it.name) : chosen.has(at))));
  return { chosen, flags };
});

const filterOf = memo(
  /**
   * @param {Profile} profile @param {Measure} measure @param {string} time @param {Uint8Array} threads
   * @param {Uint8Array | null} stacks @param {number} from @param {number} to @param {boolean} normalizes
   * @returns {Filter}
   */
  (profile, measure, time, threads, stacks, from, to, normalizes) =>
    ({ kinds: kindsOf(profile, measure, STATES_OF_TIME.get(time)), threads, stacks, from, to, normalizes }));

const sumsOf = memo((/** @type {Profile} */ profile, /** @type {Shape} */ shape, /** @type {Filter} */ filter) =>
  new Sums(profile, shape.slots, filter));

/** Idle threads would outweigh all work, so waiting counts only if there is next to nothing else. */
const heaviestOwn = memo((/** @type {Profile} */ { functions }, /** @type {Shape} */ { ownOfSlot }, /** @type {Sums} */ sums) => {
  const weights = new Float64Array(functions.length), onlyWaits = sums.all.offCpu > 0.97 * sums.all.weight;
  const { weights: before, offCpu } = sums;
  for (let slot = 0; slot < ownOfSlot.length; slot++) {
    weights[ownOfSlot[slot]] += before[slot + 1] - before[slot] - (onlyWaits ? 0 : offCpu[slot + 1] - offCpu[slot]);
  }
  return weights.reduce((best, weight, func) => (weight > weights[best] ? func : best), 0);
});

/** @param {Profile} profile @param {State} state */
export function analyse(profile, state) {
  const measure = profile.measures.find((it) => it.name === state.event) ?? profile.measures[0];
  const range = profile.isTimed ? parseRange(state.range) : null, [from, to] = range ?? [-Infinity, Infinity];
  // A range of one run says nothing about the same range of another, so only its shares can be compared.
  const mustNormalize = profile.isNormalized || !measure.isComparable || range !== null;
  const normalizes = mustNormalize || state.shares !== '';
  const threads = threadsOf(profile, state.threads), focus = focusOf(profile, state.focus);
  const filter = filterOf(profile, measure, state.time, threads.flags, focus, from, to, normalizes);
  // Every wait ends in the scheduler, which would fill a table.
  const trims = state.view === 'functions' && STATES_OF_TIME.get(state.time)?.includes(RUNNING) === false;
  const shape = shapeOf(profile, state.hide, state.merge !== '', trims), sums = sumsOf(profile, shape, filter);
  const [chosen] = parseIndexes(state.func, profile.functions.length);
  return {
    profile, state, measure, range, mustNormalize, filter, shape, sums,
    compares: profile.base !== null,
    threads: threads.chosen,
    search: searchOf(profile, state.search),
    /** The selected function. Until the user chooses one, it is the heaviest of the program's own. */
    func: chosen ?? heaviestOwn(profile, shape, sums),
  };
}
