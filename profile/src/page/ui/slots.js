// What is prepared once for a call tree, so that each selection is added up with little work.

/**
 * @import { Profile } from './profile.js'
 * @import { CallTree } from './tree.js'
 */

/**
 * Each stack that has samples gets a slot. They are in the order of their nodes, so a subtree is one
 * run of slots.
 */
export class Slots {
  /** @param {Profile} profile @param {CallTree} tree @param {Int32Array} nodeOf By stack. */
  constructor({ byStack }, tree, nodeOf) {
    const nodes = gather(nodeOf, byStack.stacks), { order, first } = sortByKey(nodes, tree.size);
    this.tree = tree;
    this.count = order.length;
    /** For each node, how many slots come before it. */
    this.first = first;
    /** For each slot, its index in `byStack.stacks`, and its node. */
    this.order = order;
    this.nodes = gather(nodes, order);
  }

  /**
   * Groups the nodes by a key. A sample counts once in a total, even if its stack is recursive.
   * @param {number} count All keys are below it.
   * @param {(node: number) => number} keyOf Negative for a node that does not count.
   */
  group(count, keyOf) {
    const { first, tree: { end, size } } = this, coveredUpTo = new Int32Array(count);
    const self = new Runs(), total = new Runs(), keys = [];
    for (let node = 1; node < size; node++) {
      const key = keyOf(node);
      if (key < 0) continue;
      if (first[node] < first[node + 1]) self.add(key, first[node], first[node + 1]);
      if (node < coveredUpTo[key]) continue;
      if (coveredUpTo[key] === 0) keys.push(key);
      coveredUpTo[key] = end[node];
      total.add(key, first[node], first[end[node]]);
    }
    return { count, keys, self, total };
  }
}

/** @typedef {ReturnType<Slots['group']>} Grouping */

/** Runs of slots, each as a key, its first slot, and the slot after its last. */
export class Runs {
  values = new Int32Array(3 * 64);
  length = 0;

  /** @param {number} key @param {number} from @param {number} to */
  add(key, from, to) {
    if (this.length === this.values.length) {
      const larger = new Int32Array(2 * this.length);
      larger.set(this.values);
      this.values = larger;
    }
    this.values[this.length++] = key;
    this.values[this.length++] = from;
    this.values[this.length++] = to;
  }
}

/** @param {ArrayLike<number>} table @param {Int32Array} indexes */
export function gather(table, indexes) {
  const found = new Int32Array(indexes.length);
  for (let at = 0; at < indexes.length; at++) found[at] = table[indexes[at]];
  return found;
}

/**
 * The indexes of `keys` in the order of those, and where each key starts among them.
 * @param {Int32Array} keys @param {number} count All keys are below it.
 */
export function sortByKey(keys, count) {
  const first = new Int32Array(count + 1), order = new Int32Array(keys.length);
  for (let at = 0; at < keys.length; at++) first[keys[at]]++;
  for (let key = 0; key < count; key++) first[key + 1] += first[key];
  for (let at = keys.length - 1; at >= 0; at--) order[--first[keys[at]]] = at;
  return { order, first };
}
