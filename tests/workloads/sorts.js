// `outer` calls `inner` through a built-in function, for half a second of CPU time.
function inner(a, b) { for (let i = 0; i < 1000; i++) a = (a * 31 + i) | 0; return a - b; }
function outer() { return Array.from({ length: 100 }, Math.random).sort(inner); }
const start = process.cpuUsage();
while (process.cpuUsage(start).user < 500000) outer();
