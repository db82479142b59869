// Making elements. Text from a profile only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | null} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Record<string, string | number | boolean>} attributes @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  fill(made, ...children);
  return made;
}

/** @param {string} classes @param {Child[]} children */
export function span(classes, ...children) {
  return element('span', { class: classes }, ...children);
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.filter((it) => it !== false && it !== null));
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/** The nearest element around an event's target that matches. @param {Event} event @param {string} selector */
export function closest(event, selector) {
  return /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest(selector));
}

/** The value of a custom property of the style sheet. @param {string} name */
export function themeValue(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}

/** Clears a canvas, and sizes it in CSS pixels. @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
export function prepareCanvas(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/** @param {MouseEvent} event @param {Child[]} children */
export function showTooltip(event, ...children) {
  const tooltip = byId('tooltip'), gap = 14;
  fill(tooltip, ...children);
  tooltip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const x = Math.max(4, Math.min(event.clientX + gap, document.documentElement.clientWidth - width - 4));
  const y = event.clientY + gap + height < innerHeight ? event.clientY + gap : event.clientY - gap - height;
  tooltip.style.translate = `${x}px ${Math.max(4, y)}px`;
}

export function hideTooltip() {
  byId('tooltip').hidden = true;
}
