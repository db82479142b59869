// What the user has chosen. It lives in the address, so that links and the back button keep it.

const DEFAULT_STATE = {
  view: 'flame',
  event: '',
  /** `on`, `off`, `sleeping` or `preempted`. */
  time: '',
  /** The selected and the visible part of the timeline, each as `FROM..TO` in seconds. */
  range: '',
  window: '',
  /** Lists of indexes. `zoom` is the path of functions to the flame graph's widest frame. */
  threads: '',
  zoom: '',
  func: '',
  search: '',
  focus: '',
  hide: '',
  sort: '',
  /** These two are on unless they are empty. */
  merge: '',
  shares: '',
  theme: '',
};

/**
 * @typedef {typeof DEFAULT_STATE} State
 * @typedef {[from: number, to: number]} TimeRange
 */

const STATE_KEYS = /** @type {(keyof State)[]} */ (Object.keys(DEFAULT_STATE));

export class Store {
  /** @param {() => void} redraw */
  constructor(redraw) {
    this.redraw = redraw;
    this.state = stateOfAddress();
    this.gesture = '';
    this.frame = 0;
    addEventListener('popstate', () => {
      this.state = stateOfAddress();
      this.gesture = '';
      redraw();
    });
  }

  /**
   * @param {Partial<State>} change
   * @param {string} gesture Changes in a row with the same one, such as typing, are one step back.
   */
  set(change, gesture = '') {
    this.state = { ...this.state, ...change };
    const changed = STATE_KEYS.filter((key) => this.state[key] !== DEFAULT_STATE[key]);
    const hash = new URLSearchParams(changed.map((key) => [key, this.state[key]])).toString();
    cancelAnimationFrame(this.frame);
    this.redraw();
    if (hash === location.hash.slice(1)) return;
    if (gesture && gesture === this.gesture) history.replaceState(null, '', `#${hash}`);
    else history.pushState(null, '', `#${hash}`);
    this.gesture = gesture;
  }

  /** Shows a change that is still being made, and leaves the address alone. @param {Partial<State>} change */
  preview(change) {
    this.state = { ...this.state, ...change };
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(this.redraw);
  }

  reset() {
    this.set({ ...DEFAULT_STATE, view: this.state.view, theme: this.state.theme });
  }
}

function stateOfAddress() {
  const given = new URLSearchParams(location.hash.slice(1)), state = { ...DEFAULT_STATE };
  for (const key of STATE_KEYS) state[key] = given.get(key) ?? state[key];
  return state;
}

/** @param {string} text @returns {TimeRange | null} In nanoseconds. */
export function parseRange(text) {
  const [from, to] = text.split('..').map((it) => Math.round(Number(it) * 1e9));
  return from < to && Number.isFinite(to - from) ? [from, to] : null;
}

/** @param {number} from @param {number} to */
export function rangeText(from, to) {
  return `${Math.round(from) / 1e9}..${Math.round(to) / 1e9}`;
}

/** @param {string} text @param {number} count Indexes that are not below it are dropped. */
export function parseIndexes(text, count) {
  return text.split('.').filter((it) => /^\d+$/.test(it)).map(Number).filter((it) => it < count);
}
