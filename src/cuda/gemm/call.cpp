#include "cuda/gemm/call.h"

#include <numeric>

#include "cuda/gemm/cost.h"
#include "cuda/planning/user_code.h"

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

std::size_t copy_bytes(const Operand& operand) {
  const Stack& copy = operand.stored;
  return operand.is_copied
             ? round_up(copy.array.batch_stride * copy.span * size_of(copy.dtype), 256)
             : 0;
}

}  // namespace

std::int64_t dot_blocks(const GemmProblem& problem, DotShares shares, int width) {
  const std::int64_t outputs =
      problem.m * ceil_div<std::int64_t>(problem.n, width) * problem.batch_count();
  return ceil_div<std::int64_t>(outputs, kernels::dot_threads >> shares.k_bits);
}

GemmCall::GemmCall(GemmSetup& setup, Queue& queue, std::size_t table_bytes)
    : output{.out = setup.out.array,
             .c = setup.c.array,
             .parts = {},
             .rows = setup.problem.m,
             .columns = setup.problem.n,
             .alpha = setup.problem.alpha,
             .beta = setup.problem.beta,
             .aligned = setup.aligned_store,
             .user = user_values(setup.problem.epilogue)},
      most_tiles(setup.plan.tile.rows > 0 ? setup.work.tiles() : 0),
      setup_(setup),
      queue_(queue) {
  const GemmProblem& problem = setup.problem;
  const std::int64_t pitch = round_up(problem.n, 8);
  const int splits = setup.plan.splits;
  const std::size_t part_bytes =
      splits > 1 ? 4 * pitch * problem.m * problem.batch_count() * splits : 0;
  tables = queue.scratch(copy_bytes(setup.a) + copy_bytes(setup.b) + part_bytes + table_bytes);
  for (Operand* operand : {&setup.a, &setup.b}) {
    if (operand->is_copied) operand->stored.array.data = tables;
    tables += copy_bytes(*operand);
  }
  if (splits > 1) output.parts = {tables, pitch, 1, pitch * problem.m};
  tables += part_bytes;
}

kernels::BatchAxes GemmCall::batch() const {
  return batch_axes(setup_.problem.batch, setup_.a.stored, setup_.b.stored, setup_.c, setup_.out);
}

kernels::MappedOperand GemmCall::mapped(const Operand& operand) const {
  const Stack& stored = operand.stored;
  const kernels::ClusterShape cluster = setup_.plan.cluster;
  const int depth = operand.depth;
  const auto panel_bytes = static_cast<int>(
      std::gcd(128, (operand.k_major ? depth : operand.extent) * size_of(operand.element)));
  const int share = (operand.k_major ? operand.extent : depth) >>
                    (&operand == &setup_.a ? cluster.column_bits : cluster.row_bits);
  const auto map = [&](int box_rows) {
    TiledLayout layout = tiled(as_stored(stored), box_rows, panel_bytes);
    layout.rounds_to_tf32 = stored.dtype == DType::float32;
    return encode_tensor_map(setup_.needs.cuts_k_anywhere ? sliding(layout, depth) : layout);
  };
  const auto edge = static_cast<int>(operand.k_major ? stored.rows % share : 0);
  return {map(share), edge > 0 ? map(edge) : ptx::TensorMap{}, stored.rows, setup_.streams(operand),
          static_cast<uint32>(operand.is_held ? setup_.stages / setup_.work.k_steps : 0)};
}

kernels::StridedOperand GemmCall::strided(const Operand& operand) const {
  const Stack& stored = operand.stored;
  const bool splits_words =
      setup_.needs.cuts_k_anywhere && operand.k_major && size_of(stored.dtype) < 4;
  return {stored.array, stored.rows, stored.columns, operand.starts_aligned,
          !operand.starts_aligned && !splits_words && as_stored(stored).whole_words()};
}

kernels::EpilogueParams GemmCall::epilogue() const {
  kernels::EpilogueParams params{{}, {}, output};
  if (setup_.turned_store && setup_.plan.splits == 1) {
    params.out_map = encode_tensor_map(
        tiled(setup_.out.transposed(), std::min(setup_.plan.tile.columns, 64), 32));
  } else if (setup_.tma_store && setup_.aligned_store && setup_.plan.splits == 1) {
    params.out_map = encode_tensor_map(tiled(setup_.out, 16));
  }
  if (setup_.addend == Addend::ring)
    params.c_map = encode_tensor_map(tiled(setup_.c, setup_.a.extent));
  return params;
}

bool GemmCall::wants_counter() const {
  const double rounds =
      real(most_tiles) / setup_.gpu.multiprocessors / setup_.block.resident_blocks;
  return setup_.plan.loop == Loop::hopper && setup_.plan.cluster_splits == 1 &&
         is_worth_a_counter(rounds, least_hopper_microseconds(setup_));
}

