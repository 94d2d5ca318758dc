#pragma once

#include "cpu/kernels.h"
#include "wootz/gate.h"

namespace wootz::detail::cpu {

/// A row's gates and their values, which may be the same elements.
struct GatedRow {
  Block gates, values;
};

/// Each works on `count` columns of single rows.
struct ExpertKernels {
  void (*gate)(const Gate&, const GatedRow& sums, const Block& out, Index count);
  /// `results` is the `out` of a GateGradientProblem. Returns the share's gradient.
  float (*gate_gradient)(const Gate&, const GatedRow& sums, const Block& results, float share,
                         const GatedRow& d_sums, Index count);
  /// sums += factor * row. The sums are padded to whole lines.
  void (*add_scaled)(float* sums, const Block& row, float factor, Index count);
  float (*dot)(const Block& x, const Block& y, Index count);
  void (*copy)(const Block& from, const Block& to, Index count);
};

}  // namespace wootz::detail::cpu
