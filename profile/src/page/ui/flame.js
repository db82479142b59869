// The flame graph, and its inverted form.

import { memo } from './analysis.js';
import { bottomUp, topDown } from './branches.js';
import { byId, element, fill, hideTooltip, prepareCanvas, showTooltip, span, themeValue } from './dom.js';
import { describeSum } from './figures.js';
import { shortened } from './format.js';
import { parseIndexes } from './state.js';

/**
 * @import { Analysis } from './analysis.js'
 * @import { Branch } from './branches.js'
 * @import { Store } from './state.js'
 * @import { Sum, Sums } from './sums.js'
 *
 * @typedef {{branch: Branch, x: number, width: number, depth: number, parent: Box | null}} Box
 */

// In pixels.
const FLAME_ROW = 20, NARROWEST_BOX = 0.75, NARROWEST_LABEL = 26;

const rootBranch = memo((/** @type {Sums} */ sums, /** @type {boolean} */ isInverted, /** @type {number} */ functionCount) =>
  isInverted ? bottomUp(sums, functionCount) : topDown(sums));

/** The functions from below the root to a box. @param {Box} box */
function pathOf(box) {
  const path = [];
  for (let it = box; it.parent; it = it.parent) path.push(it.branch.func);
  return path.reverse();
}

export class FlameGraph {
  /** @param {Store} store */
  constructor(store) {
    this.store = store;
    this.scroller = byId('flame');
    this.canvas = element('canvas');
    this.extent = element('div', {}, this.canvas);
    this.scroller.append(this.extent);
    /** @type {Analysis | undefined} */
    this.analysis = undefined;
    /** @type {Box[][]} */
    this.rows = [];
    /** The path to the frame that the keys move from. @type {number[]} */
    this.cursor = [];
    this.scroller.addEventListener('scroll', () => this.draw());
    this.scroller.addEventListener('keydown', (event) => this.onKey(event));
    this.canvas.addEventListener('click', (event) => this.zoomTo(this.boxAt(event)));
    this.canvas.addEventListener('pointerleave', hideTooltip);
    this.canvas.addEventListener('pointermove', (event) => {
      const box = this.boxAt(event);
      this.canvas.style.cursor = box ? 'pointer' : '';
      if (box) showTooltip(event, ...this.describe(box));
      else hideTooltip();
    });
  }

  /** @param {Analysis} analysis */
  show(analysis) {
    this.analysis = analysis;
    this.draw();
  }

