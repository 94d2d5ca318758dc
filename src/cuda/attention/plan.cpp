#include "cuda/attention/plan.h"

#include <algorithm>
#include <numeric>

#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

/// For batch invariance, every plan of 16-bit tiles takes this many keys at a time.
constexpr int invariant_keys = 64;

class AttentionCandidates {
 public:
  AttentionCandidates(const AttentionProblem& problem, const GpuProperties& gpu)
      : problem_(problem), gpu_(gpu) {
    const DType dtype = problem.q.dtype;
    const auto fits = [&](const Heads& cache) {
      return cache.dtype == dtype || holds_codes(cache);
    };
    if (is_half(dtype) && fits(problem.k) && fits(problem.v)) {
      const bool widens = holds_codes(problem.k) && copies_vectors(problem, dtype);
      if (gpu.hopper) add_hopper({.loop = Loop::hopper, .element = dtype, .widens = widens});
      // Blocks of another size would give other bits.
      if (problem.batch_invariant && !plans.empty() && plans[0].keys != invariant_keys) return;
      const std::size_t others = plans.size();
      if (is_latent(dtype)) add_portable_latent({.element = dtype, .widens = widens});
      if (plans.size() == others) add_halves({.element = dtype, .widens = widens});
    } else {
      add_floats({.arithmetic = float_arithmetic(problem, gpu)});
    }
  }

  std::vector<AttentionPlan> plans;

 private:
  bool tma_reads(const AttentionPlan& plan) const {
    const AttentionProblem& p = problem_;
    const HeadsMap k = cache_map(p, p.k, p.depth, plan.keys);
    return p.keys > 0 && k.box_rows >= 8 && k.stack.fits_tensor_map() &&
           cache_map(p, p.v, p.value_depth, plan.keys).stack.fits_tensor_map() &&
           query_map(p, plan).stack.fits_tensor_map() && (!p.is_packed() || p.q.row_stride > 0);
  }

  /// As many as divide `most`, if the rows can still be counted.
  int heads_to_pack(std::int64_t most) const {
    const std::int64_t pack = std::gcd(problem_.group(), most);
    return problem_.queries * pack < (1 << 30) ? static_cast<int>(pack) : 1;
  }

  bool names_keys() const { return problem_.has_mask() || problem_.score_mod != nullptr; }

  bool is_latent(DType element) const {
    return problem_.depth > 256 && problem_.values_in_keys && problem_.keys > 0 &&
           copies_vectors(problem_, element);
  }

  void add_hopper(AttentionPlan plan) {
    const AttentionProblem& p = problem_;
    plan.depth = round_up(p.depth, 16);
    const bool can_copy = copies_vectors(p, plan.element) && p.keys > 0;
    if (is_latent(plan.element) && !plan.widens) return add_latent(plan);
    if (std::max(p.depth, p.value_depth) > 256) return;
    plan.value_depth = *std::ranges::lower_bound(hopper_head_sizes, p.value_depth);
    // With TMA, a sequence's tail does not lie under its own columns.
    const bool may_shift = !(has_own_lengths(p) && (names_keys() || p.batch_invariant));
    if (p.queries > 16 && may_shift && !holds_codes(p.k) && !holds_codes(p.v)) {
      // A packed sequence may have few queries, and then its heads share a tile and its keys.
      plan.pack = p.is_packed() ? heads_to_pack(64) : 1;
      // A server meets every mix of sequences, and should need few kernels for them.
      if (has_packed_cache(p)) {
        add_first_tile(plan, 128, {128, 112, 80, 64});
      } else {
        for (const int rows : {128, 192}) {
          for (const int keys : {64, 80, 112, 128, 160}) add_hopper_tile(plan, rows, keys);
        }
      }
    }
    if (!can_copy) return;
    plan.copies = true;
    plan.pack = heads_to_pack(p.group());
    for (const int rows : {32, 64, 128}) {
      if (is_worth(rows, plan.pack)) add_first_tile(plan, rows, {128, 64});
    }
  }

