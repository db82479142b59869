// The rows of the timeline: which there are, and how each is drawn.

import { binned, heaviestFunction, spellsOf, weightsByState } from './activity.js';
import { element, prepareCanvas, themeValue } from './dom.js';
import { duration, shortened, withoutArguments } from './format.js';
import { PREEMPTED, RUNNING, SLEEPING, STATES } from './profile.js';
import { rangeText } from './state.js';

/**
 * @import { Pulse, Spell } from './activity.js'
 * @import { Shape } from './analysis.js'
 * @import { Marker, Profile } from './profile.js'
 *
 * @typedef {object} Track
 * @property {'process' | 'thread' | 'markers'} kind
 * @property {string} name
 * @property {number} id
 * @property {number[]} threads
 * @property {Track | null} process The row that folds it away.
 * @property {Marker[]} markers
 *
 * @typedef {object} Scale What all lanes are drawn for.
 * @property {Profile} profile
 * @property {Shape} shape
 * @property {Pulse} pulse
 * @property {Uint8Array | undefined} highlighted By stack.
 * @property {number} peak The running weight for each nanosecond that fills a thread's lane.
 * @property {number} from
 * @property {number} to
 * @property {number} width
 */

// In pixels.
export const TRACK_HEIGHT = 30;
const BIN_WIDTH = 3, NARROWEST_SPELL = 28, CHARACTER_WIDTH = 6;
/** Markers that overlap get rows of their own, up to this many. */
const MARKER_ROWS = 4;
/** A lane has at most this many spells or markers to point at, the longest. */
const MOST_SPANS = 150;

/** @param {Marker[]} markers In order of their starts. */
function stackMarkers(markers) {
  /** @type {Marker[][]} */
  const rows = [];
  for (const marker of markers) {
    const free = rows.findIndex((row) => row[row.length - 1].end <= marker.start);
    (rows[free < 0 ? Math.min(rows.length, MARKER_ROWS - 1) : free] ??= []).push(marker);
  }
  return rows;
}

/** The busiest come first. A process of one thread has no row of its own. @param {Profile} profile @param {Pulse} pulse */
export function tracksOf(profile, pulse) {
  const { threads } = profile;
  const work = threads.map((it) => weightsByState(profile, pulse, it.first, it.end, -Infinity, Infinity)[RUNNING]);
  /** @type {Map<number, {work: number, members: number[]}>} */
  const processes = new Map();
  for (const index of [...threads.keys()].filter((it) => !threads[it].isBase).sort((a, b) => work[b] - work[a])) {
    const process = processes.get(threads[index].pid) ?? { work: 0, members: [] };
    process.work += work[index];
    process.members.push(index);
    processes.set(threads[index].pid, process);
  }
  return [...processes].sort((a, b) => b[1].work - a[1].work).flatMap(([id, { members }]) => {
    /** @type {Track | null} */
    const process = members.length === 1 ? null
      : { kind: 'process', name: threads[members[0]].process, id, threads: members, process: null, markers: [] };
    const rows = members.flatMap((index) => {
      const { name, tid, markers } = threads[index];
      /** @type {Track} */
      const thread = { kind: 'thread', name, id: tid, threads: [index], process, markers: [] };
      return [thread, ...stackMarkers(markers).map((row) => /** @type {Track} */ ({ ...thread, kind: 'markers', name: 'markers', id: 0, markers: row }))];
    });
    return process ? [process, ...rows] : rows;
  });
}

