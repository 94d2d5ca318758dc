#pragma once

#include "cuda/gemm/call.h"
#include "cuda/routing/routes.h"
#include "wootz/kernels/gather/params.h"

namespace wootz::detail::cuda {

/// One call: the kernel that fills its tables, and the main loop that follows them.
class RoutedCall {
 public:
  /// The arguments must outlive this.
  RoutedCall(const Routes& routes, const GemmStacks& arrays, GemmSetup& setup, Schedule schedule,
             Queue& queue);

  /// `exchange` puts in the operator's own parts, and `wrap` turns a scheduler into its own. It
  /// also gets the list of A's rows, if there is one.
  void launch(const auto& exchange, const auto& wrap) {
    const auto exchange_all = [&](LoopParts& parts) {
      exchange_routed(parts);
      exchange(parts);
    };
    if (schedule_ != Schedule::grouped) {
      const kernels::PickedScheduler scheduler = pick();
      call_.launch_loop(exchange_all, wrap(scheduler));
      call_.sum_parts(scheduler.picks);
      return;
    }
    const kernels::GroupedScheduler scheduler = group();
    const kernels::StridedArray& a = arrays_.a.array;
    const int64* const rows = call_.output.lists.a;
    call_.launch_loop(exchange_all, wrap(scheduler, rows),
                      kernels::ListedOperand{a.data, rows, a.column_stride, gemm_.k});
  }

 private:
  std::size_t table_bytes() const;
  kernels::PickedScheduler pick();
  kernels::GroupedScheduler group();
  void exchange_routed(LoopParts& parts) const;
  kernels::IndexArray index_array(const Integers& integers) const;
  kernels::Choice choice(const std::optional<Selection>& selection, const Stack& stack) const;
  kernels::RouteParams route() const;
  std::int64_t fillers(std::int64_t sorters) const;

  const Routes& routes_;
  const GemmStacks& arrays_;
  const GemmSetup& setup_;
  Schedule schedule_;
  Queue& queue_;
  const GemmProblem& gemm_ = routes_.gemm;
  std::int64_t results_ = gemm_.batch_count();
  GemmCall call_;
};

}  // namespace wootz::detail::cuda
