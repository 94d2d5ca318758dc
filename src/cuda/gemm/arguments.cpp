#include "cuda/gemm/arguments.h"

#include "cuda/device_code.h"

namespace wootz::detail::cuda {
namespace {

/// For a sliding TmaLoader: row y of matrix z is the array's row z + y.
TiledLayout sliding(TiledLayout layout, std::uint64_t window) {
  const std::uint64_t rows = layout.extents[1];
  layout.extents = {layout.extents[0], std::min(window, rows), rows};
  layout.stride_bytes[1] = layout.stride_bytes[0];
  layout.slides = true;
  return layout;
}

}  // namespace

TiledLayout tiled(const Stack& stack, int box_rows) {
  const std::int64_t size = size_of(stack.dtype);
  // An axis of one element has no stride, but the map must name a valid one.
  const std::int64_t row_bytes = stack.rows > 1 ? stack.array.row_stride * size : 16;
  const std::int64_t batch_bytes = stack.span > 1 ? stack.array.batch_stride * size : 16;
  const auto wide = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  return {.data = stack.array.data,
          .element_bytes = static_cast<int>(size),
          .extents = {wide(stack.columns), wide(stack.rows), wide(stack.span)},
          .stride_bytes = {wide(row_bytes), wide(batch_bytes)},
          .box = {static_cast<std::uint32_t>(128 / size), static_cast<std::uint32_t>(box_rows), 1}};
}

kernels::MappedOperand mapped_operand(const GemmSetup& setup, Side side) {
  const Stack& operand = setup.stacks.operand(side);
  const GemmPlan& plan = setup.plan;
  const bool is_a = side == Side::a;
  const auto depth = static_cast<int>(128 / size_of(operand.dtype));
  const int extent = is_a ? plan.tile.rows : plan.tile.columns;
  // A masked loader's slices are square.
  const int tile_rows = operand.row_major() && !setup.is_masked() ? extent : depth;
  const int share = tile_rows >> (is_a ? plan.cluster.column_bits : plan.cluster.row_bits);
  const auto map = [&](int box_rows) {
    TiledLayout layout = tiled(as_stored(operand), box_rows);
    layout.rounds_to_tf32 = operand.dtype == DType::float32;
    return encode_tensor_map(plan.schedule == Schedule::segmented ? sliding(layout, depth)
                                                                  : layout);
  };
  const auto edge =
      static_cast<int>(operand.row_major() && !setup.is_masked() ? operand.rows % share : 0);
  return {map(share), edge > 0 ? map(edge) : ptx::TensorMap{}, operand.rows, setup.streams(side)};
}

kernels::StridedOperand strided_operand(const GemmSetup& setup, Side side) {
  const Stack& operand = setup.stacks.operand(side);
  const bool aligned = setup.starts_aligned(operand);
  // A segment may start in the middle of a word.
  const bool splits_words = setup.plan.schedule == Schedule::segmented && operand.row_major() &&
                            size_of(operand.dtype) < 4;
  return {operand.array, operand.rows, operand.columns, aligned,
          !aligned && !splits_words && as_stored(operand).whole_words()};
}

kernels::OutputParams output_params(const GemmSetup& setup, const kernels::StridedArray& parts) {
  return {.out = setup.stacks.out.array,
          .c = setup.stacks.c.array,
          .parts = parts,
          .rows = setup.problem.m,
          .columns = setup.problem.n,
          .alpha = setup.problem.alpha,
          .beta = setup.problem.beta,
          .aligned = setup.aligned_store,
          .user = user_values(setup.problem.epilogue)};
}

kernels::EpilogueParams epilogue_params(const GemmSetup& setup,
                                        const kernels::StridedArray& parts) {
  kernels::EpilogueParams params{{}, {}, output_params(setup, parts)};
  if (setup.tma_store && setup.aligned_store && setup.plan.splits == 1) {
    params.out_map = encode_tensor_map(tiled(setup.stacks.out, 16));
  }
  if (setup.addend == Addend::ring) {
    params.c_map = encode_tensor_map(tiled(setup.stacks.c, setup.plan.tile.rows));
  }
  return params;
}

LaunchShape main_loop_shape(const GemmSetup& setup, std::int64_t tiles, const Kernel& kernel) {
  LaunchShape shape{.blocks = static_cast<unsigned>(tiles),
                    .threads = static_cast<unsigned>(setup.threads),
                    .cluster_blocks = setup.plan.cluster.blocks(),
                    .shared_bytes = static_cast<unsigned>(setup.launch_shared_bytes),
                    .overlaps_prior = setup.gpu.hopper};
  if (setup.plan.loop != Loop::hopper) return shape;
  const unsigned clusters = shape.blocks / shape.cluster_blocks;
  unsigned running = std::min<unsigned>(clusters, kernel.resident_clusters(shape));
  // The fewest clusters that need no more rounds: the idle ones leave power to the others.
  if (setup.plan.schedule == Schedule::dense)
    running = ceil_div(clusters, ceil_div(clusters, running));
  shape.blocks = running * shape.cluster_blocks;
  return shape;
}

}  // namespace wootz::detail::cuda