/** @param {Scale} scale @param {Track} track */
function drawGraph({ profile, pulse, highlighted, peak, from, to, width }, track) {
  const canvas = element('canvas'), height = TRACK_HEIGHT - 2, context = prepareCanvas(canvas, width, height);
  const count = Math.max(1, Math.round(width / BIN_WIDTH)), threads = track.threads.map((it) => profile.threads[it]);
  const series = binned(profile, threads, pulse, highlighted, from, to, count);
  const running = series[RUNNING].map((it) => it / peak), busy = running.map((it, bin) => it + series[PREEMPTED][bin]);
  const full = track.kind === 'process' ? Math.max(1, ...busy) : 1;
  const paint = (/** @type {string} */ colour, /** @type {Float64Array} */ values, /** @type {(value: number) => number} */ heightOf) => {
    context.fillStyle = themeValue(colour);
    for (let bin = 0; bin < count; bin++) {
      if (values[bin] < 1e-6) continue;
      const x = Math.round((bin * width) / count), high = heightOf(values[bin]);
      context.fillRect(x, height - high, Math.round(((bin + 1) * width) / count) - x, high);
    }
  };
  const share = (/** @type {number} */ value) => Math.max(1, Math.min(1, value / full) * height);
  if (track.kind === 'thread') paint('sleeping', series[SLEEPING], () => height);
  paint('preempted', busy.map((it, bin) => (series[PREEMPTED][bin] < 1e-6 ? 0 : it)), share);
  paint('running', running, share);
  paint('found', series[STATES], () => 5);
  return canvas;
}

/** @param {Scale} scale @param {Marker[]} markers */
function drawMarkers({ from, to, width }, markers) {
  const canvas = element('canvas'), context = prepareCanvas(canvas, width, TRACK_HEIGHT - 2), pixels = width / (to - from);
  context.fillStyle = themeValue('marker');
  for (const { start, end } of markers) context.fillRect((start - from) * pixels, 5, Math.max(1, (end - start) * pixels), TRACK_HEIGHT - 12);
  return canvas;
}

/** @template {{start: number, end: number}} T @param {Scale} scale @param {T[]} spans */
function longestInSight({ from, to }, spans) {
  return spans.filter((it) => it.end >= from && it.start <= to)
    .sort((a, b) => b.end - b.start - (a.end - a.start)).slice(0, MOST_SPANS);
}

/** Something to point at, and to select. @param {Scale} scale @param {{start: number, end: number}} span @param {string} classes @param {string} label @param {string} about */
function spanElement({ from, to, width }, { start, end }, classes, label, about) {
  const x = (/** @type {number} */ time) => (Math.max(0, Math.min(1, (time - from) / (to - from))) * width);
  const attributes = { class: `span ${classes}`, 'data-range': rangeText(start, Math.max(end, start + 1)), 'data-about': about };
  const room = x(end) - x(start), text = room >= NARROWEST_SPELL && shortened(label, room, (it) => it.length * CHARACTER_WIDTH);
  const made = element('span', attributes, text);
  Object.assign(made.style, { left: `${x(start)}px`, width: `${room}px` });
  return made;
}

/** @param {Scale} scale @param {Spell} spell */
function spellElement(scale, spell) {
  const { profile, shape, pulse } = scale, { start, end, first, last, sleeps, isUnusual } = spell;
  const within = (/** @type {number} */ state) => heaviestFunction(profile, shape, pulse, state, first, last + 1, -Infinity, Infinity).func;
  const { name } = profile.functions[sleeps ? within(SLEEPING) : within(RUNNING) || within(PREEMPTED)];
  const about = sleeps ? `Slept for ${duration(end - start)} in ${name}` : `Worked for ${duration(end - start)}, most in ${name}`;
  return spanElement(scale, spell, `${sleeps ? 'sleep' : 'work'} ${isUnusual ? 'unusual' : ''}`, withoutArguments(name), about);
}

/** @param {Scale} scale @param {Track} track */
export function drawLane(scale, track) {
  const { profile, pulse, from, to, width } = scale, { kind, markers, threads } = track;
  if (kind === 'markers') {
    const spans = longestInSight(scale, markers).map((it) => spanElement(scale, it, 'marker', it.name, `${it.name}: ${duration(it.end - it.start)}`));
    return element('div', { class: 'lane' }, drawMarkers(scale, markers), ...spans);
  }
  const spells = kind === 'thread' ? spellsOf(profile, profile.threads[threads[0]], pulse, (NARROWEST_SPELL * (to - from)) / width) : [];
  const spans = longestInSight(scale, spells).sort((a, b) => a.start - b.start).map((it) => spellElement(scale, it));
  return element('div', { class: 'lane', 'data-threads': kind === 'thread' ? threads[0] : '' }, drawGraph(scale, track), ...spans);
}
