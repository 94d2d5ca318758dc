#pragma once

#include "cuda/routing/routes.h"
#include "wootz/kernels/gather/params.h"

namespace wootz::detail::cuda {

/// Launches the kernels that turn indices into tables.
class Router {
 public:
  /// The arguments must outlive this.
  Router(const Routes& routes, const GemmStacks& arrays, Queue& queue)
      : routes_(routes), arrays_(arrays), queue_(queue) {}

  void pick(kernels::Pick* picks, int step_depth) const;

  /// `tables` has all but the arrays and the grid. Results that get no product are filled, unless
  /// it asks for ranges.
  void group(kernels::GroupParams tables) const;

 private:
  kernels::Choice choice(const std::optional<Selection>& selection, const Stack& stack) const;
  kernels::RouteParams route() const;
  std::int64_t fillers(std::int64_t sorters) const;

  const Routes& routes_;
  const GemmStacks& arrays_;
  Queue& queue_;
  const GemmProblem& gemm_ = routes_.gemm;
  std::int64_t results_ = gemm_.batch_count();
};

}  // namespace wootz::detail::cuda
