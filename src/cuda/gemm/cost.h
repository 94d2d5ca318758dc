#pragma once

#include <algorithm>
#include <cmath>

#include "cuda/gemm/cost_model.h"
#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {

/// A smooth maximum. It is the sum if `overlap` is 1, and nears the maximum as that grows.
template <class... Times>
double longest(double overlap, Times... times) {
  return std::pow((std::pow(times, overlap) + ...), 1 / overlap);
}

/// The time of all of a plan's kernels, when the operands start outside the cache.
double estimate_microseconds(const GemmSetup& setup, const CostModel& model = {});

template <class Plan, class Estimate>
Plan cheapest(const std::vector<Plan>& plans, Estimate estimate) {
  std::vector<double> times(plans.size());
  std::ranges::transform(plans, times.begin(), estimate);
  return plans.at(std::ranges::min_element(times) - times.begin());
}

}  // namespace wootz::detail::cuda
