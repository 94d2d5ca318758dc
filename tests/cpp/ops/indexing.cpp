// Not inline, since the linker would take the copies of the test programs, which are not optimised.

#include "ops/indexing.h"

namespace wootz::test {

std::vector<Index> all_offsets(const Dims& shape, const Dims& strides) {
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

Index Random::between(Index lowest, Index highest) {
  return lowest + static_cast<Index>(engine_() % (highest - lowest + 1));
}

double Random::real() {
  // To convert all 64 bits at once, x86 branches on the highest.
  const std::uint64_t bits = engine_();
  const double high = static_cast<std::uint32_t>(bits >> 32);
  return (high * 0x1p32 + static_cast<std::uint32_t>(bits)) * 0x1p-63 - 1;
}

}  // namespace wootz::test
