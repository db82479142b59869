// Draws the flame graph again from its data, to fit the window, the zoom and the search.
'use strict';
(() => {
  const byId = (id) => document.getElementById(id);
  const data = JSON.parse(byId('data').textContent);
  const { margin, top, row, character } = data.layout;
  const canvas = byId('frames'), header = byId('header'), svg = canvas.ownerSVGElement;

  // Each frame is followed by all that it calls.
  const path = [];
  const frames = data.frames.map(([depth, place, fill, start, weight, own, samples, base, offCpu]) => {
    const [name, library] = data.places[place];
    const parent = path[depth - 1];
    return (path[depth] = { depth, place, name, library, fill, start, weight, own, samples, base, offCpu, parent });
  });
  const root = frames[0];
  if (!root.weight) return;
  const frameOf = new WeakMap();
  let zoomed = root, matches = [];

  function add(parent, tag, attributes, text = '', space = svg.namespaceURI) {
    const element = parent.appendChild(document.createElementNS(space, tag));
    for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
    element.textContent = text;
    return element;
  }

  const numbers = [0, 1, 2].map((it) => new Intl.NumberFormat('en', { minimumFractionDigits: it, maximumFractionDigits: it }));
  const percent = (weight) => (weight && weight < root.weight / 2000 ? '<0.1' : (100 * weight / root.weight).toFixed(1)) + '%';

  function amount(weight) {
    if (!weight) return '0';
    const [size, name] = data.steps.findLast(([size]) => size <= weight) ?? data.steps[0];
    const value = weight / size;
    return numbers[size === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2].format(value) + name;
  }

  function figures(frame) {
    const parts = [amount(frame.weight) + data.noun, percent(frame.weight)];
    if (data.compares) parts.push(`was ${amount(frame.base)}`);
    if (frame.offCpu) parts.push(`${(100 * frame.offCpu / frame.weight).toFixed(1)}% of it off the CPU`);
    if (frame.own) parts.push(`self ${amount(frame.own)}`);
    if (data.showsSamples) parts.push(`${numbers[0].format(frame.samples)} sample${frame.samples === 1 ? '' : 's'}`);
    return parts.join(', ');
  }

  // Arguments go first, and then the outermost namespaces.
  function shortened(name, columns) {
    if (name.length <= columns) return name;
    let rest = name.replace(/(?<=\w)\(.+\)[^()]*$/, '(…)');
    while (rest.length > columns) {
      const inner = rest.replace(/^…?[^:./<(]+(::|[./])(?=[A-Za-z_~])(?!(so|dylib|dll|jar|apk|oat|[ov]dex|map)\b|\w+:\d)/, '…');
      if (inner === rest) return [...rest].slice(0, columns - 1).join('') + '…';
      rest = inner;
    }
    return rest;
  }

  function drawFrame(frame, x, width, classes) {
    const y = top + frame.depth * row, columns = Math.floor((width - 6) / character);
    const group = add(canvas, 'g', { class: classes });
    frameOf.set(group, frame);
    add(group, 'title', {}, `${frame.name} (${figures(frame)})${frame.library && '\n'}${frame.library}`);
    add(group, 'rect', { x, y, width: Math.max(width - 0.5, 0.5), height: row - 1, rx: 2, fill: data.fills[frame.fill] });
    if (columns >= 4) {
      // A viewport of its own clips characters that are wider than the font's usual ones.
      const parent = /[^ -~]/.test(frame.name) ? add(group, 'svg', { x, y, width, height: row, viewBox: `${x} ${y} ${width} ${row}` }) : group;
      add(parent, 'text', { x: x + 3, y: y + 13 }, shortened(frame.name, columns));
    }
  }

  function draw() {
    const full = svg.getBoundingClientRect().width - 2 * margin, scale = full / zoomed.weight;
    const classOf = (frame) => (matches[frame.place] ? 'match' : '');
    canvas.replaceChildren();
    for (let it = zoomed.parent; it; it = it.parent) drawFrame(it, margin, full, `above ${classOf(it)}`);
    let deepest = 0;
    for (let at = frames.indexOf(zoomed), it; (it = frames[at]) && (it === zoomed || it.depth > zoomed.depth); at++) {
      if (it.weight * scale < 0.5) continue;
      drawFrame(it, margin + (it.start - zoomed.start) * scale, it.weight * scale, classOf(it));
      deepest = Math.max(deepest, it.depth);
    }
    svg.setAttribute('height', top + (deepest + 2) * row);
    reset.style.display = zoomed === root ? 'none' : '';
  }

  function zoom(frame) {
    zoomed = frame;
    draw();
  }

  // A sample counts once, however many of its frames match.
  function search(text) {
    let pattern;
    try { pattern = new RegExp(text, /[A-Z]/.test(text) ? '' : 'i'); } catch { /* then it is plain text */ }
    matches = data.places.map(([name], place) => text && place !== root.place && (name.includes(text) || pattern?.test(name)));
    let weight = 0, outermost = Infinity;
    for (const it of frames) {
      if (it.depth > outermost) continue;
      outermost = matches[it.place] ? it.depth : Infinity;
      if (matches[it.place]) weight += it.weight;
    }
    matched.textContent = text && `Matched ${data.isWhole ? '' : 'at least '}${percent(weight)} (${amount(weight)}${data.noun})`;
    draw();
  }

  const HINT = 'Click a frame to zoom. Press / to search, and Esc to reset.';
  const details = add(header, 'text', { id: 'details', x: margin, y: top - 11 }, HINT);
  const right = add(header, 'svg', { x: '100%', overflow: 'visible' });
  const reset = add(right, 'text', { id: 'reset', x: -margin - 252, y: 25, 'text-anchor': 'end' }, 'Reset zoom');
  const matched = add(right, 'text', { id: 'matched', x: -margin, y: 63, 'text-anchor': 'end' });
  const box = add(right, 'foreignObject', { x: -margin - 240, y: 7, width: 240, height: 28 });
  const input = add(box, 'input', {
    id: 'search', type: 'search', placeholder: 'Search (text or regex)', style: 'width: 100%; height: 26px; box-sizing: border-box',
  }, '', 'http://www.w3.org/1999/xhtml');

  // The target is the canvas itself when the frame under the pointer has just been replaced.
  const onFrame = (type, act) => canvas.addEventListener(type, (event) => {
    const frame = frameOf.get(event.target.closest('g'));
    if (frame) act(frame);
  });
  input.addEventListener('input', () => search(input.value));
  reset.addEventListener('click', () => zoom(root));
  onFrame('click', zoom);
  canvas.addEventListener('mouseout', () => { details.textContent = HINT; });
  onFrame('mouseover', (frame) => {
    details.textContent = `${figures(frame)}: ${frame.name}${frame.library && ' in '}${frame.library}`;
  });
  addEventListener('keydown', (event) => {
    if (event.key === 'Escape') {
      zoomed = root;
      search((input.value = ''));
    } else if (event.key === '/' && event.target !== input || event.key === 'f' && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      input.focus({ preventScroll: true });
    }
  });
  addEventListener('scroll', () => header.setAttribute('transform', `translate(0 ${scrollY})`));
  addEventListener('resize', draw);
  svg.removeAttribute('viewBox');
  svg.setAttribute('width', '100%');
  draw();
})();
