// The frames of a flame graph, from the roots or from the leaves. They are made only as they are drawn.

import { gather } from './slots.js';

/**
 * @import { Sum, Sums } from './sums.js'
 *
 * @typedef {object} Branch
 * @property {number} func
 * @property {number} weight
 * @property {() => Sum} sum
 * @property {(least: number) => Branch[]} children Those of at least that weight, in any order.
 */

/** @param {Sums} sums @returns {Branch} */
export function topDown(sums, node = 0) {
  const { func, end } = sums.slots.tree;
  const children = (/** @type {number} */ least) => {
    const found = [];
    for (let child = node + 1; child < end[node]; child = end[child]) {
      if (sums.weight(child) >= least) found.push(topDown(sums, child));
    }
    return found;
  };
  return { func: func[node], weight: sums.weight(node), sum: () => sums.total(node), children };
}

/** @param {Sums} sums @param {number} functionCount @returns {Branch} */
export function bottomUp(sums, functionCount) {
  const stacks = new StackList(sums, functionCount);
  return new StackRun(stacks, 0, sums.all.weight, 0, stacks.slots.length);
}

/** The stacks that have weight, in either profile. Each is read from its leaf towards the root. */
class StackList {
  /** @param {Sums} sums @param {number} functionCount */
  constructor(sums, functionCount) {
    const { weights, base } = sums, all = new Int32Array(sums.slots.count);
    let count = 0;
    for (let slot = 0; slot < all.length; slot++) if (weights[slot] < weights[slot + 1] || base[slot] < base[slot + 1]) all[count++] = slot;
    this.sums = sums;
    this.slots = all.subarray(0, count);
    /** For each stack, the node that is read next. */
    this.next = gather(sums.slots.nodes, this.slots);
    this.spare = [new Int32Array(count), new Int32Array(count), new Int32Array(count)];
    /** These two are by function, and are all 0 between splits. */
    this.places = new Int32Array(functionCount);
    this.totals = new Float64Array(functionCount);
  }

  /** Reads one more node of some stacks, and sorts those by its function. @param {number} from @param {number} to */
  split(from, to) {
    const { slots, next, places, totals, spare: [oldSlots, parents, keyOf], sums: { weights } } = this;
    const { func, parent } = this.sums.slots.tree, keys = [], runs = [];
    for (let at = from; at < to; at++) {
      const slot = oldSlots[at] = slots[at], key = keyOf[at] = func[next[at]];
      parents[at] = parent[next[at]];
      if (places[key]++ === 0) keys.push(key);
      totals[key] += weights[slot + 1] - weights[slot];
    }
    let start = from;
    for (const key of keys) {
      const end = start + places[key];
      // The key 0 is the root's: those stacks end here.
      if (key !== 0) runs.push(new StackRun(this, key, totals[key], start, end));
      places[key] = start;
      start = end;
    }
    for (let at = from; at < to; at++) {
      const place = places[keyOf[at]]++;
      slots[place] = oldSlots[at];
      next[place] = parents[at];
    }
    for (const key of keys) places[key] = totals[key] = 0;
    return runs;
  }
}

/** The stacks that end in the same functions. It is split among its callers only once. */
class StackRun {
  /** @type {Sum | undefined} */
  #sum;
  /** @type {StackRun[] | undefined} */
  #callers;

  /** @param {StackList} stacks @param {number} func @param {number} weight @param {number} from @param {number} to */
  constructor(stacks, func, weight, from, to) {
    this.stacks = stacks;
    this.func = func;
    this.weight = weight;
    this.from = from;
    this.to = to;
  }

  sum() {
    return (this.#sum ??= this.stacks.sums.ofSlots(this.stacks.slots.subarray(this.from, this.to)));
  }

  /** @param {number} least @returns {StackRun[]} */
  children(least) {
    return (this.#callers ??= this.stacks.split(this.from, this.to)).filter((it) => it.weight >= least);
  }
}