  /// Whether a tile of so many rows is neither twice what is needed, nor one of very many.
  bool is_worth(int rows, int pack) const {
    const std::int64_t all = problem_.queries * pack;
    return rows == 32 ? all <= 32 || has_packed_cache(problem_) : all > rows / 2;
  }

  void add_first_tile(const AttentionPlan& plan, int rows, std::initializer_list<int> key_counts) {
    const std::size_t before = plans.size();
    for (const int keys : key_counts) {
      if (plans.size() == before) add_hopper_tile(plan, rows, keys);
    }
  }

  /// Each key is read once, for its score and as a value. Short blocks leave room for four stages,
  /// of which two are in use.
  void add_latent(AttentionPlan plan) {
    plan.copies = plan.shares_stages = true;
    plan.pack = heads_to_pack(problem_.group());
    plan.sides = ceil_div(problem_.value_depth, 256);
    plan.value_depth = round_up(ceil_div(problem_.value_depth, plan.sides), 64);
    if (plan.sides > 2 || plan.sides * plan.value_depth > round_up(plan.depth, 64)) return;
    for (const int rows : {32, 64}) {
      if (is_worth(rows, plan.pack)) add_hopper_tile(plan, rows, 32);
    }
  }

  /// For scores, weights and accumulators, beside what addresses and masks take.
  int spare_registers(const AttentionPlan& plan, bool is_plain) const {
    if (plan.rows == 192) return is_plain ? 128 : 0;
    const int spare = is_plain ? 200 : 176;
    if (!plan.copies || plan.rows <= 64) return spare;
    return spare - (plan.widens ? 40 : problem_.dropout.drops() ? 32 : 16);
  }

  void add_hopper_tile(AttentionPlan plan, int rows, int keys) {
    const bool is_plain = has_plain_scores(problem_);
    plan.rows = rows;
    plan.keys = keys;
    plan.warps = round_up(rows, 64) / 16;
    if (keys * 3 / 4 + plan.value_depth / 2 > spare_registers(plan, is_plain)) return;
    if (!is_plain && keys > 64 && keys != 128) return;
    if (problem_.batch_invariant && keys != invariant_keys && !plan.shares_stages) return;
    const int query_bytes = 2 * round_up(plan.depth, 64);
    const int stage_bytes =
        keys * (query_bytes + (plan.shares_stages ? 0 : 2 * round_up(plan.value_depth, 64)));
    const int other_bytes = plan.sides > 1 ? 7 << 10 : 2 << 10;
    const int room = gpu_.shared_bytes - other_bytes;
    const int least_stages = plan.shares_stages ? 4 : 2;
    // One set of warps copies K and V in turn, so it gains more from a third stage.
    const int wanted_stages = least_stages + int{plan.copies && !plan.shares_stages};
    const int tile_bytes = 16 * plan.warps * query_bytes;
    plan.query_stages = 2 * tile_bytes + wanted_stages * stage_bytes <= room ? 2 : 1;
    const int queries_bytes = plan.query_stages * tile_bytes;
    plan.stages = std::min((room - queries_bytes) / stage_bytes, plan.copies ? 8 : 4);
    plan.shared_bytes = other_bytes + queries_bytes + plan.stages * stage_bytes;
    if (plan.stages < least_stages || !(plan.copies || tma_reads(plan))) return;
    add_splits(plan);
    plan.shared_bytes -= queries_bytes - tile_bytes;
    plan.query_stages = 1;
    if (rows == 32 && plan.sides == 1) add_clusters(plan);
  }

  /// Few tiles of few rows, for which a second kernel would be much of the time.
  void add_clusters(AttentionPlan plan) {
    if (problem_.batch_invariant || problem_.is_packed()) return;
    if (problem_.queries * plan.pack > kernels::cluster_merge_rows) return;
    const AttentionGrid whole(problem_, plan, gpu_);
    const int stages_bytes = plan.shared_bytes;
    for (const int count : {2, 4, 8}) {
      plan.splits = plan.cluster = count;
      const int inbox_bytes = 4 * kernels::cluster_merge_rows * (plan.value_depth + 8 * count);
      plan.shared_bytes = stages_bytes + round_up(inbox_bytes, 1024);
      // Larger clusters leave over some multiprocessors of each of the card's groups.
      const double running = gpu_.multiprocessors * (count == 2 ? 1 : 0.85);
      if (whole.tiles * count <= running && count <= whole.blocks &&
          plan.value_depth % (16 * count) == 0 && plan.shared_bytes <= gpu_.shared_bytes)
        plans.push_back(plan);
    }
  }

