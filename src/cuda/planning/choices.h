#pragma once

// The terms in which every operator states its plans and their costs.

#include <cmath>

#include "cuda/runtime/gpu.h"
#include "wootz/dtype.h"
#include "wootz/ptx/types.h"

namespace wootz::detail::cuda {

enum class Loop {
  portable,
  hopper,
  own,  ///< A kernel of the operator's own.
};

/// How terms are multiplied. The four after `half` are for float32.
enum class Arithmetic {
  half,
  fma,
  tf32,
  split,    ///< TF32 halves, made in registers.
  pieces,   ///< Exact bfloat16 pieces, made by repacking.
  bytes,    ///< Of 8-bit floats.
  widened,  ///< The same, as float16.
};

/// Grids, and the numbers of tiles, stay below this.
inline constexpr std::int64_t grid_limit = (std::int64_t{1} << 31) - (1 << 20);

/// What one block of a kernel takes.
struct Block {
  int threads = 0;
  int shared_bytes = 0;
  int resident_blocks = 1;  ///< Per multiprocessor. It caps the registers.
  /// At least the size of the kernel's `Shared`. It enters the source, so no size may change it.
  int declared_bytes = shared_bytes;
};

/// The least part of `extent` that needs no more parts than those of `most` do.
template <class Integer>
Integer even_part(Integer extent, Integer most) {
  return ceil_div(extent, ceil_div(extent, most));
}

inline double real(std::int64_t value) { return static_cast<double>(value); }

/// A smooth maximum. It is the sum if `overlap` is 1, and nears the maximum as that grows.
template <class... Times>
double longest(double overlap, Times... times) {
  return std::pow((std::pow(times, overlap) + ...), 1 / overlap);
}

}  // namespace wootz::detail::cuda
