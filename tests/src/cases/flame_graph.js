// Uses a flame graph in headless Chromium, as a person would.
//
//   node flame_graph.js FILE.svg [STEP...]
//
// A step is click:NAME, hover:NAME, search:TEXT, key:KEY, reset, shot:FILE.png, or no-scripts to
// load the file again without them. Prints a line of JSON at first and after each step, with what
// the page shows. Fails on any error in the page, dialog or request.
'use strict';
const { pathToFileURL } = require('url');

const FLAGS = ['--disable-background-networking', '--disable-component-update', '--disable-sync',
  '--no-first-run', '--host-resolver-rules=MAP * ~NOTFOUND'];

/** Runs in the page. */
function look() {
  const text = (id) => document.getElementById(id)?.textContent;
  const frames = [...document.querySelectorAll('#frames > g')].map((group) => {
    const rect = group.querySelector('rect'), { x, y, width } = rect.getBoundingClientRect();
    const [tooltip, label] = ['title', 'text'].map((tag) => group.querySelector(tag)?.textContent);
    return { tooltip, label, x, y, width, fill: getComputedStyle(rect).fill.match(/\d+/g).map(Number) };
  });
  const tags = [...new Set([...document.querySelectorAll('*')].map((it) => it.localName))];
  return { heading: text('heading'), notes: text('notes'), details: text('details'), matched: text('matched'), frames, tags };
}

async function open(browser, file, javaScriptEnabled, problems) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, javaScriptEnabled });
  const url = pathToFileURL(file).href;
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('dialog', (dialog) => { problems.push('a dialog opened'); dialog.dismiss(); });
  page.on('request', (request) => request.url() === url || problems.push(`it asked for ${request.url()}`));
  await page.goto(url);
  return page;
}

async function main([file, ...steps]) {
  const executablePath = process.env.CHROMIUM || '/usr/bin/chromium';
  const browser = await require('playwright-core').chromium.launch({ executablePath, args: FLAGS });
  const problems = [];
  try {
    let page = await open(browser, file, true, problems), seen;
    const print = async () => console.log(JSON.stringify((seen = await page.evaluate(look))));
    const middleOf = (name) => {
      const { x, y, width } = seen.frames.find((it) => it.tooltip.startsWith(`${name} (`));
      return [x + width / 2, y + 8];
    };
    const actions = {
      click: (name) => page.mouse.click(...middleOf(name)),
      hover: (name) => page.mouse.move(...middleOf(name)),
      search: async (text) => { await page.keyboard.press('Control+f'); await page.keyboard.insertText(text); },
      key: (key) => page.keyboard.press(key),
      reset: () => page.click('#reset'),
      shot: (path) => page.screenshot({ path }),
      'no-scripts': async () => { page = await open(browser, file, false, problems); },
    };
    await print();
    for (const step of steps) {
      const [, action, argument] = step.match(/^([^:]*):?(.*)$/s);
      await actions[action](argument);
      await print();
    }
  } finally {
    await browser.close();
  }
  if (problems.length) throw new Error(problems.join('\n'));
}

main(process.argv.slice(2)).catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
