// churn.js SECONDS: keeps compiling new functions and dropping old ones, a tenth of the time.
const end = Date.now() + 1000 * process.argv[2];
(function round(n) {
  const made = new Function(`return function made${n}(x) { for (let i = 0; i < 20000; i++) x = (x * 31 + ${n}) | 0; return x; }`)();
  for (const until = Date.now() + 10; Date.now() < until;) made(n);
  if (Date.now() < end) setTimeout(round, 90, n + 1);
})(0);
