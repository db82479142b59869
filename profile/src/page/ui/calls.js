// The selected function, with its callers and callees.

import { escapePattern, memo } from './analysis.js';
import { byId, element, fill } from './dom.js';
import { changeCell, costCell, nameCell } from './figures.js';
import { List } from './list.js';

/**
 * @import { Analysis } from './analysis.js'
 * @import { Func } from './profile.js'
 * @import { Slots } from './slots.js'
 * @import { Store } from './state.js'
 * @import { Sums, Tally } from './sums.js'
 */

const callGroups = memo((/** @type {Slots} */ slots, /** @type {number} */ count, /** @type {number} */ chosen) => {
  const { func, parent } = slots.tree;
  // A caller's key is its index, and a callee's comes after all of those.
  return slots.group(2 * count, (node) => {
    const callee = func[node], caller = func[parent[node]];
    return callee === chosen ? caller : caller === chosen ? count + callee : -1;
  });
});

const ownGroup = memo((/** @type {Slots} */ slots, /** @type {number} */ chosen) =>
  slots.group(1, (node) => (slots.tree.func[node] === chosen ? 0 : -1)));

/** As in `report --callers`, direct recursion is left out. */
const callsOf = memo((/** @type {Sums} */ sums, /** @type {Func[]} */ functions, /** @type {number} */ chosen) => {
  const count = functions.length, calls = sums.tally(callGroups(sums.slots, count, chosen));
  calls.sort((a, b) => b.total.weight - a.total.weight || b.total.base - a.total.base);
  return {
    own: sums.tally(ownGroup(sums.slots, chosen)).at(0),
    callers: calls.filter(({ key }) => key > 0 && key < count && key !== chosen && functions[key].kind !== 'thread'),
    callees: calls.filter(({ key }) => key >= count).map((it) => ({ ...it, key: it.key - count })),
  };
});

export class CallsPanel {
  /** @param {Store} store */
  constructor(store) {
    this.pattern = '';
    const onChoose = (/** @type {Tally} */ { key }) => store.set({ func: String(key) });
    this.callers = new List(byId('callers'), 24, { onChoose });
    this.callees = new List(byId('callees'), 24, { onChoose });
    byId('focus-it').addEventListener('click', () => store.set({ focus: this.pattern, zoom: '' }));
    byId('hide-it').addEventListener('click', () =>
      store.set({ hide: [store.state.hide, this.pattern].filter(Boolean).join('|'), func: '', zoom: '' }));
  }

  /** @param {Analysis} analysis */
  show(analysis) {
    const { profile: { functions }, sums, func } = analysis, { name, title = name, library, kind } = functions[func];
    const { own, callers, callees } = callsOf(sums, functions, func);
    this.pattern = `^${escapePattern(name)}$`;
    fill(byId('chosen-name'), title);
    fill(byId('chosen-library'), library);
    for (const id of ['focus-it', 'hide-it']) byId(id).toggleAttribute('disabled', kind === 'thread' || kind === 'label');
    fill(byId('chosen-sums'), ...(own ? /** @type {const} */ (['self', 'total']).map((part) =>
      element('div', {}, element('small', {}, part), costCell(analysis, part, own[part]), changeCell(analysis, part, own[part]))) : []));
    const render = (/** @type {Tally} */ { key, total }) =>
      element('div', {}, costCell(analysis, 'total', total), changeCell(analysis, 'total', total), nameCell(functions[key]));
    this.callers.show(callers, render);
    this.callees.show(callees, render);
  }
}
