#pragma once

// Brute-force indexing, for tests to compare the library's arithmetic with.

#include <random>
#include <vector>

#include "wootz/dims.h"

namespace wootz::test {

using Index = std::int64_t;

/// The offset of every element, in row-major order.
std::vector<Index> all_offsets(const Dims& shape, const Dims& strides);

inline Dims joined(Dims first, const Dims& second) {
  for (const Index value : second) first.push_back(value);
  return first;
}

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  Index between(Index lowest, Index highest);
  bool one_in(Index cases) { return between(1, cases) == 1; }
  /// Between -1 and 1.
  double real();

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace wootz::test
