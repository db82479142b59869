// Spends half a second in V8's interpreter and built-in functions, which have no unwind tables.
function sorts() {
  return Array.from({ length: 300 }, (_, index) => (index * 7919) % 301).sort((a, b) => a - b);
}
function matches() {
  return /(a|b)+c/.test("ab".repeat(50)) + JSON.stringify({ a: [1, 2, 3] });
}
const start = process.cpuUsage();
while (process.cpuUsage(start).user < 500000) {
  sorts();
  matches();
}
