// A module that writes the file `ready`, and then blocks in `waits` until it is killed.
import { writeFileSync } from 'node:fs';
function waits() { writeFileSync('ready', ''); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); }
const tasks = { run: () => [1].forEach(() => waits()) };
tasks.run();