  /** @param {MouseEvent} event */
  boxAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.scroller.scrollTop) / FLAME_ROW)];
    return row?.find(({ x, width }) => x <= offsetX && offsetX < x + width);
  }

  /** The box at the cursor, or its nearest caller that is drawn. */
  cursorBox() {
    let box = this.rows[0][0];
    for (const func of this.cursor) {
      const child = this.rows[box.depth + 1]?.find((it) => it.parent === box && it.branch.func === func);
      if (!child) break;
      box = child;
    }
    return box;
  }

  /** @param {Box | undefined} box */
  zoomTo(box) {
    if (!box) return;
    this.cursor = pathOf(box);
    this.store.set({ zoom: this.cursor.join('.'), func: box.parent ? String(box.branch.func) : '' });
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (event.altKey) return;
    const box = this.cursorBox(), row = this.rows[box.depth], at = row.indexOf(box);
    const callee = this.rows[box.depth + 1]?.find((it) => it.parent === box);
    const targets = new Map([['ArrowUp', box.parent], ['ArrowDown', callee], ['ArrowLeft', row[at - 1]], ['ArrowRight', row[at + 1]]]);
    if (event.key === 'Enter') this.zoomTo(box);
    if (!targets.has(event.key)) return;
    event.preventDefault();
    const target = targets.get(event.key) ?? box, { scroller } = this, top = target.depth * FLAME_ROW;
    this.cursor = pathOf(target);
    scroller.scrollTop = Math.max(top + FLAME_ROW - scroller.clientHeight, Math.min(scroller.scrollTop, top));
    this.store.set({ func: target.parent ? String(target.branch.func) : '' }, 'arrows');
  }

  /** @param {Box} box */
  describe({ branch }) {
    if (!this.analysis) return [];
    const { name, title = name, library } = this.analysis.profile.functions[branch.func];
    return [span('name', title), describeSum(this.analysis, branch.sum()), span('library', library)];
  }

  /** Heavier frames go to the left. @param {Analysis} analysis @param {number} width @param {number} depth */
  layOut({ profile, state, sums }, width, depth) {
    const root = rootBranch(sums, state.view === 'inverted', profile.functions.length);
    /** @type {Box} */
    let widest = { branch: root, x: 0, width, depth: 0, parent: null };
    const rows = this.rows = [[widest]];
    for (const func of parseIndexes(state.zoom, profile.functions.length)) {
      const branch = widest.branch.children(1).find((it) => it.func === func);
      if (!branch) break;
      widest = { branch, x: 0, width, depth: rows.length, parent: widest };
      rows.push([widest]);
    }
    const zoomDepth = widest.depth, scale = width / widest.branch.weight;
    const nameOf = (/** @type {Branch} */ branch) => profile.functions[branch.func].name;
    while (rows.length < depth) {
      const row = rows[rows.length - 1].flatMap((parent) => {
        const wide = parent.branch.children(Math.max(1, NARROWEST_BOX / scale));
        let end = parent.x;
        return wide.sort((a, b) => b.weight - a.weight || (nameOf(a) < nameOf(b) ? -1 : 1)).map((branch) => {
          const x = end;
          end += branch.weight * scale;
          return { branch, x, width: end - x, depth: rows.length, parent };
        });
      });
      if (!row.length) break;
      rows.push(row);
    }
    return zoomDepth;
  }

  draw() {
    const { analysis, scroller } = this, { clientWidth: width, clientHeight: height, scrollTop } = scroller;
    if (!analysis || !width) return;
    // A few more rows than are in sight, so that there is always something to scroll to.
    const first = Math.floor(scrollTop / FLAME_ROW), end = Math.ceil((scrollTop + height) / FLAME_ROW);
    const zoomDepth = this.layOut(analysis, width, end + 8);
    this.extent.style.height = `${Math.max(height, this.rows.length * FLAME_ROW)}px`;

    const context = prepareCanvas(this.canvas, width, height), palette = new Palette(analysis), cursor = this.cursorBox();
    const widthOf = (/** @type {string} */ text) => context.measureText(text).width;
    context.font = `12px ${themeValue('sans')}`;
    context.textBaseline = 'middle';
    for (const box of this.rows.slice(first, end).flat()) {
      const { func } = box.branch, sum = box.branch.sum();
      const y = box.depth * FLAME_ROW - scrollTop, wide = box.width - Math.min(1, box.width / 3), high = FLAME_ROW - 1;
      const waiting = palette.showsWaiting(func) ? (high * sum.offCpu) / (sum.weight || 1) : 0;
      context.globalAlpha = box.depth < zoomDepth ? 0.55 : 1;
      context.fillStyle = palette.fill(func, sum);
      context.fillRect(box.x, y, wide, high - waiting);
      context.fillStyle = palette.waiting;
      context.fillRect(box.x, y + high - waiting, wide, waiting);
      context.globalAlpha = 1;
      context.fillStyle = context.strokeStyle = palette.text;
      if (wide >= NARROWEST_LABEL) {
        const { name, title } = analysis.profile.functions[func];
        context.fillText(title && widthOf(title) <= wide - 8 ? title : shortened(name, wide - 8, widthOf), box.x + 4, y + high / 2 + 1, wide - 6);
      }
      if (analysis.state.func === String(func)) {
        context.lineWidth = box === cursor ? 2 : 1;
        context.strokeRect(box.x + 1, y + 1, Math.max(0, wide - 2), high - 2);
      }
    }
    fill(byId('frame'), ...this.describe(cursor));
    fill(byId('flame-legend'), ...palette.legend(this.rows.flat()).map(([name, colour]) => {
      const key = span('key', name);
      key.style.setProperty('--colour', colour);
      return key;
    }));
  }
}

const KIND_NAMES = { program: 'program', library: 'library', managed: 'Java, JIT, script', kernel: 'kernel', unnamed: 'unnamed' };

/** Frames are coloured by their kind of code or, beside a base, by their change. */
class Palette {
  /** @param {Analysis} analysis */
  constructor(analysis) {
    this.analysis = analysis;
    const names = [...Object.keys(KIND_NAMES), 'label', 'thread', 'match', 'waiting', 'text'];
    this.colours = Object.fromEntries(names.map((it) => [it, themeValue(it)]));
    this.waiting = this.colours.waiting;
    this.text = this.colours.text;
    this.isDark = document.documentElement.dataset.theme === 'dark';
  }

  /** @param {number} func */
  showsWaiting(func) {
    const { compares, search, profile } = this.analysis;
    return !compares && !search?.funcs[func] && profile.functions[func].kind in KIND_NAMES;
  }

  /** @param {number} func @param {Sum} sum */
  fill(func, sum) {
    const { compares, search, profile } = this.analysis;
    if (search?.funcs[func]) return this.colours.match;
    return compares ? this.ofChange(sum.weight, sum.base) : this.colours[profile.functions[func].kind];
  }

  /** @param {number} weight @param {number} base */
  ofChange(weight, base) {
    const change = Math.abs(weight - base) / Math.max(weight, base, 1);
    return `hsl(${weight > base ? 4 : 214} ${Math.min(1, 5 * change) * (this.isDark ? 55 : 90)}% ${this.isDark ? 24 + 18 * change : 90 - 21 * change}%)`;
  }

  /** @param {Box[]} boxes @returns {string[][]} Names and colours. */
  legend(boxes) {
    const { compares, profile, sums } = this.analysis;
    if (compares) {
      return [['new', this.ofChange(1, 0)], ['doubled', this.ofChange(2, 1)], ['the same', this.ofChange(1, 1)], ['halved', this.ofChange(1, 2)]];
    }
    /** @type {Set<string>} */
    const used = new Set(boxes.map((it) => profile.functions[it.branch.func].kind));
    const kinds = Object.entries(KIND_NAMES).filter(([kind]) => used.has(kind)).map(([kind, name]) => [name, this.colours[kind]]);
    return sums.all.offCpu > 0 ? [...kinds, ['off the CPU', this.waiting]] : kinds;
  }
}
