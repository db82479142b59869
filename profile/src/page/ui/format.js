// Numbers and names as text. Amounts read as they do in `ringtap report`.

/** @import { Measure } from './profile.js' */

/** @type {Pick<Measure, 'steps'>} */
const NANOSECONDS = { steps: [[1, ' ns'], [1e3, ' µs'], [1e6, ' ms'], [1e9, ' s']] };

/** @param {number} count */
export function grouped(count) {
  return Math.round(count).toFixed().replace(/\B(?=(\d{3})+$)/g, ',');
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${grouped(count)} ${noun}${count === 1 ? '' : 's'}`;
}

/** @param {Pick<Measure, 'steps'>} measure @param {number} weight */
export function amount({ steps }, weight) {
  const [size, name] = steps.findLast(([it]) => it <= weight) ?? steps[0], value = weight / size;
  if (weight === 0) return '0';
  return (size === 1 || value >= 99.95 ? grouped(value) : value.toFixed(value < 9.995 ? 2 : 1)) + name;
}

/** @param {Measure} measure @param {number} change */
export function signedAmount(measure, change) {
  return (change > 0 ? '+' : change < 0 ? '−' : '') + amount(measure, Math.abs(change));
}

/** @param {number} nanoseconds */
export function duration(nanoseconds) {
  return amount(NANOSECONDS, nanoseconds);
}

/** A time in seconds, with enough digits to tell `step` nanoseconds apart. @param {number} time @param {number} step */
export function seconds(time, step) {
  return (time / 1e9).toFixed(Math.min(9, Math.max(0, Math.ceil(9 - Math.log10(step) - 1e-9))));
}

/** @param {number} part @param {number} whole */
export function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  return part > 0 && share < 0.05 ? '<0.1%' : `${share.toFixed(1)}%`;
}

/** A name without its parameters and template arguments. @param {string} name */
export function withoutArguments(name) {
  let kept = '', depth = 0, previous = ' ';
  for (const it of name) {
    if ((it === '<' || it === '(') && (depth > 0 || /[\w>]/.test(previous))) depth++;
    else if ((it === '>' || it === ')') && depth > 0 && previous !== '-') depth--;
    else if (depth === 0) kept += it;
    previous = it;
  }
  return depth === 0 ? kept : name;
}

/**
 * Shortens a name until it fits: first by its arguments, then by its namespaces, and then at its end.
 * @param {string} name @param {number} room @param {(text: string) => number} widthOf
 */
export function shortened(name, room, widthOf) {
  if (widthOf(name) <= room) return name;
  let text = withoutArguments(name);
  for (;;) {
    const width = widthOf(text);
    if (width <= room) return text;
    const inner = /\+0x|\.so\b/.test(text) ? text : text.replace(/^…?[\w$]+(::|[./])(?=[\w$~{<])/, '…');
    if (inner === text) {
      const length = Math.floor((text.length * room) / width) - 1;
      return length < 2 ? '' : `${text.replace(/^…/, '').slice(0, length)}…`;
    }
    text = inner;
  }
}
