#pragma once

#include "cuda/gemm/call.h"
#include "cuda/routing/router.h"

namespace wootz::detail::cuda {

/// One call: the kernel that fills its tables, and the main loop that follows them.
class RoutedCall {
 public:
  /// The tables of a grouped plan.
  struct Groups {
    kernels::RowLists lists;
    kernels::Band* bands;
    uint32* row_tiles;
    uint32* claimed_tiles;
  };

  /// The arguments must outlive this. With tables that are `made`, it routes and fills nothing.
  RoutedCall(const Routes& routes, const GemmStacks& arrays, GemmSetup& setup, Schedule schedule,
             Queue& queue, const Groups& made = {});

  const GemmCall& product() const { return call_; }

  /// After a grouped launch, the tables of one more with the same indices and rows of tiles. Its A
  /// is this result, and its result has the strides of the `c` of `arrays`.
  Groups groups_for_next() const;

  /// `exchange` puts in the operator's own parts, and `wrap` turns a scheduler into its own. It
  /// also gets the list of A's rows, if there is one. A grouped plan may have its own `b`.
  void launch(const auto& exchange, const auto& wrap, const auto&... b) {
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
                      kernels::ListedOperand{a.data, rows, a.column_stride, routes_.gemm.k}, b...);
  }

 private:
  std::size_t table_bytes() const;
  kernels::PickedScheduler pick();
  kernels::GroupedScheduler group();
  void exchange_routed(LoopParts& parts) const;

  const Routes& routes_;
  const GemmStacks& arrays_;
  const GemmSetup& setup_;
  Schedule schedule_;
  Router router_;
  Groups groups_;
  GemmCall call_;
};

}  // namespace wootz::detail::cuda
