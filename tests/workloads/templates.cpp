// For a compiler to work on: the standard library's templates and, with -DDEPTH=N, chains of N instantiations.
#include <map>
#include <regex>
#include <string>

#ifdef DEPTH
template <int Chain, int N> struct Sum { static constexpr long value = N + Sum<Chain, N - 1>::value; };
template <int Chain> struct Sum<Chain, 0> { static constexpr long value = Chain; };
template <int... Chains> constexpr long total(std::integer_sequence<int, Chains...>) { return (Sum<Chains, DEPTH>::value + ...); }
long sum = total(std::make_integer_sequence<int, 150>());
#else
std::map<std::string, int> count_words(const std::string &text) {
  std::map<std::string, int> counts;
  std::regex word("[a-z]+");
  for (std::sregex_iterator it(text.begin(), text.end(), word), end; it != end; ++it) counts[it->str()]++;
  return counts;
}
#endif
