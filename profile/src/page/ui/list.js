// A list of any length, of which only the rows in sight are elements.

import { closest, element, fill } from './dom.js';

/** How many rows are kept ready above and below those in sight. */
const SPARE_ROWS = 3;

/** @template T */
export class List {
  /**
   * @param {HTMLElement} box
   * @param {number} rowHeight
   * @param {object} handlers
   * @param {(item: T, event: MouseEvent | KeyboardEvent) => void} [handlers.onChoose] For a click, Enter or Space.
   * @param {(item: T) => void} [handlers.onMove] For a key that moves the cursor.
   */
  constructor(box, rowHeight, { onChoose, onMove }) {
    this.box = box;
    this.rowHeight = rowHeight;
    this.rows = element('div', { class: 'rows', role: 'presentation' });
    /** @type {T[]} */
    this.items = [];
    /** @type {(item: T) => HTMLElement} */
    this.render = () => element('div');
    this.cursor = 0;
    box.append(this.rows);
    box.classList.add('list');
    box.tabIndex = 0;
    box.role = 'listbox';
    box.style.setProperty('--row', `${rowHeight}px`);
    box.addEventListener('scroll', () => this.draw());
    box.addEventListener('click', (event) => {
      const row = closest(event, '[aria-posinset]');
      if (!row) return;
      this.cursor = Number(row.ariaPosInSet) - 1;
      onChoose?.(this.items[this.cursor], event);
    });
    box.addEventListener('keydown', (event) => {
      if (!this.items.length || event.altKey) return;
      const page = Math.max(1, Math.floor(box.clientHeight / rowHeight) - 1);
      const step = { ArrowUp: -1, ArrowDown: 1, PageUp: -page, PageDown: page, Home: -Infinity, End: Infinity }[event.key];
      if (step !== undefined) {
        this.moveTo(this.cursor + step);
        onMove?.(this.items[this.cursor]);
      } else if (event.key === 'Enter' || event.key === ' ') {
        onChoose?.(this.items[this.cursor], event);
      } else {
        return;
      }
      event.preventDefault();
    });
  }

  /** @param {T[]} items @param {(item: T) => HTMLElement} render */
  show(items, render) {
    this.items = items;
    this.render = render;
    this.cursor = Math.max(0, Math.min(this.cursor, items.length - 1));
    this.rows.style.height = `${items.length * this.rowHeight}px`;
    this.draw();
  }

  /** Puts the cursor on a row, and brings that into sight. @param {number} index */
  moveTo(index, centres = false) {
    const { box, rowHeight } = this;
    this.cursor = Math.max(0, Math.min(index, this.items.length - 1));
    const top = this.cursor * rowHeight, slack = box.clientHeight - rowHeight;
    box.scrollTop = centres ? top - slack / 2 : Math.max(top - slack, Math.min(box.scrollTop, top));
    this.draw();
  }

  draw() {
    const { box, rowHeight, items } = this;
    const first = Math.max(0, Math.floor(box.scrollTop / rowHeight) - SPARE_ROWS);
    const end = Math.ceil((box.scrollTop + box.clientHeight) / rowHeight) + SPARE_ROWS;
    fill(this.rows, ...items.slice(first, end).map((item, offset) => {
      const row = this.render(item), index = first + offset;
      Object.assign(row, { id: `${box.id}-${index}`, role: 'option', ariaPosInSet: index + 1, ariaSetSize: items.length });
      row.classList.add('row');
      row.classList.toggle('cursor', index === this.cursor);
      row.style.top = `${index * rowHeight}px`;
      return row;
    }));
    box.setAttribute('aria-activedescendant', `${box.id}-${this.cursor}`);
  }
}
