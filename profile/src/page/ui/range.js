// The line under the timeline: the selected range, and what the threads did in it.

import { heaviestFunction, weightsByState } from './activity.js';
import { memo } from './analysis.js';
import { byId, closest, element, fill, inputById, span } from './dom.js';
import { amount, duration, withoutArguments } from './format.js';
import { PREEMPTED, RUNNING, SLEEPING } from './profile.js';
import { rangeText } from './state.js';
import { pulseOf } from './timeline.js';

/**
 * @import { Analysis, Shape } from './analysis.js'
 * @import { Measure, Profile } from './profile.js'
 * @import { Store } from './state.js'
 */

const MOST_DESCRIBED = 3;
const VERBS = { [RUNNING]: 'ran', [PREEMPTED]: 'was preempted', [SLEEPING]: 'slept' };

/** The chosen threads come first, and then the busiest others, since one of those may be what they waited for. */
const describeThreads = memo(
  /** @param {Profile} profile @param {Shape} shape @param {Measure} measure @param {Set<number>} chosen @param {number} from @param {number} to */
  (profile, shape, measure, chosen, from, to) => {
    const pulse = pulseOf(profile, measure);
    const threads = profile.threads.map((thread, index) => ({
      thread, isChosen: chosen.has(index), weights: weightsByState(profile, pulse, thread.first, thread.isBase ? 0 : thread.end, from, to),
    }));
    const telling = threads.filter(({ weights, isChosen }) => (isChosen || !chosen.size ? weights.some(Boolean) : weights[RUNNING] > 0));
    telling.sort((a, b) => Number(b.isChosen) - Number(a.isChosen) || b.weights[RUNNING] - a.weights[RUNNING]);
    return telling.slice(0, MOST_DESCRIBED).map(({ thread, weights, isChosen }) => {
      const isWork = (chosen.size && !isChosen) || (!pulse.isTime && weights[SLEEPING] + weights[PREEMPTED] < (to - from) / 2 && weights[RUNNING] > 0);
      const state = isWork ? RUNNING : weights.indexOf(Math.max(...weights.map((it, at) => (pulse.isTime || at !== RUNNING ? it : 0))));
      const { func, weight } = heaviestFunction(profile, shape, pulse, state, thread.first, thread.end, from, to);
      const cost = (/** @type {number} */ it) => (state === RUNNING ? amount(pulse.measure, it) + pulse.measure.noun : duration(it));
      const whole = cost(weights[state]), part = cost(weight) === whole ? '' : `, ${cost(weight)} of it`;
      const { name } = profile.functions[func];
      return span('doing', element('b', {}, thread.name), ` ${VERBS[/** @type {0 | 1 | 2} */ (state)]} for ${whole}${part} in `,
        element('button', { class: 'link', 'data-func': func, title: name }, withoutArguments(name)));
    });
  });

export class RangeBar {
  /** @param {Store} store @param {Profile} profile */
  constructor(store, profile) {
    this.inputs = [inputById('from'), inputById('to')];
    const edges = [profile.start, profile.end];
    for (const [at, input] of this.inputs.entries()) {
      input.placeholder = (edges[at] / 1e9).toFixed(3);
      input.addEventListener('change', () => {
        const [from, to] = this.inputs.map(({ value }, side) => (value.trim() ? Number(value) * 1e9 : edges[side]));
        const isValid = from < to;
        for (const it of this.inputs) it.ariaInvalid = String(!isValid);
        if (isValid) store.set({ range: this.inputs.some((it) => it.value.trim()) ? rangeText(from, to) : '' });
      });
    }
    byId('zoom-in').addEventListener('click', () => store.set({ window: store.state.range }));
    byId('zoom-out').addEventListener('click', () => store.set({ window: '' }));
    byId('doings').addEventListener('click', (event) => {
      const func = closest(event, 'button')?.dataset.func;
      if (func) store.set({ func });
    });
  }

  /** @param {Analysis} analysis */
  show({ profile, state, shape, measure, threads, range }) {
    for (const [at, input] of this.inputs.entries()) {
      input.value = range ? String(range[at] / 1e9) : '';
      input.ariaInvalid = 'false';
    }
    byId('zoom-in').hidden = !range || state.window === state.range;
    byId('zoom-out').hidden = !state.window;
    fill(byId('length'), range && duration(range[1] - range[0]));
    const doings = range ? describeThreads(profile, shape, measure, threads, ...range) : [span('hint', 'Drag to select a range, or click a span or a thread.')];
    if (byId('doings').firstChild !== doings[0]) fill(byId('doings'), ...doings);
  }
}
