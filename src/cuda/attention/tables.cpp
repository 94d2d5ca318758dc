#include "cuda/attention/tables.h"

#include <utility>

namespace wootz::detail::cuda {
namespace {

KernelText classify_text(const AttentionProblem& problem, ScoreTile tile) {
  const Heads& mask = problem.mask;
  const std::int64_t vector = 16 / size_of(mask.dtype);
  const auto run = static_cast<int>(has_aligned_runs(mask, problem.keys, vector) ? vector : 1);
  return KernelText({"ClassifyBlocks", "kernels/attention/classify_blocks.cuh"})
      .type("Mask", mask_type(mask))
      .constant("rows", tile.rows)
      .constant("keys", tile.keys)
      .constant("run", run);
}

}  // namespace

std::int64_t most_tiles(const AttentionProblem& problem, std::int64_t rows, int size) {
  if (!problem.is_packed()) return ceil_div<std::int64_t>(rows, size);
  return std::min(rows / size + problem.batch, rows);
}

kernels::TileOrder tile_order(std::int64_t units, std::int64_t unit_tiles,
                              std::int64_t section_units) {
  // Sections of nearly one size, so that the last is large enough to even out the end.
  const std::int64_t size = even_part(units, std::max<std::int64_t>(section_units, 1));
  return {.units = static_cast<uint32>(units),
          .unit_tiles = static_cast<uint32>(unit_tiles),
          .full_sections = static_cast<uint32>(units / size),
          .per_section = divisor(size * unit_tiles),
          .section_units = divisor(size),
          .last_section_units = divisor(units % size),
          .list = nullptr};
}

KindTable::KindTable(const AttentionProblem& problem, ScoreTile tile) : tile(tile) {
  const Heads& mask = problem.mask;
  if (mask.data == nullptr || problem.batch * problem.query_heads * problem.queries == 0) return;
  extents = {mask.batch_stride == 0 ? 1 : problem.batch,
             mask.head_stride == 0 ? 1 : problem.query_heads / tile.pack,
             mask.row_stride == 0 ? 1 : most_tiles(problem, problem.queries * tile.pack, tile.rows),
             most_tiles(problem, problem.keys, tile.keys)};
}

kernels::HeadArray KindTable::classify(const AttentionProblem& problem, std::byte* memory,
                                       Queue& queue, const kernels::HeadArray& bits) const {
  const auto [sequences, units, row_tiles, blocks] = extents;
  kernels::ClassifyParams params{
      .mask = head_array(problem.mask),
      .kinds = {memory + 4, sequences > 1 ? units * row_tiles * blocks : 0,
                units > 1 ? row_tiles * blocks : 0, row_tiles > 1 ? blocks : 0, 1},
      .bits = bits,
      .extents = {},
      .pack = divisor(tile.pack),
      .queries = static_cast<int>(problem.queries),
      .keys = static_cast<int>(problem.keys),
      .claimed_tiles = reinterpret_cast<uint32*>(memory)};
  std::ranges::copy(extents, params.extents);
  queue.launch([&] { return classify_text(problem, tile); }, {kernels::classify_threads},
               count() / (kernels::classify_threads / 32) + 1, params);
  return params.kinds;
}

kernels::HeadArray KindTable::room_for_bits(const AttentionProblem& problem, Queue& queue) const {
  const Heads& mask = problem.mask;
  std::int64_t words = tile.keys / 32 * (mask.column_stride == 0 ? 1 : extents[3]);
  const auto stride_of = [&](std::int64_t mask_stride, std::int64_t extent) {
    return mask_stride == 0 ? 0 : std::exchange(words, words * extent);
  };
  kernels::HeadArray bits{};
  bits.column_stride = mask.column_stride == 0 ? 0 : 1;
  bits.row_stride = stride_of(mask.row_stride, problem.queries);
  bits.head_stride = stride_of(mask.head_stride, problem.query_heads);
  bits.batch_stride = stride_of(mask.batch_stride, problem.batch);
  bits.data = queue.scratch(4 * words);
  return bits;
}

const char* mask_type(const Heads& mask) {
  return mask.data == nullptr || mask.dtype == DType::boolean ? "unsigned char" : spell(mask.dtype);
}

kernels::TileList* list_tiles(const AttentionProblem& problem, const ListedSide& side,
                              Queue& queue) {
  const std::int64_t rows = side.cuts_keys ? problem.keys : problem.queries * side.pack;
  const std::size_t bytes =
      sizeof(kernels::TileList) +
      (most_tiles(problem, rows, side.rows) + side.shares) * sizeof(kernels::ListedTile);
  const std::int64_t reach = std::int64_t{problem.left} + problem.right + side.rows / side.pack;
  const kernels::ListParams params{
      .q_offsets = integer_array(problem.q_offsets),
      .kv_offsets = integer_array(problem.kv_offsets),
      .lengths = integer_array(problem.lengths),
      .sequences = static_cast<int>(problem.batch),
      .queries = static_cast<int>(problem.queries),
      .keys = static_cast<int>(problem.keys),
      .cuts_keys = side.cuts_keys,
      .pack = side.pack,
      .tile_rows = divisor(side.rows),
      .list = reinterpret_cast<kernels::TileList*>(queue.scratch(bytes)),
      .shares = side.shares,
      .reach = static_cast<int>(std::clamp<std::int64_t>(reach, 0, kernels::open_side)),
      .split_queries = side.split_queries,
      .cleared = {side.cleared[0], side.cleared[1]}};
  const auto describe = [] {
    return KernelText({"ListTiles", "kernels/attention/list_tiles.cuh"});
  };
  queue.launch(describe, {kernels::list_threads, kernels::list_shared_bytes},
               std::clamp<std::int64_t>(rows / 64, 2, std::max(queue.gpu.multiprocessors, 2)),
               params);
  return params.list;
}

}  // namespace wootz::detail::cuda
