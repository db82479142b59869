// inlined [ROUNDS]: heavy inlining. Over half of its time is a cache miss, sampled right after the load in Grid::at.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <unordered_map>
#include <vector>
struct Grid {
  std::vector<int> cells;
  int at(unsigned i) const { return cells[i % cells.size()]; }
};
static inline unsigned scramble(unsigned x) { x ^= x << 13; x ^= x >> 17; x ^= x << 5; return x; }
template <class F> static long fold(int n, F f) {
  long t = 0;
  for (int i = 0; i < n; i++) t += f(i);
  return t;
}
__attribute__((noinline)) long walk(const Grid &g, int n) {
  unsigned s = 1;
  return fold(n, [&](int i) {
    s = scramble(s + i);
    int v = g.at(s);
    s += v;
    return v;
  });
}
__attribute__((noinline)) long order(std::vector<int> v) {
  std::sort(v.begin(), v.end());
  return v[v.size() / 2];
}
__attribute__((noinline)) long tally(const std::vector<int> &v) {
  std::unordered_map<int, int> m;
#ifndef SLOW
  m.reserve(v.size());
#endif
  for (int x : v) m[x]++;
  return m.size();
}
int main(int argc, char **argv) {
  std::mt19937 r(1);
  Grid g{std::vector<int>(1 << 24)};
  for (auto &c : g.cells) c = r() & 255;
  std::vector<int> v(200000);
  for (auto &c : v) c = r();
  long t = 0;
  for (int i = 0; i < (argc > 1 ? atoi(argv[1]) : 10); i++) t += walk(g, 600000) + order(v) + tally(v);
  printf("%ld\n", t);
}
