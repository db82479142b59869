// The selected function's source and assembly, with the cost of each line.

import { memo } from './analysis.js';
import { byId, element, fill, span } from './dom.js';
import { costCell } from './figures.js';
import { List } from './list.js';
import { Slots } from './slots.js';
import { Sums } from './sums.js';

/**
 * @import { Analysis, Shape } from './analysis.js'
 * @import { Profile } from './profile.js'
 * @import { Filter, Tally } from './sums.js'
 *
 * @typedef {object} Line
 * @property {'heading' | 'code' | 'comment'} kind
 * @property {string} place A line number or an address.
 * @property {string} text
 * @property {Tally} [tally]
 *
 * @typedef {{lines: Line[], notes: string[]}} Listing
 */

/** How many lines are shown before and after those of a function. */
const SOURCE_CONTEXT = 5;

/** Over the tree of lines and addresses, which the other views do not need. */
const detailedSlots = memo((/** @type {Profile} */ profile, /** @type {Shape} */ shape) =>
  new Slots(profile, profile.stacks, profile.stacks.nearestWithout(shape.isHidden)));

const detailedSums = memo((/** @type {Profile} */ profile, /** @type {Slots} */ slots, /** @type {Filter} */ filter) =>
  new Sums(profile, slots, filter));

/** Groups a function's locations by file and line, or those of the code that it is part of by instruction. */
const placeGroups = memo(
  /** @param {Profile} profile @param {Slots} slots @param {number} func @param {boolean} isSource */
  ({ locations, locationOf }, slots, func, isSource) => {
    const [outer, inner] = isSource ? [locations.file, locations.line] : [locations.code, locations.instruction];
    const hosts = new Set(outer.filter((it, location) => it && locations.func[location] === func));
    /** The key of each line of each file, or of each instruction of each symbol. @type {Map<number, Map<number, number>>} */
    const places = new Map([...hosts].map((it) => [it, new Map()])), keys = new Int32Array(outer.length).fill(-1);
    let count = 0;
    for (let location = 0; location < keys.length; location++) {
      const host = isSource && locations.func[location] !== func ? undefined : places.get(outer[location]);
      if (!host) continue;
      keys[location] = host.get(inner[location]) ?? count++;
      host.set(inner[location], keys[location]);
    }
    return { places, grouping: slots.group(count, (node) => keys[locationOf[node]]) };
  });

/**
 * @param {Profile} profile @param {Sums} sums @param {number} func @param {boolean} isSource
 * @returns {[number, Map<number, Tally | undefined>][]} The heaviest file or symbol first.
 */
function tallyPlaces(profile, sums, func, isSource) {
  const { places, grouping } = placeGroups(profile, sums.slots, func, isSource);
  const tallies = new Map(sums.tally(grouping).map((it) => [it.key, it]));
  const weigh = (/** @type {Map<number, number>} */ keys) => [...keys.values()].reduce((sum, it) => sum + (tallies.get(it)?.total.weight ?? 0), 0);
  return [...places].sort((a, b) => weigh(b[1]) - weigh(a[1]))
    .map(([index, keys]) => [index, new Map([...keys].map(([place, key]) => [place, tallies.get(key)]))]);
}

/** @param {Profile} profile @param {Sums} sums @param {number} func @returns {Listing} */
function sourceListing(profile, sums, func) {
  const { files } = profile, groups = tallyPlaces(profile, sums, func, true);
  /** @type {Line[]} */
  const lines = groups.flatMap(([index, tallies]) => {
    const { path, text } = files[index], sampled = [...tallies.keys()].sort((a, b) => a - b);
    const from = (sampled.find(Boolean) ?? 0) - SOURCE_CONTEXT, to = sampled[sampled.length - 1] + SOURCE_CONTEXT;
    const held = Object.keys(text).map(Number).filter((it) => from <= it && it <= to);
    const numbers = [...new Set([...sampled, ...held])].sort((a, b) => a - b);
    return [
      { kind: 'heading', place: '', text: path },
      ...numbers.map((it) => /** @type {Line} */ ({ kind: 'code', place: String(it || '?'), text: text[it] ?? '', tally: tallies.get(it) })),
    ];
  });
  const notes = groups.map(([index]) => files[index].note);
  if (!groups.length) notes.push('The page has no lines for this function. They come from debug information, which --symbol-paths can supply. A comparison needs --inline too.');
  else if (!profile.hasSource) notes.push('The page holds no source text. To include it, write the page with --embed-source.');
  return { lines, notes };
}

/** An inlined function shows the code that it is part of. @param {Profile} profile @param {Sums} sums @param {number} func @returns {Listing} */
function assemblyListing(profile, sums, func) {
  const { files } = profile, groups = tallyPlaces(profile, sums, func, false);
  const lines = groups.flatMap(([index, tallies]) => {
    const { name, instructions } = profile.code[index];
    /** @type {Line[]} */
    const found = instructions.length ? [{ kind: 'heading', place: '', text: name }] : [];
    for (const [at, [address, text, file, line]] of instructions.entries()) {
      const previous = instructions[at - 1];
      if (file && (file !== previous?.[2] || line !== previous[3])) {
        const source = files[file].text[line]?.trim() ?? '';
        found.push({ kind: 'comment', place: '', text: `${files[file].path.replace(/.*[/\\]/, '')}:${line}  ${source}` });
      }
      found.push({ kind: 'code', place: address, text, tally: tallies.get(at) });
    }
    return found;
  });
  const notes = groups.map(([index]) => profile.code[index].note);
  if (!groups.length) notes.push('The page has no assembly for this function. It has that of the heaviest native functions.');
  return { lines, notes };
}

const listingOf = memo((/** @type {Profile} */ profile, /** @type {Sums} */ sums, /** @type {number} */ func, /** @type {string} */ view) =>
  (view === 'source' ? sourceListing : assemblyListing)(profile, sums, func));

export class ListingView {
  constructor() {
    /** @type {List<Line>} */
    this.list = new List(byId('listing'), 20, {});
    this.subject = '';
  }

  /** @param {Analysis} analysis */
  show(analysis) {
    const { profile, shape, filter, func, state: { view } } = analysis;
    const { lines, notes } = listingOf(profile, detailedSums(profile, detailedSlots(profile, shape), filter), func, view);
    const part = view === 'assembly' && lines.some((it) => it.tally?.self.weight) ? 'self' : 'total';
    const heat = (/** @type {Line} */ line) => line.tally?.[part].weight ?? 0;
    const hottest = lines.reduce((best, it, at) => (heat(it) > heat(lines[best]) ? at : best), 0);
    fill(byId('listing-notes'), ...[...new Set(notes)].filter(Boolean).map((it) => element('p', {}, it)));
    fill(byId('listing-place'), view === 'source' ? 'Line' : 'Address');
    const { style } = byId('listing-view'), longest = (/** @type {'place' | 'text'} */ field) =>
      lines.reduce((most, it) => Math.max(most, it[field].length), 0);
    style.setProperty('--place', `${Math.max(view === 'source' ? 4 : 7, longest('place'))}ch`);
    style.setProperty('--longest', `${longest('text')}ch`);
    this.list.show(lines, (line) => {
      const row = element('div', { class: line.kind }, costCell(analysis, 'self', line.tally?.self),
        costCell(analysis, 'total', line.tally?.total), span('place', line.place), span('text', line.text));
      row.style.setProperty('--heat', String(heat(line) / (heat(lines[hottest]) || 1)));
      return row;
    });
    if (this.subject !== `${view} ${func}`) this.list.moveTo(hottest, true);
    this.subject = `${view} ${func}`;
  }
}
