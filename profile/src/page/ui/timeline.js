// The timeline, on which threads and a range of time are selected.

import { binned, spellsOf } from './activity.js';
import { hasState, kindsOf, memo } from './analysis.js';
import { byId, closest, element, fill, hideTooltip, showTooltip, span } from './dom.js';
import { seconds } from './format.js';
import { List } from './list.js';
import { RUNNING, STATES } from './profile.js';
import { parseIndexes, parseRange, rangeText } from './state.js';
import { TRACK_HEIGHT, drawLane, tracksOf } from './tracks.js';

/**
 * @import { Pulse } from './activity.js'
 * @import { Analysis, Shape } from './analysis.js'
 * @import { Measure, Profile } from './profile.js'
 * @import { Store } from './state.js'
 * @import { Scale, Track } from './tracks.js'
 */

/** With more rows than this, processes start folded, unless there is only one. */
const MOST_UNFOLDED = 16;
/** How many pixels a press must move to be a drag, and how many there are between the axis's labels at least. */
const DRAG_DISTANCE = 4, TICK_DISTANCE = 70;

/** Time off the CPU is always shown. If it is all that is measured, work is shown by another event. */
export const pulseOf = memo((/** @type {Profile} */ profile, /** @type {Measure} */ chosen) => {
  const measure = [chosen, ...profile.measures].find((it) => hasState(profile, it, RUNNING)) ?? chosen;
  const kinds = kindsOf(profile, measure).map((it, kind) => (kind % STATES === RUNNING ? it : 1));
  return { kinds, isTime: measure.unit === 'nanoseconds', measure };
});

const peakOf = memo((/** @type {Profile} */ profile, /** @type {Pulse} */ pulse) => {
  if (pulse.isTime) return 1;
  const highest = (/** @type {Profile['threads'][0]} */ thread) =>
    Math.max(...binned(profile, [thread], pulse, undefined, profile.start, profile.end, 200)[RUNNING]);
  return profile.threads.reduce((peak, it) => (it.isBase ? peak : Math.max(peak, highest(it))), Number.MIN_VALUE);
});

/** Lanes are drawn when they come into sight, and kept until something changes their looks. */
const lanesOf = memo(
  /**
   * @param {Profile} profile @param {Shape} shape @param {Pulse} pulse @param {Uint8Array | undefined} highlighted
   * @param {number} from @param {number} to @param {number} width @param {string} _looks
   */
  (profile, shape, pulse, highlighted, from, to, width, _looks) => ({
    /** @type {Scale} */
    scale: { profile, shape, pulse, highlighted, from, to, width, peak: peakOf(profile, pulse) },
    /** @type {Map<Track, HTMLElement>} */
    drawn: new Map(),
  }));

const unusualSpells = memo((/** @type {Profile} */ profile, /** @type {Pulse} */ pulse) => profile.threads
  .flatMap((it, thread) => (it.isBase ? [] : spellsOf(profile, it, pulse, Infinity).map((spell) => ({ ...spell, thread }))))
  .sort((a, b) => a.start - b.start));

export class Timeline {
  /** @param {Store} store @param {Profile} profile */
  constructor(store, profile) {
    this.store = store;
    this.profile = profile;
    this.tracks = tracksOf(profile, pulseOf(profile, profile.measures[0]));
    const tops = this.tracks.filter((it) => !it.process);
    this.folded = new Set(this.tracks.length > MOST_UNFOLDED && tops.length > 1 ? tops : []);
    /** @type {Scale | undefined} */
    this.scale = undefined;
    /** @type {List<Track>} */
    this.list = new List(byId('tracks'), TRACK_HEIGHT, { onChoose: (track, event) => this.choose(track, event) });
    this.list.box.ariaMultiSelectable = 'true';
    this.list.box.addEventListener('keydown', ({ key, altKey }) => {
      const track = this.list.items[this.list.cursor];
      if (!altKey && (key === 'ArrowLeft' || key === 'ArrowRight')) this.fold(track, key === 'ArrowLeft');
    });
    const chart = byId('chart');
    chart.addEventListener('pointerdown', (event) => this.drag(event));
    chart.addEventListener('pointerleave', hideTooltip);
    chart.addEventListener('pointermove', (event) => {
      const about = closest(event, '.span')?.dataset.about;
      if (about) showTooltip(event, about);
      else hideTooltip();
    });
  }

  /** @param {Track} track @param {boolean} folds */
  fold(track, folds) {
    if (folds) this.folded.add(track);
    else this.folded.delete(track);
    this.store.redraw();
  }

  /** @param {Track} track @param {MouseEvent | KeyboardEvent} event */
  choose(track, event) {
    if (closest(event, '.lane')) return;
    if (closest(event, '.fold')) {
      this.fold(track, !this.folded.has(track));
      return;
    }
    const before = new Set(parseIndexes(this.store.state.threads, this.profile.threads.length));
    const adds = event.ctrlKey || event.metaKey || event.shiftKey, own = new Set(track.threads);
    const drops = track.threads.every((it) => before.has(it)) && (adds || before.size === own.size);
    const others = adds ? [...before].filter((it) => !own.has(it)) : [];
    this.store.set({ threads: [...others, ...(drops ? [] : own)].join('.'), zoom: '' });
  }

