#pragma once

#include "cuda/planning/queue.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cuda {

/// Float32 parts, to be added up into a result by kernels::PlaceSums.
struct PlacedSums {
  const void* parts = nullptr;
  std::int64_t part_stride = 0;
  std::int64_t part_count = 0;
  // The result's axes, in the order that they have in the parts.
  Dims shape = {};
  Dims part_strides = {};
  Dims out_strides = {};
  Dims bias_strides = {};

  void add_axis(std::int64_t extent, std::int64_t in_parts, std::int64_t in_out,
                std::int64_t in_bias = 0);
  void launch(const ConvArray& out, const ConvArray& bias, Activation activation, Queue& queue);
};

/// Where the sums of a weight's gradient lie in a part, whose channels are adjacent.
struct WeightStrides {
  int joined = 1;  ///< The groups that are members of one matrix.
  std::int64_t matrix = 0;
  std::int64_t member = 0;
  std::int64_t filter = 0;
  std::int64_t tap = 0;
};

/// With no parts yet, which gives zeros.
PlacedSums weight_sums(const ConvProblem& problem, const WeightStrides& strides);

}  // namespace wootz::detail::cuda
