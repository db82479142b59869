// The heading, and the controls that every view shares.

import { hasState, memo } from './analysis.js';
import { byId, closest, element, fill, inputById } from './dom.js';
import { describeSum, figure } from './figures.js';
import { percent } from './format.js';
import { PREEMPTED, RUNNING, SLEEPING } from './profile.js';

/**
 * @import { Analysis } from './analysis.js'
 * @import { Profile } from './profile.js'
 * @import { Slots } from './slots.js'
 * @import { Store } from './state.js'
 */

const PATTERN_FIELDS = /** @type {const} */ (['search', 'focus', 'hide']);

const foundGroup = memo((/** @type {Slots} */ slots, /** @type {Uint8Array} */ found) =>
  slots.group(1, (node) => found[slots.tree.func[node]] - 1));

export class Toolbar {
  /** @param {Store} store @param {Profile} profile */
  constructor(store, profile) {
    const title = profile.base === null ? profile.title : `${profile.title}, compared with ${profile.base}`;
    document.title = `${title} – ringtap`;
    fill(byId('title'), title);
    fill(byId('notes'), ...profile.notes.map((it) => element('p', {}, it)));
    fill(byId('facts'), ...profile.facts.flatMap(([name, value]) => [element('dt', {}, name), element('dd', {}, value)]));
    document.body.classList.toggle('compares', profile.base !== null);

    const event = inputById('event');
    fill(event, ...profile.measures.map(({ name }) => element('option', { value: name }, name)));
    event.disabled = profile.measures.length === 1;
    event.addEventListener('change', () => store.set({ event: event.value, time: '' }));
    byId('time').addEventListener('click', (click) => store.set({ time: closest(click, 'button')?.dataset.time ?? store.state.time }));
    for (const name of PATTERN_FIELDS) {
      const input = inputById(name);
      input.addEventListener('input', () => store.set({ [name]: input.value }, name));
    }
    for (const name of ['merge', 'shares']) {
      const input = inputById(name);
      input.addEventListener('change', () => store.set({ [name]: input.checked ? '1' : '', zoom: '' }));
    }
    byId('reset').addEventListener('click', () => store.reset());
    byId('theme').addEventListener('click', () => store.set({ theme: document.documentElement.dataset.theme === 'dark' ? 'light' : 'dark' }));
    byId('about').addEventListener('click', () => /** @type {HTMLDialogElement} */ (byId('help')).showModal());
  }

  /** @param {Analysis} analysis */
  show(analysis) {
    const { profile, state, measure, sums, search, filter, mustNormalize } = analysis;
    fill(byId('summary'), describeSum(analysis, sums.all));
    inputById('event').value = measure.name;
    const [runs, sleeps, isPreempted] = [RUNNING, SLEEPING, PREEMPTED].map((it) => hasState(profile, measure, it));
    byId('time').hidden = !sleeps && !isPreempted;
    for (const button of byId('time').querySelectorAll('button')) {
      button.ariaPressed = String(button.dataset.time === state.time);
      button.disabled = button.dataset.time === 'on' && !runs;
    }
    for (const name of PATTERN_FIELDS) if (inputById(name).value !== state[name]) inputById(name).value = state[name];
    const found = (search && sums.tally(foundGroup(sums.slots, search.funcs)).at(0)?.total.weight) ?? 0;
    fill(byId('found'), search && figure(analysis, 'total', found, percent(found, sums.all.weight)));
    inputById('merge').checked = state.merge !== '';
    Object.assign(inputById('shares'), { checked: filter.normalizes, disabled: mustNormalize });
    byId('nothing').hidden = sums.all.weight > 0 || sums.all.base > 0;
  }
}