  /** A press that does not move selects what it is on, or clears the range. @param {PointerEvent} press */
  drag(press) {
    if (press.button !== 0 || !this.scale || !closest(press, '.lane, #axis')) return;
    const { from, to, width } = this.scale, { store } = this, chart = byId('chart'), ended = new AbortController();
    const { left } = byId('axis').getBoundingClientRect(), earlier = store.state.range;
    const pressed = closest(press, '.span')?.dataset.range, thread = closest(press, '.lane')?.dataset.threads;
    // Times are rounded to what a pixel can tell apart, but the edges take in everything up to them.
    const step = Math.max(1, 10 ** Math.floor(Math.log10((to - from) / width)));
    const timeAt = (/** @type {number} */ x) => (x <= left ? Math.floor(from / step) * step : x >= left + width ? Math.ceil(to / step) * step
      : Math.round((from + ((x - left) * (to - from)) / width) / step) * step);
    const rangeTo = (/** @type {number} */ x) => rangeText(timeAt(Math.min(x, press.clientX)), timeAt(Math.max(x, press.clientX)));
    let hasMoved = false;
    chart.setPointerCapture(press.pointerId);
    chart.addEventListener('pointermove', ({ clientX }) => {
      hasMoved ||= Math.abs(clientX - press.clientX) >= DRAG_DISTANCE;
      if (hasMoved) store.preview({ range: rangeTo(clientX) });
    }, ended);
    chart.addEventListener('pointerup', ({ clientX }) => {
      ended.abort();
      if (hasMoved) store.set({ range: rangeTo(clientX) });
      else if (pressed) store.set({ range: pressed, threads: thread ?? '', func: '', zoom: '' });
      else store.set({ range: '' });
    }, ended);
    chart.addEventListener('pointercancel', () => {
      ended.abort();
      store.set({ range: earlier });
    }, ended);
  }

  /** Selects the next or the previous spell that is unusually long. @param {1 | -1} direction */
  stepToUnusual(direction) {
    if (!this.scale) return;
    const spells = unusualSpells(this.profile, this.scale.pulse), start = parseRange(this.store.state.range)?.[0];
    const spell = direction > 0 ? spells.find((it) => it.start > (start ?? -Infinity)) : spells.findLast((it) => it.start < (start ?? Infinity));
    if (!spell) return;
    const isOwn = (/** @type {Track} */ it) => it.kind === 'thread' && it.threads[0] === spell.thread;
    const process = this.tracks.find(isOwn)?.process;
    if (process) this.folded.delete(process);
    this.store.set({ range: rangeText(spell.start, spell.end), threads: String(spell.thread), window: '', func: '', zoom: '' });
    this.list.moveTo(this.list.items.findIndex(isOwn));
  }

  /** @param {Analysis} analysis */
  show({ profile, state, measure, shape, search, range, threads }) {
    const [from, to] = parseRange(state.window) ?? [profile.start, profile.end], axis = byId('axis');
    const width = Math.max(1, this.list.box.clientWidth - axis.offsetLeft);
    const looks = `${document.documentElement.dataset.theme} ${devicePixelRatio}`;
    const { scale, drawn } = lanesOf(profile, shape, pulseOf(profile, measure), search?.stacks, from, to, width, looks);
    this.scale = scale;
    byId('chart').style.setProperty('--width', `${width}px`);
    this.list.show(this.tracks.filter((it) => !it.process || !this.folded.has(it.process)), (track) => {
      const lane = drawn.get(track) ?? drawLane(scale, track), isChosen = track.threads.every((it) => threads.has(it));
      drawn.set(track, lane);
      const classes = `${track.kind}-track ${track.process ? 'member' : ''} ${threads.size && !track.threads.some((it) => threads.has(it)) ? 'dimmed' : ''}`;
      return element('div', { class: classes, 'aria-selected': isChosen },
        element('span', { class: 'label', title: track.name },
          track.kind === 'process' && span('fold', this.folded.has(track) ? '▸' : '▾'),
          span('name', track.name), track.id > 0 && span('id', String(track.id))),
        lane);
    });

    const x = (/** @type {number} */ time) => ((time - from) * width) / (to - from);
    const least = Math.max(1, (TICK_DISTANCE * (to - from)) / width), power = 10 ** Math.floor(Math.log10(least));
    const step = power * ([1, 2, 5].find((it) => it * power >= least) ?? 10), firstTick = Math.ceil(from / step);
    const ticks = Array.from({ length: Math.ceil(width / TICK_DISTANCE) }, (_, at) => (firstTick + at) * step)
      .filter((it) => x(it) < width - TICK_DISTANCE / 2);
    fill(axis, ...ticks.map((time) => {
      const tick = span('tick', `${seconds(time, step)} s`);
      tick.style.left = `${x(time)}px`;
      return tick;
    }));
    const selection = byId('selection');
    selection.hidden = !range;
    const [left, right] = (range ?? []).map((it) => Math.max(-2, Math.min(width + 2, x(it))));
    if (range) Object.assign(selection.style, { left: `${left}px`, width: `${right - left}px` });
  }
}
