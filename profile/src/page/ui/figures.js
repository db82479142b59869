// The elements that show sums and functions, in every view alike.

import { element, span } from './dom.js';
import { amount, counted, grouped, percent, signedAmount } from './format.js';

/**
 * @import { Analysis } from './analysis.js'
 * @import { Func } from './profile.js'
 * @import { Cost, Sum } from './sums.js'
 */

/** An amount that carries its exact value. @param {Analysis} analysis @param {string} name @param {number} value */
export function figure({ measure }, name, value, text = amount(measure, value)) {
  return element('data', { class: name, value, title: `${grouped(value)} ${measure.unit}` }, text);
}

/** A cell with an amount, its share of the whole, and a bar. @param {Analysis} analysis @param {string} name @param {Cost | undefined} sum */
export function costCell(analysis, name, sum) {
  if (!sum?.weight) return span(`cost ${name}-cell`);
  const whole = analysis.sums.all.weight;
  const cell = span(`cost ${name}-cell`, figure(analysis, name, sum.weight), span('share', percent(sum.weight, whole)));
  cell.style.setProperty('--on', `${(100 * (sum.weight - sum.offCpu)) / whole}%`);
  cell.style.setProperty('--all', `${(100 * sum.weight) / whole}%`);
  return cell;
}

/** The change from the base, if there is a base. @param {Analysis} analysis @param {string} name @param {Cost} cost */
export function changeCell(analysis, name, { weight, base }) {
  const change = weight - base, direction = change > 0 ? 'grew' : change < 0 ? 'shrank' : '';
  return analysis.compares && span(`change ${name}-cell ${direction}`,
    figure(analysis, `${name}-change`, change, signedAmount(analysis.measure, change)));
}

/** @param {Func} func */
export function nameCell({ name, title = name, library, kind }) {
  return element('span', { class: `name ${kind}`, title: library ? `${title}\n${library}` : title }, title);
}

/** A sum in words. @param {Analysis} analysis @param {Sum} sum */
export function describeSum(analysis, { weight, samples, offCpu, base }) {
  const { measure, compares, sums } = analysis;
  const parts = [
    weight !== sums.all.weight && [percent(weight, sums.all.weight)],
    offCpu > 0 && [figure(analysis, 'off-cpu', offCpu), ' off the CPU'],
    measure.showsSamples && [element('data', { class: 'samples', value: samples }, counted(samples, 'sample'))],
    compares && ['was ', figure(analysis, 'base', base)],
  ];
  return span('sum', element('b', {}, figure(analysis, 'total', weight), measure.noun),
    ...parts.flatMap((it) => (it ? [' · ', ...it] : [])));
}
