#pragma once

// Inputs, outputs and expected values, in float64 and row-major order.

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "operators/array.h"

namespace wootz::test {

using Values = std::vector<double>;

/// Elements around an array: a multiple of 16 bytes, and enough to catch rows past its end.
inline constexpr Index guard_band = 4096;

inline Layout guarded(DType dtype, const Dims& shape, const Dims& strides = {}) {
  return {dtype, shape, strides, guard_band};
}

/// An array of random values, which it remembers as they were rounded.
struct Input : Array {
  Input(const Layout& layout, Random& random) : Array(layout) {
    if (layout.dtype == DType::float8_e4m3fn) {
      // Tensor cores sum 8-bit floats with few bits, which are enough for these.
      constexpr std::array<Index, 5> halves{0, 0x30, 0x38, 0x3c, 0x40};
      std::vector<Index> codes(element_count(layout.shape));
      for (Index& code : codes) {
        const Index count = random.between(-4, 4);
        code = halves.at(std::abs(count)) | (count < 0 ? 0x80 : 0);
        rounded.push_back(static_cast<double>(count) / 2);
      }
      set_integers(codes);
      return;
    }
    randomize(random);
    rounded = values();
  }

  Values rounded;
};

Values tabulate(Index rows, Index columns, const std::function<double(Index, Index)>& value);

/// Fails, naming `what`, if an element is further than its `tolerance` from the expected one.
/// Without tolerances, and for infinities, it must be equal.
void check_values(const std::string& what, const Array& array, const Values& expected,
                  const Values& tolerances = {});

/// Checks that `out` is `start` + a @ b^T, to the accuracy of float32 sums. Products in TF32 fail.
void check_product(const std::string& what, const Array& out, const Values& a, const Values& b,
                   Index depth, double start = 0);

/// To 11 significant bits. Ties go away from zero.
Values rounded_to_tf32(Values values);

}  // namespace wootz::test