LaunchShape GemmCall::loop_shape(const Kernel& kernel) const {
  if (const int splits = setup_.plan.cluster_splits; splits > 1)
    return queue_.shape(setup_.block, most_tiles * splits, splits);
  LaunchShape shape = queue_.shape(setup_.block, most_tiles, setup_.plan.cluster.blocks());
  if (setup_.plan.loop != Loop::hopper) return shape;
  const unsigned clusters = shape.blocks / shape.cluster_blocks;
  // If none fits, the launch says why.
  const unsigned running = std::clamp<unsigned>(kernel.resident_clusters(shape), 1, clusters);
  // The fewest clusters that need no more rounds: the idle ones leave power to the others.
  shape.blocks =
      (setup_.needs.reads_tables ? running : even_part(clusters, running)) * shape.cluster_blocks;
  return shape;
}

void GemmCall::repack_operands() {
  if (setup_.a.is_copied) repack(setup_.a);
  if (setup_.b.is_copied) repack(setup_.b);
}

void GemmCall::repack(const Operand& operand) {
  const Stack from = operand.k_major ? operand.given : operand.given.transposed();
  const Stack to = as_stored(operand.stored);
  // Pieces are made from the shared tile as they are stored.
  const bool makes_pieces = setup_.plan.makes_pieces();
  const DType element = makes_pieces ? DType::float32 : operand.element;
  const auto describe = [&] {
    const char* order = from.row_major() ? "strided_rows" : "columns";
    if (from.contiguous_rows() && from.dtype == element) order = "contiguous_rows";
    return KernelText({"Repack", "kernels/loops/repack.cuh"})
        .type("Source", from.dtype)
        .type("Element", element)
        .constant("order", join("RepackOrder::", order))
        .constant("splits_floats", makes_pieces);
  };
  const kernels::DenseWork work{from.rows, from.columns, to.span, kernels::repack_tile_rows,
                                kernels::repack_tile_columns};
  const kernels::RepackParams params{
      {from.array, from.rows, from.columns, from.aligned_rows(16), false},
      to.array,
      {work, batch_axes(to.distinct_shape(setup_.problem.batch), from, from, from, to)}};
  queue_.launch(describe,
                {kernels::repack_threads, kernels::repack_shared_bytes(size_of(element)), 6},
                work.tiles(), params);
}

void GemmCall::launch_dots(DotShares shares) { dots(shares, false); }

// Beside letting the last block of a tile add them, the whole card shares this work, and no
// counters need clearing.
void GemmCall::sum_parts(const kernels::Pick* picks) {
  if (setup_.plan.splits == 1) return;
  // A thread has 8 loads in flight. More parts than that are shared out, until the card is full.
  DotShares shares;
  while (shares.k_bits < 5 && setup_.plan.splits > 8 << shares.k_bits &&
         dot_blocks(setup_.problem, shares, kernels::part_width) < setup_.gpu.multiprocessors) {
    ++shares.k_bits;
  }
  dots(shares, true, picks);
}

void GemmCall::dots(DotShares shares, bool adds_parts, const kernels::Pick* picks) {
  const GemmProblem& problem = setup_.problem;
  const std::int64_t depth = adds_parts ? setup_.plan.splits : problem.k;
  const std::int64_t splits = adds_parts ? 1 : setup_.plan.splits;
  kernels::DotParams params{
      .a = adds_parts ? output.parts : setup_.a.stored.array,
      .b = setup_.b.stored.array,
      .output = output,
      .matrices = problem.batch_count(),
      .depth = depth,
      .split_depth = ceil_div(depth, 64 * splits) * 64,
      .splits = static_cast<uint32>(splits),
      .first_k_bit = static_cast<uint32>(shares.k_along_lanes ? 0 : 8 - shares.k_bits),
      .k_bits = static_cast<uint32>(shares.k_bits),
      .batch = batch(),
      .picks = picks};
  if (adds_parts) params.output.parts = {};
  const auto describe = [&] {
    KernelText text({"DotProducts", "kernels/loops/dot_products.cuh"});
    const std::string products =
        join("ProductTerms<", spell(problem.a.dtype), ", ", spell(problem.b.dtype), ">");
    return add_fusion(text, problem).type("Terms", adds_parts ? "PartTerms" : products);
  };
  queue_.launch(describe, {kernels::dot_threads, kernels::dot_shared_bytes, 4},
                dot_blocks(problem, shares, adds_parts ? kernels::part_width : 1) * splits, params);
}

}  // namespace wootz::detail::cuda