  /// Whether the scores need registers that the largest tiles do not have.
  bool has_extras() const {
    return problem_.score_mod != nullptr || problem_.is_paged() || !problem_.scores.only_scales() ||
           problem_.adds_mask() || problem_.dropout.drops() || problem_.is_packed() ||
           holds_codes(problem_.k) || holds_codes(problem_.v);
  }

  /// As on Hopper, each key is read once. Another number of sides would give other bits.
  void add_portable_latent(AttentionPlan plan) {
    plan.shares_stages = true;
    plan.depth = round_up(problem_.depth, 16);
    plan.width = round_up(plan.depth, 64);
    plan.keys = 32;
    plan.pack = heads_to_pack(problem_.group());
    const std::int64_t all_rows = problem_.queries * plan.pack;
    add_latent_tile(plan, 16, 4);
    if (all_rows > 16) add_latent_tile(plan, 32, 4);
    if (all_rows > 32 && !problem_.batch_invariant) add_latent_tile(plan, 64, 2);
  }

  void add_latent_tile(AttentionPlan plan, int rows, int sides) {
    plan.rows = rows;
    plan.warps = rows / 16;
    plan.sides = sides;
    plan.value_depth = round_up(ceil_div(problem_.value_depth, sides), 64);
    const int stage_bytes = plan.keys * 2 * plan.width;
    const int other_bytes = rows * (2 * plan.width + 4 * sides * plan.keys);
    // The smallest tile leaves room for a second block, where a card has that much.
    plan.stages = std::min((gpu_.shared_bytes - other_bytes) / stage_bytes, rows == 16 ? 2 : 3);
    plan.shared_bytes = other_bytes + plan.stages * stage_bytes;
    if (plan.stages >= 2 && plan.value_depth <= 256 && sides * plan.value_depth <= plan.width)
      add_splits(plan);
  }

  void add_halves(AttentionPlan plan) {
    plan.depth = round_up(problem_.depth, 16);
    // Wider values take several tiles, each of which finds the scores again.
    plan.value_depth = round_up(even_part(problem_.value_depth, 256), 16);
    const int widest = std::max(plan.depth, plan.value_depth);
    plan.width = widest <= 64 || plan.depth > 256 ? 64 : 128;
    plan.keys = 64;
    plan.rows = 64;
    const bool hopper_has_large_tiles = has_packed_cache(problem_) && !plans.empty();
    add_portable(plan);
    if (hopper_has_large_tiles) return;
    plan.rows = 128;
    if ((plan.depth > 128 || has_extras()) && plan.value_depth > 64) plan.keys = 32;
    if (problem_.batch_invariant && plan.keys != invariant_keys) return;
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
    // Few rows wait for memory. Many, and codes to be widened, gain more from room for another
    // block.
    const bool has_few_rows = problem_.queries * problem_.group() <= 64;
    const int wanted = has_few_rows && !plan.widens ? 5 : has_few_rows || plan.width == 64 ? 3 : 2;
    plan.stages = std::min((consumer_shared_bytes - other_bytes) / (plan.keys * row_bytes), wanted);
    plan.shared_bytes = other_bytes + plan.stages * plan.keys * row_bytes;
    plan.pack = heads_to_pack(problem_.group());
    if (plan.stages >= 2) add_splits(plan);
  }

