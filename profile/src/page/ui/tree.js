// Call trees as typed arrays. Stacks can be very deep, so nothing here uses recursion.

/** Nodes are numbered depth first, so those from `node` up to `end[node]` are its subtree. */
export class CallTree {
  /** @param {Int32Array} parent @param {Int32Array} func */
  constructor(parent, func) {
    this.size = parent.length;
    this.parent = parent;
    this.func = func;
    this.end = subtreeSizes(parent, this.size);
    for (let node = 0; node < this.size; node++) this.end[node] += node;
  }

  /**
   * @param {Int32Array} climbs For each node, how far its parent is above the node before it.
   * @param {Int32Array} func
   */
  static fromClimbs(climbs, func) {
    const parent = new Int32Array(climbs.length);
    for (let node = 1; node < climbs.length; node++) {
      let above = node - 1;
      for (let left = climbs[node]; left > 0; left--) above = parent[above];
      parent[node] = above;
    }
    return new CallTree(parent, func);
  }

  /** Flags the nodes whose path from the root has a flagged node. @param {Uint8Array} flags */
  below(flags) {
    const found = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) found[node] = flags[node] | found[this.parent[node]];
    return found;
  }

  /** For each node, the nearest on its path that is not flagged. @param {Uint8Array} flags */
  nearestWithout(flags) {
    const nearest = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) nearest[node] = flags[node] ? nearest[this.parent[node]] : node;
    return nearest;
  }

  /**
   * The tree without the hidden nodes, in which siblings of one function are merged. `nodeOf` leads
   * from this tree's nodes to its.
   * @param {Uint8Array} isHidden
   */
  byFunction(isHidden) {
    const nodeOf = new Int32Array(this.size), parent = new Int32Array(this.size), func = new Int32Array(this.size);
    const shift = Math.clz32(this.size) - 1, slots = new Int32Array(2 ** (32 - shift));
    let count = 1;
    for (let node = 1; node < this.size; node++) {
      const above = nodeOf[this.parent[node]], called = this.func[node];
      nodeOf[node] = above;
      if (isHidden[node]) continue;
      let slot = Math.imul(Math.imul(above, 0x85ebca6b) ^ called, 0x9e3779b1) >>> shift;
      while (slots[slot] && (parent[slots[slot]] !== above || func[slots[slot]] !== called)) {
        slot = (slot + 1) & (slots.length - 1);
      }
      if (!slots[slot]) {
        parent[count] = above;
        func[count] = called;
        slots[slot] = count++;
      }
      nodeOf[node] = slots[slot];
    }

    const sizes = subtreeSizes(parent, count), number = new Int32Array(count), free = new Int32Array(count);
    const parents = new Int32Array(count), funcs = new Int32Array(count);
    free[0] = 1;
    for (let node = 1; node < count; node++) {
      const at = number[node] = free[parent[node]];
      free[parent[node]] += sizes[node];
      free[node] = at + 1;
      parents[at] = number[parent[node]];
      funcs[at] = func[node];
    }
    for (let node = 1; node < this.size; node++) nodeOf[node] = number[nodeOf[node]];
    return { tree: new CallTree(parents, funcs), nodeOf };
  }
}

/** @param {Int32Array} parent Each parent comes before its children. @param {number} count */
function subtreeSizes(parent, count) {
  const sizes = new Int32Array(count).fill(1);
  for (let node = count - 1; node > 0; node--) sizes[parent[node]] += sizes[node];
  return sizes;
}
