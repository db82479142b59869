// graph.js MS [worker]: a known call graph, in every tier of V8, for MS milliseconds of CPU time.
// cases/node.rs lists its calls. It writes the file `ready` once it runs.
const fs = require('fs'), threads = require('worker_threads');
require('v8').setFlagsFromString('--expose-gc');
const collect = require('vm').runInNewContext('gc');
let kept = [], sink = 0;

// Hot, and so small that many samples are in prologues and epilogues.
function tiny(x) { return (x + 1) | 0; }
function small(x) { return tiny(x) ^ tiny(x + 1); }
function steady() { for (let i = 0; i < 200000; i++) sink = small(i); }

// Deoptimized again and again, by objects of new shapes.
function changing(round) {
  const read = new Function('o', `return function reads(n) { let s = ${round}; for (let i = 0; i < n; i++) s = s + o.x | 0; return s; }`);
  const object = { x: 1 }, reads = read(object);
  for (let i = 0; i < 20; i++) {
    sink = reads(2000);
    if (i % 8 == 7) object[`y${i}`] = object.x += 0.5;
  }
}

// Closures of two functions take turns at the same addresses in the young generation.
function leftLeaf(n) { return new Array(n).fill(1); }
function rightLeaf(n) { return new Array(n).fill(2); }
function callLeft(f) { return f(); }
function callRight(f) { return f(); }
function left(n) { return callLeft(function leftClosure() { for (let i = 0; i < n; i++) sink += i; return leftLeaf(n); }); }
function right(n) { return callRight(function rightClosure() { for (let i = 0; i < n; i++) sink -= i; return rightLeaf(n); }); }
function closures() { for (let i = 0; i < 4000; i++) kept[i & 63] = (Math.random() < 0.5 ? left : right)(i & 15); }

// Through a builtin, a method, an anonymous function and a regular expression.
class Sorter {
  sorted(list) {
    return list.sort((a, b) => { for (let i = 0; i < 100; i++) sink ^= i; return a - b; });
  }
}
function größe() { return /(a|b)+c/.test('ab'.repeat(60)); }
function builtins() {
  for (let i = 0; i < 5; i++) new Sorter().sorted(Array.from({ length: 200 }, Math.random));
  for (let i = 0; i < 20; i++) größe();
}

// Code that is run once, and freed.
function make(name, round) {
  return new Function(`return function ${name}(x) { for (let i = 0; i < 40000; i++) x = (x * 31 + ${round}) | 0; return x; }`)();
}
function runEven(round) { sink = make('evenMade', round)(1); }
function runOdd(round) { sink = make('oddMade', round)(1); }

function afterAwait() { for (let i = 0; i < 200000; i++) sink = (sink * 3 + i) | 0; }
async function resumed() { await null; afterAwait(); }

function isDone() {
  const { user, system } = process.cpuUsage();
  return user + system > 1000 * (threads.workerData ?? process.argv[2]);
}

async function main() {
  for (let round = 0; round < 2 || !isDone(); round++) {
    steady();
    changing(round);
    closures();
    builtins();
    runEven(round);
    runOdd(round);
    if (round % 16 == 15) collect();
    await resumed();
  }
}

if (process.argv[3] == 'worker' && threads.isMainThread) new threads.Worker(__filename, { workerData: +process.argv[2] });
fs.writeFileSync('ready', '');
main();