  void add_splits(AttentionPlan plan) {
    const AttentionGrid grid(problem_, plan, gpu_);
    if (grid.tiles > grid_limit || grid.kinds.count() > grid_limit) return;
    plans.push_back(plan);
    if (problem_.batch_invariant) return;
    if (problem_.is_packed()) {
      plan.splits = 2;
      if (has_packed_cache(problem_) && problem_.keys >= 2 * kernels::least_split_keys)
        plans.push_back(plan);
      return;
    }
    // Sequences of unknown lengths need many small tiles to balance.
    for (const double waves : {0.5, 1.0, 2.0, 3.0, 4.0, 8.0}) {
      const auto target =
          static_cast<std::int64_t>(waves * running_blocks(plan, gpu_) / grid.tiles);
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
  if (loop == Loop::hopper) return {32 * warps * sides + (widens ? 256 : 128), shared_bytes};
  if (shares_stages) return {32 * warps * sides, shared_bytes, warps == 1 ? 2 : 1};
  const int most_accumulators = widens && stages == 3 && depth <= 128 ? 96 : 64;
  return {32 * warps, shared_bytes,
          is_half(element) && accumulators_per_thread() <= most_accumulators ? 3 : 2};
}

AttentionGrid::AttentionGrid(const AttentionProblem& problem, const AttentionPlan& plan,
                             const GpuProperties& gpu)
    : units(problem.entries() * problem.query_heads / plan.pack),
      shares(problem.is_packed() && plan.splits > 1
                 ? static_cast<int>(std::max<std::int64_t>(
                       std::int64_t{plan.splits} * running_blocks(plan, gpu) / units, 1))
                 : 0),
      row_tiles(most_tiles(problem, problem.queries * plan.pack, plan.rows) + shares),
      value_tiles(ceil_div(problem.value_depth, plan.sides * plan.value_depth)),
      blocks(ceil_div<std::int64_t>(problem.keys, plan.keys)),
      tiles(real(units * row_tiles) * real(value_tiles * (problem.is_packed() ? 1 : plan.splits))),
      kinds(problem, {plan.rows, plan.keys, plan.pack}) {}

bool copies_vectors(const AttentionProblem& problem, DType element) {
  const DType cache = is_half(element) && holds_codes(problem.k) ? problem.k.dtype : element;
  return has_vectors(problem.q, problem.depth, element) &&
         has_vectors(problem.k, problem.depth, cache) &&
         has_vectors(problem.v, problem.value_depth, cache);
}

Arithmetic float_arithmetic(const AttentionProblem& problem, const GpuProperties& gpu) {
  if (problem.precision == Precision::tf32) return Arithmetic::tf32;
  return gpu.is_consumer() ? Arithmetic::fma : Arithmetic::split;
}

HeadsMap query_map(const AttentionProblem& p, const AttentionPlan& plan) {
  if (!p.is_packed()) return {p.q, {p.batch, p.query_heads, p.queries, p.depth}, plan.rows, false};
  // A box then holds a pack of heads for each of its layers, which are queries.
  const Heads layers{p.q.data, p.q.dtype, p.q.row_stride, 0, p.q.head_stride, p.q.column_stride};
  return {layers, {p.queries, 1, p.query_heads, p.depth}, plan.pack, false};
}

HeadsMap cache_map(const AttentionProblem& p, const Heads& array, int columns, int block_keys) {
  if (!p.is_paged()) {
    return {array, {p.entries(), p.key_heads, p.keys, columns}, block_keys, has_own_lengths(p)};
  }
  // A box lies within a page, and its rows are then a power of two.
  const auto box_rows = static_cast<int>(std::gcd(p.page_size, block_keys & -block_keys));
  return {array, {p.pages, p.key_heads, p.page_size, columns}, box_rows, true};
}

bool is_uneven(const AttentionProblem& problem) {
  return problem.has_mask() || has_own_lengths(problem) ||
         problem.visibility(problem.mean_sequence()).hides_any();
}

std::string to_string(const AttentionPlan& plan) {
  std::string text = plan.loop == Loop::hopper ? "hopper " : "portable ";
  text += std::to_string(plan.rows) + "x" + std::to_string(plan.keys);
  if (plan.copies) text += " copies";
  if (plan.cluster > 1) text += " cluster";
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
