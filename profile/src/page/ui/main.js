// Starts the page, redraws it when the state changes, and handles the keys that work everywhere.

import { analyse } from './analysis.js';
import { CallsPanel } from './calls.js';
import { byId, closest, fill, hideTooltip } from './dom.js';
import { FlameGraph } from './flame.js';
import { FunctionTable } from './functions.js';
import { ListingView } from './listing.js';
import { STATES, unpack } from './profile.js';
import { RangeBar } from './range.js';
import { Store } from './state.js';
import { Timeline } from './timeline.js';
import { Toolbar } from './toolbar.js';

/** @param {import('./profile.js').Profile} profile */
function start(profile) {
  const store = new Store(redraw), prefersDark = matchMedia('(prefers-color-scheme: dark)');
  const flame = new FlameGraph(store), listing = new ListingView();
  const views = [
    { name: 'flame', view: flame, panel: 'flame-view', target: 'flame' },
    { name: 'inverted', view: flame, panel: 'flame-view', target: 'flame' },
    { name: 'functions', view: new FunctionTable(store), panel: 'functions-view', target: 'functions' },
    { name: 'source', view: listing, panel: 'listing-view', target: 'listing' },
    { name: 'assembly', view: listing, panel: 'listing-view', target: 'listing' },
  ];
  const timeline = profile.isTimed ? new Timeline(store, profile) : null;
  const parts = [new Toolbar(store, profile), ...(timeline ? [timeline, new RangeBar(store, profile)] : []), new CallsPanel(store)];
  const tabs = [...byId('tabs').querySelectorAll('button')];

  function redraw() {
    const { state } = store, analysis = analyse(profile, state), shown = views.find((it) => it.name === state.view) ?? views[0];
    const isDark = state.theme ? state.theme === 'dark' : prefersDark.matches;
    document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
    hideTooltip();
    for (const [at, it] of views.entries()) {
      byId(it.panel).hidden = it.panel !== shown.panel;
      Object.assign(tabs[at], { ariaSelected: String(it === shown), tabIndex: it === shown ? 0 : -1 });
    }
    for (const part of [...parts, shown.view]) part.show(analysis);
  }

  /** A path in one flame graph means nothing in the other. @param {number} index */
  function openView(index) {
    const { name } = views[index];
    store.set({ view: name, zoom: [name, store.state.view].includes('inverted') && name !== store.state.view ? '' : store.state.zoom });
  }

  for (const [at, tab] of tabs.entries()) {
    tab.addEventListener('click', () => openView(at));
    tab.addEventListener('keydown', ({ key, altKey }) => {
      const next = at + Number(key === 'ArrowRight') - Number(key === 'ArrowLeft');
      if (altKey || next === at || !tabs[next]) return;
      openView(next);
      tabs[next].focus();
    });
  }

  /** @type {Map<string, () => void>} */
  const keys = new Map([
    ['/', () => byId('search').focus()],
    ['f', () => byId('focus-it').click()],
    ['h', () => byId('hide-it').click()],
    ['t', () => byId('tracks').focus()],
    ['z', () => byId(byId('zoom-in').hidden ? 'zoom-out' : 'zoom-in').click()],
    [']', () => timeline?.stepToUnusual(1)],
    ['[', () => timeline?.stepToUnusual(-1)],
    ['?', () => byId('about').click()],
    ['Escape', () => {
      const narrowest = /** @type {const} */ (['zoom', 'search', 'range', 'threads', 'window', 'func']).find((it) => store.state[it]);
      if (narrowest) store.set({ [narrowest]: '' });
    }],
  ]);
  for (const [at, { target }] of views.entries()) {
    keys.set(String(at + 1), () => {
      openView(at);
      byId(target).focus();
    });
  }
  addEventListener('keydown', (event) => {
    const field = closest(event, 'input:not([type=checkbox]), select'), action = keys.get(event.key);
    if (field && (event.key === 'Enter' || event.key === 'Escape') && field.matches('input')) field.blur();
    // Some keyboards need AltGr for brackets, and Windows reports that as Ctrl and Alt.
    if (field || !action || event.metaKey || (event.ctrlKey && !event.altKey) || closest(event, 'dialog[open]')) return;
    event.preventDefault();
    action();
  });

  byId('timeline').hidden = !timeline;
  byId('no-timeline').hidden = Boolean(timeline);
  byId('timeline').classList.toggle('has-waits', profile.hasKind.some((it, kind) => it && kind % STATES));
  byId('status').hidden = true;
  byId('app').hidden = false;
  redraw();
  prefersDark.addEventListener('change', redraw);
  const resizes = new ResizeObserver(() => store.preview({}));
  for (const id of ['tracks', 'views']) resizes.observe(byId(id));
}

unpack(byId('data').textContent ?? '').then(start).catch((error) => {
  fill(byId('status'), `This page cannot be shown (${error}). It may have been cut short, or the browser may be older than 2023.`);
  byId('status').hidden = false;
  console.error(error);
});
