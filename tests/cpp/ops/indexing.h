#pragma once

// Brute-force indexing, for tests to compare the library's arithmetic with.

#include <random>
#include <vector>

#include "wootz/dims.h"

namespace wootz::test {

using Index = std::int64_t;

/// The offset of every element, in row-major order.
inline std::vector<Index> all_offsets(const Dims& shape, const Dims& strides) {
  std::vector<Index> offsets{0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::vector<Index> longer;
    longer.reserve(offsets.size() * shape[axis]);
    for (const Index offset : offsets) {
      for (Index i = 0; i < shape[axis]; ++i) longer.push_back(offset + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

inline Dims joined(Dims first, const Dims& second) {
  for (const Index value : second) first.push_back(value);
  return first;
}

/// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  Index between(Index lowest, Index highest) {
    return lowest + static_cast<Index>(engine_() % (highest - lowest + 1));
  }
  bool one_in(Index cases) { return between(1, cases) == 1; }
  /// Between -1 and 1.
  double real() { return static_cast<double>(engine_()) * 0x1p-63 - 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace wootz::test
