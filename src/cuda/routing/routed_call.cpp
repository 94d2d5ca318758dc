#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {

RoutedCall::RoutedCall(const Routes& routes, const GemmStacks& arrays, GemmSetup& setup,
                       Schedule schedule, Queue& queue)
    : routes_(routes),
      arrays_(arrays),
      setup_(setup),
      schedule_(schedule),
      queue_(queue),
      call_(setup, queue, table_bytes()) {}

std::size_t RoutedCall::table_bytes() const {
  if (schedule_ != Schedule::grouped) return results_ * sizeof(kernels::Pick);
  const std::int64_t row_tiles = most_row_tiles(routes_, setup_.plan);
  return 3 * row_tiles * setup_.plan.tile.rows * sizeof(int64) +
         (row_tiles + 1) * sizeof(kernels::Band);
}

kernels::PickedScheduler RoutedCall::pick() {
  const kernels::PickParams params{
      .route = route(),
      .begins = routes_.begins ? index_array(*routes_.begins) : kernels::IndexArray{},
      .end_offset = routes_.end_offset,
      .depth = gemm_.k,
      .step_depth = setup_.plan.depth(gemm_.a.dtype),
      .picks = reinterpret_cast<kernels::Pick*>(call_.tables)};
  queue_.launch(
      [] {
        return KernelText({"PickMatrices", "kernels/gather/pick_matrices.cuh"});
      },
      {kernels::route_threads}, fillers(0), params);
  return {{setup_.work, {}}, params.picks, setup_.plan.splits > 1};
}

kernels::GroupedScheduler RoutedCall::group() {
  const TileShape& tile = setup_.plan.tile;
  const std::int64_t row_tiles = most_row_tiles(routes_, setup_.plan);
  const std::int64_t slots = row_tiles * tile.rows;
  auto* lists = reinterpret_cast<int64*>(call_.tables);
  auto* bands = reinterpret_cast<kernels::Band*>(lists + 3 * slots);
  const kernels::GroupParams params{
      .route = route(),
      .a = arrays_.a.array,
      .c = arrays_.c.array,
      .lists = {lists, lists + slots, lists + 2 * slots},
      .bands = bands,
      .row_tiles = reinterpret_cast<uint32*>(bands + row_tiles),
      .claimed_tiles = reinterpret_cast<uint32*>(bands + row_tiles) + 1,
      .tile_rows = static_cast<uint32>(tile.rows),
      .band_tiles = static_cast<uint32>(setup_.needs.band_elements / tile.rows),
      .sorters = static_cast<uint32>(std::min<std::int64_t>(
          ceil_div<std::int64_t>(results_, 256), ceil_div(setup_.gpu.multiprocessors, 2)))};
  queue_.launch(
      [] {
        return KernelText({"GroupRows", "kernels/gather/group_rows.cuh"});
      },
      {kernels::route_threads, kernels::group_shared_bytes},
      params.sorters + fillers(params.sorters), params);

  call_.output.lists = params.lists;
  call_.most_tiles = row_tiles * setup_.work.cluster_columns();
  return {.bands = bands,
          .row_tiles = params.row_tiles,
          .claimed_tiles = params.claimed_tiles,
          .column_tiles = kernels::FastDivisor::of(setup_.work.cluster_columns()),
          .tile_rows = static_cast<uint32>(tile.rows),
          .tile_columns = static_cast<uint32>(tile.columns),
          .steps = setup_.work.k_steps};
}

void RoutedCall::exchange_routed(LoopParts& parts) const {
  const bool is_grouped = schedule_ == Schedule::grouped;
  parts.scheduler = {is_grouped ? "GroupedScheduler" : "PickedScheduler",
                     "kernels/gather/params.h"};
  if (!is_grouped) return;
  parts.loader_a = {join("GatherLoader<TileA, ", setup_.a.access == Access::aligned, ", ",
                         spell(arrays_.a.dtype), ">"),
                    "kernels/gather/gather_loader.cuh"};
}

kernels::IndexArray RoutedCall::index_array(const Integers& integers) const {
  return {integers.data, static_cast<int>(size_of(integers.dtype)), is_signed(integers.dtype),
          flat_layout(gemm_.batch, integers.strides)};
}

kernels::Choice RoutedCall::choice(const std::optional<Selection>& selection,
                                   const Stack& stack) const {
  if (!selection) return {{}, results_, flat_layout(gemm_.batch, stack.steps)};
  const bool is_read = (&stack != &arrays_.c || gemm_.has_c()) && selection->count() > 0;
  return {index_array(selection->indices), selection->count(),
          is_read ? flat_layout(selection->shape, stack.steps) : kernels::FlatLayout{}};
}

kernels::RouteParams RoutedCall::route() const {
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
std::int64_t RoutedCall::fillers(std::int64_t sorters) const {
  const std::int64_t for_bytes =
      std::min(results_ * gemm_.m * gemm_.n >> 15, queue_.gpu.multiprocessors - sorters);
  return std::max(ceil_div<std::int64_t>(results_, kernels::route_threads), for_bytes);
}

}  // namespace wootz::detail::cuda
