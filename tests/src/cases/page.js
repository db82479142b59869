// Uses a page in headless Chromium, as a person would.
//
//   node page.js FILE.html|URL STEP...
//
// A step is one of `actions` below, with its argument after a colon. `look` prints a line of JSON
// with what the page shows. Fails on any error in the page, dialog or request.
'use strict';
const { pathToFileURL } = require('url');

const FLAGS = ['--disable-background-networking', '--disable-component-update', '--disable-sync',
  '--no-first-run', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'];
const FLAME_ROW = 20;

/** Runs in the page. */
function look() {
  const shown = (selector, within = document) => [...within.querySelectorAll(selector)].filter((it) => it.checkVisibility());
  const text = (selector, within) => shown(selector, within).map((it) => it.textContent).join('\n');
  const read = (box) => box && {
    ...Object.fromEntries([...box.querySelectorAll('data')].map((it) => [it.className, Number(it.value)])),
    ...Object.fromEntries(['name', 'place', 'text'].map((it) => [it, text(`.${it}`, box)]).filter((it) => it[1])),
  };
  // A list has elements only for the rows in sight.
  const rows = (id, readRow = read) => shown(`#${id}`).flatMap((list) => {
    const found = [], before = list.scrollTop;
    const scroll = (top) => {
      list.scrollTop = top;
      list.dispatchEvent(new Event('scroll'));
    };
    for (let top = 0; top < list.scrollHeight; top += list.clientHeight) {
      scroll(top);
      for (const row of shown('.row', list)) found[row.ariaPosInSet - 1] = readRow(row);
    }
    scroll(before);
    return found;
  });
  const spans = (row) => shown('.span', row).map(({ dataset, classList }) =>
    ({ about: dataset.about, range: dataset.range.split('..'), isUnusual: classList.contains('unusual') }));
  const one = (selector) => read(shown(selector)[0]);
  return {
    view: text('[role=tab][aria-selected=true]'),
    summary: one('#summary'),
    found: one('#found'),
    range: ['from', 'to'].map((id) => document.getElementById(id).value),
    doings: text('.doing'),
    notes: text('.notes p, #no-timeline, #status'),
    frame: one('#frame'),
    tooltip: one('#tooltip'),
    chosen: { name: text('#chosen-name'), ...one('#chosen-sums') },
    ...Object.fromEntries(['functions', 'callers', 'callees', 'listing'].map((id) => [id, rows(id)])),
    tracks: rows('tracks', (row) => ({ name: text('.name', row), spans: spans(row) })),
    background: getComputedStyle(document.body).backgroundColor.match(/\d+/g).map(Number)[0],
    overflow: document.documentElement.scrollWidth - innerWidth,
    tags: [...new Set([...document.querySelectorAll('#app *, #tooltip *')].map((it) => it.localName))],
  };
}

async function main([file, ...steps]) {
  const executablePath = process.env.CHROMIUM || '/usr/bin/chromium';
  const browser = await require('playwright-core').chromium.launch({ executablePath, args: FLAGS });
  const problems = [];
  try {
    const page = await browser.newPage({ viewport: { width: 1400, height: 860 } });
    let address;
    page.setDefaultTimeout(120_000);
    page.on('pageerror', (error) => problems.push(error.stack));
    page.on('dialog', (dialog) => { problems.push('a dialog opened'); dialog.dismiss(); });
    page.on('request', (request) => request.url().startsWith(address) || problems.push(`it asked for ${request.url()}`));
    const loaded = () => page.waitForFunction(() => !document.getElementById('status').innerText.startsWith('Loading')
      || document.getElementById('status').hidden);
    const drawn = () => page.evaluate(() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))));
    const box = (selector) => page.locator(selector).boundingBox();
    const frameAt = async (place) => {
      const [row, share] = place.split(',').map(Number), { x, y, width } = await box('#flame canvas');
      return [x + share * width, y + (row + 0.5) * FLAME_ROW];
    };
    const actions = {
      open: async (name) => {
        const [path, hash = ''] = name.split('#');
        address = path.startsWith('http:') ? path : pathToFileURL(path).href;
        await page.goto(`${address}#${hash}`);
        await loaded();
      },
      click: (selector) => page.click(selector),
      keys: async (keys) => { for (const key of keys.split(',')) await page.keyboard.press(key); },
      type: (text) => page.keyboard.type(text),
      event: (name) => page.selectOption('#event', name),
      // Between two shares of the timeline's width.
      drag: async (shares) => {
        const [from, to] = shares.split(',').map(Number), { x, y, width, height } = await box('#axis');
        await page.mouse.move(x + from * width, y + height + 10);
        await page.mouse.down();
        await page.mouse.move(x + to * width, y + height + 10, { steps: 2 });
        await page.mouse.up();
      },
      // At a row, and a share of the flame graph's width.
      zoom: async (place) => page.mouse.click(...await frameAt(place)),
      hover: async (place) => page.mouse.move(...await frameAt(place)),
      back: () => page.goBack(),
      reload: () => page.reload().then(loaded),
      scheme: (colorScheme) => page.emulateMedia({ colorScheme }),
      size: (size) => page.setViewportSize({ width: Number(size.split('x')[0]), height: Number(size.split('x')[1]) }),
      shot: (path) => drawn().then(() => page.screenshot({ path, fullPage: true })),
      look: () => drawn().then(async () => console.log(JSON.stringify(await page.evaluate(look)))),
    };
    for (const step of [`open:${file}`, ...steps]) {
      const [, action, argument] = step.match(/^([^:]*):?(.*)$/s);
      await actions[action](argument);
      if (problems.length) throw new Error(`at ${step}: ${problems.join('\n')}`);
    }
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
