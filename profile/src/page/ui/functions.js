// The table of functions.

import { memo } from './analysis.js';
import { byId, closest, element, span } from './dom.js';
import { changeCell, costCell, nameCell } from './figures.js';
import { List } from './list.js';

/**
 * @import { Analysis } from './analysis.js'
 * @import { Func } from './profile.js'
 * @import { Slots } from './slots.js'
 * @import { Store } from './state.js'
 * @import { Cost, Sums, Tally } from './sums.js'
 */

/** @param {Cost} cost */
const distance = ({ weight, base }) => Math.abs(weight - base);

/** @param {string} a @param {string} b */
const alphabetical = (a, b) => (a < b ? -1 : Number(a > b));

/** @type {Map<string, (a: Tally, b: Tally, functions: Func[]) => number>} */
const ORDERS = new Map([
  ['self', (a, b) => b.self.weight - a.self.weight || b.total.weight - a.total.weight],
  ['total', (a, b) => b.total.weight - a.total.weight || b.self.weight - a.self.weight],
  ['self-change', (a, b) => distance(b.self) - distance(a.self) || distance(b.total) - distance(a.total)],
  ['total-change', (a, b) => distance(b.total) - distance(a.total) || distance(b.self) - distance(a.self)],
  ['name', (a, b, functions) => alphabetical(functions[a.key].name, functions[b.key].name)],
  ['library', (a, b, functions) => alphabetical(functions[a.key].library, functions[b.key].library) || b.self.weight - a.self.weight],
]);

/** @param {Analysis} analysis */
function chosenOrder({ state, compares }) {
  return state.sort || (compares ? 'self-change' : 'self');
}

const functionGroups = memo((/** @type {Slots} */ slots, /** @type {Func[]} */ functions) => {
  const keys = Int32Array.from(functions, ({ kind }, func) => (kind === 'thread' || kind === 'label' ? -1 : func));
  return slots.group(functions.length, (node) => keys[slots.tree.func[node]]);
});

const functionTallies = memo((/** @type {Sums} */ sums, /** @type {Func[]} */ functions) => sums.tally(functionGroups(sums.slots, functions)));

const sortedTallies = memo(
  /** @param {Tally[]} tallies @param {Func[]} functions @param {Uint8Array | undefined} found @param {string} order With a `-` if reversed. */
  (tallies, functions, found, order) => {
    const rows = tallies.filter((it) => !found || found[it.key]), compare = ORDERS.get(order.replace(/^-/, ''));
    if (compare) rows.sort((a, b) => compare(a, b, functions));
    return order.startsWith('-') ? rows.reverse() : rows;
  });

export class FunctionTable {
  /** @param {Store} store */
  constructor(store) {
    this.order = '';
    /** @type {List<Tally>} */
    this.list = new List(byId('functions'), 24, {
      onChoose: ({ key }) => store.set({ func: String(key) }),
      onMove: ({ key }) => store.set({ func: String(key) }, 'arrows'),
    });
    byId('functions').addEventListener('dblclick', () => store.set({ view: 'source' }));
    byId('columns').addEventListener('click', (event) => {
      const column = closest(event, 'button')?.dataset.sort;
      if (!column) return;
      store.set({ sort: column === this.order ? `-${column}` : column });
      this.list.moveTo(0);
    });
  }

  /** @param {Analysis} analysis */
  show(analysis) {
    const { profile: { functions }, sums, search } = analysis, order = this.order = chosenOrder(analysis);
    for (const button of byId('columns').querySelectorAll('button')) {
      const { sort } = button.dataset;
      button.ariaPressed = String(order === sort || order === `-${sort}`);
      button.classList.toggle('reversed', order === `-${sort}`);
    }
    const rows = sortedTallies(functionTallies(sums, functions), functions, search?.funcs, order);
    this.list.show(rows, ({ key, self, total }) => element('div', { 'aria-selected': key === analysis.func },
      costCell(analysis, 'self', self), changeCell(analysis, 'self', self),
      costCell(analysis, 'total', total), changeCell(analysis, 'total', total),
      nameCell(functions[key]), span('library', functions[key].library)));
  }
}
