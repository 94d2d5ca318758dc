#include "cuda/routing/router.h"

namespace wootz::detail::cuda {
namespace {

kernels::IndexArray index_array(const Integers& integers, const Dims& shape) {
  return {integers.data, static_cast<int>(size_of(integers.dtype)), is_signed(integers.dtype),
          flat_layout(shape, integers.strides)};
}

}  // namespace

void Router::pick(kernels::Pick* picks, int step_depth) const {
  const kernels::PickParams params{
      .route = route(),
      .begins = routes_.begins ? index_array(*routes_.begins, gemm_.batch) : kernels::IndexArray{},
      .end_offset = routes_.end_offset,
      .depth = gemm_.k,
      .step_depth = step_depth,
      .picks = picks};
  queue_.launch(
      [] {
        return KernelText({"PickMatrices", "kernels/gather/pick_matrices.cuh"});
      },
      {kernels::route_threads}, fillers(0), params);
}

void Router::group(kernels::GroupParams tables) const {
  tables.route = route();
  tables.a = arrays_.a.array;
  tables.c = arrays_.c.array;
  tables.sorters = static_cast<uint32>(std::min<std::int64_t>(
      ceil_div<std::int64_t>(results_, 256), ceil_div(queue_.gpu.multiprocessors, 2)));
  queue_.launch(
      [] {
        return KernelText({"GroupRows", "kernels/gather/group_rows.cuh"});
      },
      {kernels::route_threads, kernels::group_shared_bytes},
      tables.sorters + (tables.ranges != nullptr ? 0 : fillers(tables.sorters)), tables);
}

kernels::Choice Router::choice(const std::optional<Selection>& selection,
                               const Stack& stack) const {
  if (!selection) return {{}, results_, flat_layout(gemm_.batch, stack.steps)};
  const bool is_read = (&stack != &arrays_.c || gemm_.has_c()) && selection->count() > 0;
  return {index_array(selection->indices, gemm_.batch), selection->count(),
          is_read ? flat_layout(selection->shape, stack.steps) : kernels::FlatLayout{}};
}

kernels::RouteParams Router::route() const {
  const auto& [a, b, c, out] = arrays_;
  return {.a = choice(routes_.a, a),
          .b = choice(routes_.b, b),
          .c = choice(routes_.c, c),
          .out_batch = flat_layout(gemm_.batch, out.steps),
          .out = out.array,
          .rows = gemm_.m,
          .columns = gemm_.n,
          .results = static_cast<uint32>(results_),
          .out_bytes = static_cast<int>(size_of(out.dtype))};
}

/// The blocks that route and fill in. Each result needs a thread, and filling a large one needs
/// the card's bandwidth.
std::int64_t Router::fillers(std::int64_t sorters) const {
  const std::int64_t for_bytes =
      std::min(results_ * gemm_.m * gemm_.n >> 15, queue_.gpu.multiprocessors - sorters);
  return std::max(ceil_div<std::int64_t>(results_, kernels::route_threads), for_bytes);
}

}  // namespace wootz::detail::cuda
