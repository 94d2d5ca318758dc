#pragma once

#include "ops/conv_problem.h"
#include "wootz/kernels/conv/placement.h"

namespace wootz::detail::cuda {

/// Whether one launch can compute all phases of a problem with spacing.
bool interleaves(const ConvProblem& problem);

/// A problem that `interleaves`, or has no spacing, as a convolution without spacing whose outputs
/// are its windows. See kernels/conv/placement.h.
class Phases {
 public:
  /// The phases of the last `folded_axes` become columns, and the others matrices.
  Phases(const ConvProblem& given, int folded_axes);

  ConvProblem windows;  ///< Its weight's strides lead from sample to sample, whatever the phase.
  std::int64_t folded = 1;
  std::int64_t separate = 1;
  bool has_zero_taps =
      false;  ///< Whether a folded phase meets some samples with a tap, and not all.
  bool uses_all_sums = true;  ///< Not if phases are cut off, or have no taps.

  const kernels::PhaseAxis& axis(int index) const { return axes_[index]; }
  bool has_inner() const { return has_inner_; }
  /// Of the average phase, the share of a window's samples that it multiplies.
  double used_share() const;

  /// For `groups` of `filters` each.
  kernels::Columns columns(std::int64_t groups, std::int64_t filters) const;
  kernels::Placement placement(std::int64_t groups, std::int64_t filters) const;

  /// Whether each `unit` columns lie side by side, aligned, and are kept or cut together.
  bool has_column_runs(std::int64_t filters, int unit) const;

 private:
  void cut(int index);
  bool is_folded(int axis) const { return axis >= 3 - folded_axes_; }

  int folded_axes_;
  bool has_inner_ = false;
  kernels::PhaseAxis axes_[3];
  std::int64_t strides_[3] = {};
  int leads_[3] = {};
  int tails_[3] = {1, 1, 1};
};

}  // namespace wootz::detail::cuda
