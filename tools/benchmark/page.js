// Times a page in headless Chromium, and prints the milliseconds as JSON.
//
//   node page.js FILE.html
//
// `load` lasts until the first picture is drawn. Each of the others is the slowest of several
// selections in one view, from the release of the mouse until the next picture is drawn.
'use strict';
const { pathToFileURL } = require('url');

const FLAGS = ['--disable-background-networking', '--disable-component-update', '--disable-sync',
  '--no-first-run', '--host-resolver-rules=MAP * ~NOTFOUND'];
const VIEWS = ['Flame graph', 'Inverted', 'Functions', 'Source', 'Assembly'];
/** As shares of the timeline's width. */
const RANGES = [[0.01, 0.99], [0.1, 0.6], [0.45, 0.5], [0.02, 0.97]];

/** Runs in the page, before its own script. */
function watch() {
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))));
  window.loaded = new Promise((done) => new MutationObserver((_, observer) => {
    if (document.getElementById('app')?.hidden !== false) return;
    observer.disconnect();
    done(drawn());
  }).observe(document, { subtree: true, attributeFilter: ['hidden'] }));
  addEventListener('pointerup', ({ timeStamp }) => { window.redrawn = drawn().then((end) => end - timeStamp); }, true);
}

async function main([file]) {
  const executablePath = process.env.CHROMIUM || '/usr/bin/chromium';
  const browser = await require('playwright-core').chromium.launch({ executablePath, args: FLAGS });
  try {
    const page = await browser.newPage({ viewport: { width: 1400, height: 860 } });
    await page.addInitScript(watch);
    await page.goto(pathToFileURL(file).href);
    const times = { load: await page.evaluate(() => window.loaded) };
    const { x, y, width } = await page.locator('#axis').boundingBox();
    for (const view of VIEWS) {
      await page.getByRole('tab', { name: view }).click();
      times[view] = 0;
      for (const [from, to] of RANGES) {
        await page.mouse.move(x + from * width, y + 5);
        await page.mouse.down();
        await page.mouse.move(x + (to - 0.005) * width, y + 5);
        await page.waitForTimeout(300);
        // It is released further on than the page has seen it, so that all is computed anew.
        const session = await page.context().newCDPSession(page);
        await session.send('Input.dispatchMouseEvent', { type: 'mouseReleased', x: x + to * width, y: y + 5, button: 'left', clickCount: 1 });
        times[view] = Math.max(times[view], await page.evaluate(() => window.redrawn));
      }
    }
    console.log(JSON.stringify(times));
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
