#include "cuda/routing/routed_call.h"

namespace wootz::detail::cuda {

RoutedCall::RoutedCall(const Routes& routes, const GemmStacks& arrays, GemmSetup& setup,
                       Schedule schedule, Queue& queue, const Groups& made)
    : routes_(routes),
      arrays_(arrays),
      setup_(setup),
      schedule_(schedule),
      router_(routes, arrays, queue),
      groups_(made),
      call_(setup, queue, made.bands != nullptr ? 0 : table_bytes()) {}

RoutedCall::Groups RoutedCall::groups_for_next() const {
  const kernels::RowLists& lists = groups_.lists;
  return {
      {lists.out, nullptr, lists.c}, groups_.bands, groups_.row_tiles, groups_.claimed_tiles + 1};
}

std::size_t RoutedCall::table_bytes() const {
  if (schedule_ != Schedule::grouped) return routes_.gemm.batch_count() * sizeof(kernels::Pick);
  const std::int64_t row_tiles = most_row_tiles(routes_, setup_.plan);
  return 3 * row_tiles * setup_.plan.tile.rows * sizeof(int64) +
         (row_tiles + 1) * sizeof(kernels::Band);
}

kernels::PickedScheduler RoutedCall::pick() {
  auto* const picks = reinterpret_cast<kernels::Pick*>(call_.tables);
  router_.pick(picks, setup_.plan.depth(routes_.gemm.a.dtype));
  return {{setup_.work, {}}, picks, setup_.plan.splits > 1};
}

kernels::GroupedScheduler RoutedCall::group() {
  const TileShape& tile = setup_.plan.tile;
  const std::int64_t row_tiles = most_row_tiles(routes_, setup_.plan);
  if (groups_.bands == nullptr) {
    const std::int64_t slots = row_tiles * tile.rows;
    auto* lists = reinterpret_cast<int64*>(call_.tables);
    auto* bands = reinterpret_cast<kernels::Band*>(lists + 3 * slots);
    auto* counters = reinterpret_cast<uint32*>(bands + row_tiles);
    groups_ = {{lists, lists + slots, lists + 2 * slots}, bands, counters, counters + 1};
    kernels::GroupParams tables{};
    tables.lists = groups_.lists;
    tables.bands = bands;
    tables.row_tiles = groups_.row_tiles;
    tables.claimed_tiles = groups_.claimed_tiles;
    tables.tile_rows = tile.rows;
    tables.band_tiles = setup_.needs.band_elements / tile.rows;
    router_.group(tables);
  }
  call_.output.lists = groups_.lists;
  call_.claimed_tiles = groups_.claimed_tiles;
  call_.most_tiles = row_tiles * setup_.work.cluster_columns();
  return {.bands = groups_.bands,
          .row_tiles = groups_.row_tiles,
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

}  // namespace wootz::detail::cuda
