#pragma once

// What products of coded matrices have in common. Each may be dense or gathered.

#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {

struct CodedPlan : GemmPlan {
  std::optional<Schedule> schedule = {};  ///< Of a gathered product.

  bool is_grouped() const { return schedule == Schedule::grouped; }
  int splittable_steps(const GemmSetup& setup) const {
    return is_grouped() ? 0 : setup.splittable_steps();
  }
};

inline std::string to_string(const CodedPlan& plan) {
  return join(plan.schedule ? to_string(*plan.schedule) : "dense", " ", to_string(plan, "gemv"));
}

/// The steps of a coded operand's Stack, which lead through the positions of its matrices.
inline Dims position_steps(const Matrices& operand, const std::optional<Selection>& selection) {
  return selection ? selection->strides : operand.batch_strides;
}

inline GemmSetup coded_setup(const GatherProblem& product, const GemmStacks& arrays,
                             const CodedPlan& plan, const GpuProperties& gpu,
                             const PartNeeds& needs) {
  if (plan.schedule) return routed_setup(product, arrays, plan, *plan.schedule, gpu, needs);
  return {product.gemm, arrays, plan, gpu, needs};
}

inline bool can_count_tiles(const GatherProblem& product, const CodedPlan& plan,
                            const GemmSetup& setup) {
  return plan.schedule ? can_schedule(product, setup, *plan.schedule)
                       : setup.work.tiles() <= grid_limit;
}

/// Whether TMA reads a stack's rows as they lie.
inline bool is_mapped(const Stack& stack) { return stack.row_major() && stack.fits_tensor_map(); }

/// Launches a main loop and its helpers. `exchange` and `wrap` are those of RoutedCall::launch.
void launch_coded(const GatherProblem& product, const GemmStacks& arrays, GemmSetup& setup,
                  const CodedPlan& plan, Queue& queue, const auto& exchange, const auto& wrap) {
  if (plan.schedule) {
    const Routes routes{product};
    return RoutedCall(routes, arrays, setup, *plan.schedule, queue).launch(exchange, wrap);
  }
  GemmCall call(setup, queue);
  call.repack_operands();
  call.launch_loop(exchange, wrap(call.scheduler()));
  call.sum_parts();
}

}  // namespace wootz::detail::cuda
