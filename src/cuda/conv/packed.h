#pragma once

#include <optional>

#include "cuda/conv/packing.h"
#include "cuda/conv/plan.h"

namespace wootz::detail::cuda {

/// Whether the weight suits ConvPlan::turns_filters, as that of an input's gradient often does.
bool can_turn_filters(const ConvProblem& problem);

/// What a plan copies, and the problem that is left for its main kernel.
struct Packed {
  Packed(const ConvProblem& given, const ConvPlan& plan);

  Phases phases;
  std::optional<ImagePacking> input;
  std::optional<FilterPacking> weight;
  /// Its groups are the joined ones, and its channels count what is stored. For a product, its
  /// outputs are the windows, and its filters count the folded phases. A copy has null data.
  ConvProblem problem;
  std::int64_t given_channels;
  std::int64_t tap_depth = 0;  ///< The elements of a stored filter for each tap.

  /// Of the plan's product.
  std::int64_t matrices() const { return problem.groups * phases.separate; }
  kernels::Placement placement() const {
    return phases.placement(problem.groups, problem.filters / phases.folded);
  }

 private:
  void pack_for_depthwise();
  void pack_for_product(const ConvProblem& given, const ConvPlan& plan);
  void pack_weight(const ConvProblem& given, const ConvPlan& plan, std::int64_t padded_tap);
  bool reads_filters(const ConvPlan& plan, std::int64_t block) const;
};

}  // namespace wootz::detail::cuda
