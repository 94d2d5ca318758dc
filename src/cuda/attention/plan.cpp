#include "cuda/attention/plan.h"

#include <algorithm>
#include <numeric>

#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

class AttentionCandidates {
 public:
  AttentionCandidates(const AttentionProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    const DType dtype = problem.q.dtype;
    if (is_half(dtype) && dtype == problem.k.dtype && dtype == problem.v.dtype) {
      if (gpu.hopper) add_hopper({.loop = Loop::hopper, .element = dtype});
      add_halves({.element = dtype});
    } else if (problem.precision == Precision::tf32) {
      add_floats({.arithmetic = Arithmetic::tf32});
    } else {
      add_floats({.arithmetic = gpu.is_consumer() ? Arithmetic::fma : Arithmetic::split});
    }
  }

  std::vector<AttentionPlan> plans;

 private:
  bool tma_reads(int block_keys) const {
    const AttentionProblem& p = problem_;
    const MappedCache k(p, p.k, p.depth, block_keys);
    const MappedCache v(p, p.v, p.value_depth, block_keys);
    return p.keys > 0 && k.box_rows >= 8 && k.stack.fits_tensor_map() &&
           v.stack.fits_tensor_map() &&
           head_stack(p.q, p.batch, p.query_heads, p.queries, p.depth).fits_tensor_map();
  }

  void add_hopper(AttentionPlan plan) {
    if (std::max(problem_.depth, problem_.value_depth) > 256 || problem_.queries <= 16) return;
    // A sequence's tail would not lie under its own columns.
    const bool names_keys = problem_.mask.data != nullptr || problem_.score_mod != nullptr;
    if (names_keys && problem_.lengths.data != nullptr) return;
    constexpr std::array widths{32, 64, 80, 96, 112, 128, 160, 192, 256};
    plan.depth = round_up(problem_.depth, 16);
    plan.value_depth = *std::ranges::lower_bound(widths, problem_.value_depth);
    const int query_bytes = 2 * round_up(plan.depth, 64);
    const int key_bytes = query_bytes + 2 * round_up(plan.value_depth, 64);
    const bool is_plain = !names_keys && problem_.scores.only_scales();
    for (const int rows : {128, 192}) {
      for (const int keys : {64, 80, 112, 128, 160}) {
        // Scores, weights and accumulators, beside what addresses and masks take.
        const int registers = keys * 3 / 4 + plan.value_depth / 2;
        if (registers > (rows == 192 ? (is_plain ? 128 : 0) : is_plain ? 200 : 176)) continue;
        if (!is_plain && keys != 64 && keys != 128) continue;
        const int room = gpu_.shared_bytes - 1024;
        plan.rows = rows;
        plan.keys = keys;
        plan.warps = rows / 16;
        plan.query_stages = 2 * (rows * query_bytes + keys * key_bytes) <= room ? 2 : 1;
        const int queries_bytes = plan.query_stages * rows * query_bytes;
        plan.stages = std::min((room - queries_bytes) / (keys * key_bytes), 4);
        plan.shared_bytes = 1024 + queries_bytes + plan.stages * keys * key_bytes;
        if (plan.stages >= 2 && tma_reads(keys)) add_splits(plan, 1);
      }
    }
  }

  /// Whether the scores need registers that the largest tiles do not have.
  bool has_extras() const {
    return problem_.score_mod != nullptr || problem_.page_table.data != nullptr ||
           !problem_.scores.only_scales() ||
           (problem_.mask.data != nullptr && problem_.mask.dtype != DType::boolean);
  }

  void add_halves(AttentionPlan plan) {
    plan.depth = round_up(problem_.depth, 16);
    // Wider values take several tiles, each of which finds the scores again.
    plan.value_depth = round_up(even_part(problem_.value_depth, 256), 16);
    const int widest = std::max(plan.depth, plan.value_depth);
    plan.width = widest <= 64 || plan.depth > 256 ? 64 : 128;
    plan.keys = 64;
    plan.rows = 64;
    add_portable(plan);
    plan.rows = 128;
    if ((plan.depth > 128 || has_extras()) && plan.value_depth > 64) plan.keys = 32;
    if (plan.value_depth <= 128 && problem_.queries * problem_.group() > 64) add_portable(plan);
  }

  void add_floats(AttentionPlan plan) {
    plan.width = 64;
    plan.depth = round_up(problem_.depth, 8);
    // Other cards keep their addresses in more registers.
    const bool has_room = gpu_.compute_capability == 90 && !has_extras();
    plan.value_depth = round_up(even_part(problem_.value_depth, has_room ? 256 : 128), 64);
    plan.keys = 32;
    plan.warps = plan.depth <= 256 ? 4 : 2;
    plan.rows = 16 * plan.warps;
    add_portable(plan);
  }

