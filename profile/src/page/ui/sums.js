// Adds the selected samples up.

import { RUNNING, STATES } from './profile.js';

/**
 * @import { Profile } from './profile.js'
 * @import { Grouping, Runs, Slots } from './slots.js'
 *
 * @typedef {{weight: number, offCpu: number, base: number}} Cost
 * @typedef {Cost & {samples: number}} Sum
 * @typedef {{key: number, self: Cost, total: Cost}} Tally
 *
 * @typedef {object} Filter
 * @property {Uint8Array} kinds
 * @property {Uint8Array} threads
 * @property {Uint8Array | null} stacks
 * @property {number} from
 * @property {number} to
 * @property {boolean} normalizes Whether the base is scaled to the same total.
 */

const FIELDS = 4;

/** Allocating them for each selection would take longer than filling them. @type {WeakMap<Slots, Float64Array[]>} */
const sumBuffers = new WeakMap();
/** The latest, which every tree shares. @type {{filter: Filter, values: Float64Array} | undefined} */
let stackSums;

/**
 * The part of a sample's weight that is in a range of time, or -1 if the sample is not in it.
 * @param {number} state @param {number} time @param {number} weight @param {number} from @param {number} to
 */
export function weightWithin(state, time, weight, from, to) {
  if (time >= to) return -1;
  if (state === RUNNING) return time < from ? -1 : weight;
  if (time < from && time + weight <= from) return -1;
  return Math.min(time + weight, to) - Math.max(time, from);
}

/**
 * The sum of each stack that has samples: its weight, samples, weight off the CPU and weight in the base.
 * @param {Profile} profile @param {Filter} filter @param {Float64Array} sums
 */
function addStacks(profile, filter, sums) {
  const { stacks, first, thread, kind, time, weight, count } = profile.byStack, { kinds, threads, stacks: focus, from, to } = filter;
  const isBase = Uint8Array.from(profile.threads, (it) => Number(it.isBase)), states = kinds.map((_, it) => it % STATES);
  for (let index = 0; index < stacks.length; index++) {
    const stack = stacks[index], end = focus === null || focus[stack] ? first[stack + 1] : 0;
    let weights = 0, samples = 0, offCpu = 0, base = 0;
    for (let at = first[stack]; at < end; at++) {
      if (!kinds[kind[at]] || !threads[thread[at]]) continue;
      const state = states[kind[at]], part = weightWithin(state, time[at], weight[at], from, to);
      if (isBase[thread[at]]) {
        base += weight[at];
      } else if (part >= 0) {
        weights += part;
        samples += count[at];
        if (state !== RUNNING) offCpu += part;
      }
    }
    sums[FIELDS * index] = weights;
    sums[FIELDS * index + 1] = samples;
    sums[FIELDS * index + 2] = offCpu;
    sums[FIELDS * index + 3] = base;
  }
}

/** @param {Float64Array} ofStacks @param {Int32Array} order @param {Float64Array[]} fields */
function accumulate(ofStacks, order, [weights, samples, offCpu, base]) {
  for (let slot = 0; slot < order.length; slot++) {
    const at = FIELDS * order[slot];
    weights[slot + 1] = weights[slot] + ofStacks[at];
    samples[slot + 1] = samples[slot] + ofStacks[at + 1];
    offCpu[slot + 1] = offCpu[slot] + ofStacks[at + 2];
    base[slot + 1] = base[slot] + ofStacks[at + 3];
  }
}

/** @param {Float64Array} before @param {Runs} runs @param {number} count */
function addRuns(before, { values, length }, count) {
  const sums = new Float64Array(count);
  if (before[before.length - 1] === 0) return sums;
  for (let at = 0; at < length; at += 3) sums[values[at]] += before[values[at + 2]] - before[values[at + 1]];
  return sums;
}

/** @param {Float64Array} before @param {Int32Array} slots */
function addSlots(before, slots) {
  let sum = 0;
  if (before[before.length - 1] === 0) return sum;
  for (let at = 0; at < slots.length; at++) sum += before[slots[at] + 1] - before[slots[at]];
  return sum;
}

/**
 * Each field has, for each slot, the sum of all slots before it. So that of a subtree is one
 * subtraction. Only the latest sums of the same slots are valid.
 */
export class Sums {
  /** @param {Profile} profile @param {Slots} slots @param {Filter} filter */
  constructor(profile, slots, filter) {
    const fields = sumBuffers.get(slots) ?? Array.from({ length: FIELDS }, () => new Float64Array(slots.count + 1));
    sumBuffers.set(slots, fields);
    if (stackSums?.filter !== filter) {
      stackSums = { filter, values: stackSums?.values ?? new Float64Array(FIELDS * slots.count) };
      addStacks(profile, filter, stackSums.values);
    }
    accumulate(stackSums.values, slots.order, fields);
    this.slots = slots;
    this.weights = fields[0];
    this.samples = fields[1];
    this.offCpu = fields[2];
    this.base = fields[3];
    this.baseScale = filter.normalizes ? this.weights[slots.count] / (this.base[slots.count] || 1) : 1;
    this.all = this.total(0);
  }

  /** @param {(before: Float64Array) => number} add @returns {Sum} */
  #sum(add) {
    const base = Math.round(add(this.base) * this.baseScale);
    return { weight: add(this.weights), samples: add(this.samples), offCpu: add(this.offCpu), base };
  }

  /** That of a node's subtree. @param {number} node */
  weight(node) {
    const { first, tree } = this.slots;
    return this.weights[first[tree.end[node]]] - this.weights[first[node]];
  }

  /** @param {number} node */
  total(node) {
    const { first, tree } = this.slots;
    return this.#sum((before) => before[first[tree.end[node]]] - before[first[node]]);
  }

  /** @param {Int32Array} slots */
  ofSlots(slots) {
    return this.#sum((before) => addSlots(before, slots));
  }

  /** The groups that have any weight, in either profile. @param {Grouping} grouping @returns {Tally[]} */
  tally({ count, keys, self, total }) {
    const costs = (/** @type {Runs} */ runs) => {
      const [weight, offCpu, base] = [this.weights, this.offCpu, this.base].map((it) => addRuns(it, runs, count));
      return (/** @type {number} */ key) => ({ weight: weight[key], offCpu: offCpu[key], base: Math.round(base[key] * this.baseScale) });
    };
    const selfOf = costs(self), totalOf = costs(total);
    return keys.map((key) => ({ key, self: selfOf(key), total: totalOf(key) })).filter(({ total }) => total.weight > 0 || total.base > 0);
  }
}
