#pragma once

// What the host passes to the parts of a gated product.

#include "wootz/kernels/loops/params.h"

namespace wootz::kernels {

struct GateNumbers {
  float limit;
  float sharpness;
  float inverse_sharpness;
  float value_offset;
};

/// Carries to a GatedEpilogue what the usual parameters have no place for.
template <class Scheduler>
struct GatedScheduler : Scheduler {
  GateNumbers numbers;
  OutputParams biases;  ///< Its `c` has a row for each matrix of B.
  void* sums;           ///< Where they are kept, with the row offsets of the result.
};

/// A B with all gates, and then all values.
struct StridedHalves {
  StridedOperand gates, values;
};

}  // namespace wootz::kernels