  void add_portable(AttentionPlan plan) {
    const int row_bytes = plan.width * static_cast<int>(size_of(plan.element));
    const int weight_bytes = is_half(plan.element) ? 1024 : 4 * plan.rows * plan.keys;
    const int other_bytes = weight_bytes + plan.rows * ceil_div(plan.depth, plan.width) * row_bytes;
    // Few rows wait for memory, and many gain more from room for another block.
    const int wanted = problem_.queries * problem_.group() <= 64 ? 5 : plan.width == 64 ? 3 : 2;
    plan.stages = std::min((consumer_shared_bytes - other_bytes) / (plan.keys * row_bytes), wanted);
    plan.shared_bytes = other_bytes + plan.stages * plan.keys * row_bytes;
    const std::int64_t group = problem_.group();
    plan.pack = problem_.queries * group < (1 << 30) ? static_cast<int>(group) : 1;
    if (plan.stages >= 2) add_splits(plan, 2);
  }

  void add_splits(AttentionPlan plan, int resident) {
    const AttentionGrid grid(problem_, plan);
    const auto [sequences, units, row_tiles, blocks] = grid.kinds;
    if (grid.tiles > grid_limit || sequences * units * row_tiles * blocks > grid_limit) return;
    plans.push_back(plan);
    // Sequences of unknown lengths need many small tiles to balance.
    for (const double waves : {0.5, 1.0, 2.0, 3.0, 4.0, 8.0}) {
      const auto target =
          static_cast<std::int64_t>(waves * resident * gpu_.multiprocessors / grid.tiles);
      const auto splits = static_cast<int>(std::min<std::int64_t>({target, grid.blocks, 128}));
      if (splits <= plan.splits) continue;
      plan.splits = splits;
      plans.push_back(plan);
    }
  }

  const AttentionProblem& problem_;
  const GpuProperties& gpu_;
};

}  // namespace

Block AttentionPlan::block() const {
  if (loop == Loop::hopper) return {32 * warps + 128, shared_bytes};
  return {32 * warps, shared_bytes, is_half(element) && accumulators_per_thread() <= 64 ? 3 : 2};
}

AttentionGrid::AttentionGrid(const AttentionProblem& problem, const AttentionPlan& plan)
    : units(problem.batch * problem.query_heads / plan.pack),
      row_tiles(ceil_div<std::int64_t>(problem.queries * plan.pack, plan.rows)),
      value_tiles(ceil_div(problem.value_depth, plan.value_depth)),
      blocks(ceil_div<std::int64_t>(problem.keys, plan.keys)),
      tiles(static_cast<double>(units * row_tiles) *
            static_cast<double>(value_tiles * plan.splits)) {
  const Heads& mask = problem.mask;
  if (mask.data == nullptr) return;
  kinds = {mask.batch_stride == 0 ? 1 : problem.batch,
           mask.head_stride == 0 ? 1 : units / problem.batch, mask.row_stride == 0 ? 1 : row_tiles,
           blocks};
}

MappedCache::MappedCache(const AttentionProblem& problem, const Heads& array, int columns,
                         int block_keys)
    : box_rows(block_keys),
      slides(problem.lengths.data != nullptr),
      stack(head_stack(array, problem.batch, problem.key_heads, problem.keys, columns)) {
  if (!slides) return;
  const bool is_paged = problem.page_table.data != nullptr;
  // A box lies within a page, and its rows are then a power of two.
  if (is_paged) box_rows = static_cast<int>(std::gcd(problem.page_size, block_keys & -block_keys));
  const Matrices windows{array.data,
                         array.dtype,
                         array.row_stride,
                         array.column_stride,
                         {array.batch_stride, array.head_stride, array.row_stride}};
  stack = {windows,
           box_rows,
           columns,
           {is_paged ? problem.pages : problem.batch, problem.key_heads,
            is_paged ? problem.page_size : problem.keys}};
}

Stack head_stack(const Heads& array, std::int64_t batch, std::int64_t heads, std::int64_t rows,
                 std::int64_t columns) {
  const Matrices matrices{array.data,
                          array.dtype,
                          array.row_stride,
                          array.column_stride,
                          {array.batch_stride, array.head_stride}};
  return {matrices, rows, columns, {batch, heads}};
}

bool has_aligned_runs(const Heads& array, std::int64_t columns, std::int64_t elements) {
  return array.column_stride == 1 &&
         in_whole_units(array.data, array.dtype,
                        {columns, array.batch_stride, array.head_stride, array.row_stride},
                        elements);
}

bool is_uneven(const AttentionProblem& problem) {
  return problem.mask.data != nullptr || problem.lengths.data != nullptr ||
         problem.visibility(problem.keys).hides_any();
}

std::string to_string(const AttentionPlan& plan) {
  std::string text = plan.loop == Loop::hopper ? "hopper " : "portable ";
  text += std::to_string(plan.rows) + "x" + std::to_string(plan.keys);
  return plan.splits > 1 ? text + " splits=" + std::to_string(plan.splits) : text;
}

std::vector<AttentionPlan> candidate_plans(const AttentionProblem& problem,
                                           const GpuProperties& gpu) {
  std::vector<AttentionPlan> plans = AttentionCandidates(problem, gpu).plans;
  if (!plans.empty()) return plans;
  throw ValueError(
      "scaled_dot_product_attention: on a GPU, the result and the mask must each have under 2^31 "
      "tiles; split the call");
}

}  // namespace wootz::detail::cuda
