#pragma once

// What the host passes to the passes between an expert layer's products. A route is a token with
// one of its experts, and has a row in the arrays between them.

#include "wootz/kernels/loops/gate_params.h"

namespace wootz::kernels {

struct TokenRoutes {
  // By token and choice.
  StridedArray ids;
  StridedArray shares;
  FastDivisor top_k;
  uint32 count;
  int64 experts;
};

struct GateRowsParams {
  GateNumbers numbers;
  StridedArray sums;
  StridedArray out;
  uint32 rows;
  FastDivisor row_warps;
  int width;  ///< Of `out`.
};

struct GateGradientParams {
  GateRowsParams forward;  ///< Its `out` holds its own gradient for a share of 1, at first.
  TokenRoutes routes;
  StridedArray d_sums;
  StridedArray d_shares;
  void* one;
  // For what the last bias adds to the shares' gradient.
  StridedArray d_out;
  StridedArray bias;
  int columns;
};

struct SumRoutesParams {
  TokenRoutes routes;
  StridedArray parts;
  StridedArray bias;
  StridedArray out;
  uint32 tokens;
  FastDivisor row_warps;
  int columns;
  bool poisons;  ///< Whether an id out of range gives NaN, and not nothing.
};

inline constexpr int pass_threads = 256;
inline constexpr int run_length = 8;  ///< The columns that a thread takes at a time.

}  // namespace wootz::kernels
