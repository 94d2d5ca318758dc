#include "cuda/attention/gradient_plan.h"

#include <algorithm>

#include "wootz/error.h"
#include "wootz/kernels/attention/gradient_params.h"

namespace wootz::detail::cuda {
namespace {

/// Of an average tile, before any split.
double mean_gradient_steps(const AttentionProblem& p, const GradientPass& pass) {
  const kernels::Visibility seen = p.visibility(p.mean_sequence());
  const int rows = pass.owns_keys ? seen.keys : seen.queries;
  const std::int64_t tiles = ceil_div(rows, pass.rows);
  const std::int64_t samples = std::min<std::int64_t>(tiles, 64);
  double steps = 0;
  for (std::int64_t i = 0; i < samples; ++i) {
    const auto begin = static_cast<int>((2 * i + 1) * tiles / (2 * samples) * pass.rows);
    const kernels::Interval own = kernels::Interval{begin, begin + pass.rows}.within(rows);
    const kernels::Interval blocks =
        (pass.owns_keys ? seen.queries_of_any(own) : seen.keys_of_any(own)).blocks(pass.streamed);
    steps += (blocks.end - blocks.begin) / real(samples);
  }
  return steps * real(pass.owns_keys ? p.group() : 1);
}

class GradientCandidates {
 public:
  GradientCandidates(const AttentionBackwardProblem& problem, const GpuProperties& gpu)
      : b_(problem), gpu_(gpu) {
    const DType dtype = p_.q.dtype;
    if (is_half(dtype) && dtype == p_.k.dtype && dtype == p_.v.dtype && dtype == b_.d_out.dtype) {
      const int width = std::max(p_.depth, p_.value_depth) <= 64 ? 64 : 128;
      if (gpu.hopper) add_hopper({.loop = Loop::hopper, .element = dtype, .width = width});
      add_portable({.element = dtype, .width = width});
    } else {
      add_portable({.arithmetic = float_arithmetic(p_, gpu), .width = 64});
    }
  }

  std::vector<GradientPlan> plans;

 private:
  /// The passes that find the wanted gradients, with dK and dV in one if `joins`.
  std::vector<GradientPass> wanted_passes(bool joins) const {
    const bool wants_k = b_.d_k.data != nullptr;
    const bool wants_v = b_.d_v.data != nullptr;
    std::vector<GradientPass> passes;
    if (wants_k) passes.push_back({.owns_keys = true, .finds_values = wants_v && joins});
    if (wants_v && !(wants_k && joins)) {
      passes.push_back({.owns_keys = true, .finds_scoring = false, .finds_values = true});
    }
    if (b_.d_q.data != nullptr) passes.emplace_back();
    return passes;
  }

  int terms_bytes(const GradientPass& pass) const {
    const int arrays = 2 + (p_.adds_mask() ? 1 : 0) + (p_.dropout.drops() ? 1 : 0);
    return 32 + (pass.owns_keys ? 4 * arrays * pass.streamed : 0);
  }

  bool tma_reads() const {
    for (const bool is_keys : {false, true}) {
      for (const bool is_scoring : {false, true}) {
        if (!side_map(p_, {b_, is_keys}, is_scoring, 128).stack.fits_tensor_map()) return false;
      }
    }
    return p_.batch * p_.query_heads * p_.queries > 0 && p_.keys > 0;
  }

  /// Returns whether a step of `streamed` rows fits in the registers and in shared memory.
  bool fit_hopper(const GradientPlan& plan, GradientPass& pass, int streamed) const {
    pass.rows = 128;
    pass.streamed = streamed;
    const int sums =
        (pass.finds_scoring ? plan.depth : 0) + (pass.finds_values ? plan.value_depth : 0);
    const int registers = sums / 2 + (pass.finds_scoring ? streamed : streamed * 3 / 4);
    if (registers > (is_plain_ ? 192 : 176) || (!is_plain_ && streamed > 64)) return false;
    const int row_bytes = 2 * (round_up(plan.depth, 64) + round_up(plan.value_depth, 64));
    const int exchange_bytes = 4 * pass.rows * streamed + 4 * kernels::query_sum_floats;
    const int fixed = 128 + pass.rows * row_bytes + (pass.sums_queries ? exchange_bytes : 0);
    const int stage = streamed * row_bytes + terms_bytes(pass);
    pass.stages = std::min((gpu_.shared_bytes - fixed) / stage, 3);
    pass.shared_bytes = round_up(fixed + pass.stages * stage, 1024);
    return pass.stages >= 2;
  }

  void add_hopper(GradientPlan plan) {
    // The kinds of a mask's blocks are for blocks that start with the array.
    const bool moves_mask = p_.has_mask() && has_own_lengths(p_);
    if (std::max(p_.depth, p_.value_depth) > 256 || moves_mask || !tma_reads()) return;
    plan.depth = *std::ranges::lower_bound(hopper_head_sizes, p_.depth);
    plan.value_depth = *std::ranges::lower_bound(hopper_head_sizes, p_.value_depth);
    plan.passes = wanted_passes(plan.depth + plan.value_depth <= 256);
    for (GradientPass& pass : plan.passes) {
      const auto fits = [&](int streamed) { return fit_hopper(plan, pass, streamed); };
      if (!std::ranges::any_of(std::array{128, 64, 48, 32}, fits)) return;
    }
    add_splits(plan);
    if (fuse(plan) && fit_hopper(plan, plan.passes[0], plan.summed_queries())) add_splits(plan);
  }

  /// Lets the pass over the keys add up dQ too, in whatever order its blocks come, if it may.
  bool fuse(GradientPlan& plan) const {
    if (b_.deterministic || b_.d_q.data == nullptr || b_.d_k.data == nullptr || plan.depth > 128) {
      return false;
    }
    plan.passes.pop_back();
    plan.passes[0].sums_queries = true;
    return true;
  }

  bool fit_portable(const GradientPlan& plan, GradientPass& pass, int rows, int streamed) const {
    pass.rows = rows;
    pass.streamed = streamed;
    const int row_bytes = 2 * plan.width * static_cast<int>(size_of(plan.element));
    const int chunks = ceil_div(std::max(plan.depth, plan.value_depth), plan.width);
    const int rooms = is_half(plan.element) ? 8 : 4 * rows * streamed;
    const int exchange_bytes = pass.sums_queries ? 2 * rows * streamed : 0;
    const int fixed =
        rows * chunks * row_bytes + exchange_bytes + round_up(rooms + 2 * terms_bytes(pass), 1024);
    // A block of eight warps has the multiprocessor to itself.
    const int room = rows > 64 ? gpu_.shared_bytes : consumer_shared_bytes;
    pass.stages = std::min((room - fixed) / (streamed * row_bytes), 3);
    pass.shared_bytes = fixed + pass.stages * streamed * row_bytes;
    return pass.stages >= 2;
  }

  void add_portable(GradientPlan plan) {
    plan.depth = round_up(p_.depth, is_half(plan.element) ? 16 : 8);
    plan.value_depth = round_up(p_.value_depth, is_half(plan.element) ? 16 : 8);
    plan.passes = wanted_passes(true);
    for (GradientPass& pass : plan.passes) {
      const bool is_light = plan.width == 64 || !(pass.finds_scoring && pass.finds_values);
      const int most = is_half(plan.element) && is_light && is_plain_ ? 64 : 32;
      const auto fits = [&](int rows) {
        return fit_portable(plan, pass, rows, most) || fit_portable(plan, pass, rows, 32) ||
               fit_portable(plan, pass, rows, 16);
      };
      if (!std::ranges::any_of(std::array{64, 32, 16}, fits)) return;
    }
    add_splits(plan);
    const bool is_one_chunk =
        round_up(plan.depth, 64) == plan.width && plan.value_depth <= plan.width;
    if (!is_half(plan.element) || !is_one_chunk || !fuse(plan)) return;
    GradientPass& pass = plan.passes[0];
    for (const int rows : {128, 64}) {
      // A warp's part of dQ is at least 32 by 16.
      if ((is_plain_ && fit_portable(plan, pass, rows, 64)) ||
          (rows <= plan.width && fit_portable(plan, pass, rows, 32))) {
        add_splits(plan);
      }
    }
  }

  /// A few key heads, or a few keys for many queries, have too few tiles to fill the card.
  void add_splits(GradientPlan plan) {
    for (const GradientPass& pass : plan.passes) {
      const GradientGrid grid(b_, plan, pass);
      if (grid.tiles() > grid_limit || grid.kinds.count() > grid_limit) return;
    }
    plans.push_back(plan);
    for (GradientPass& pass : plan.passes) {
      const double tiles = std::max(GradientGrid(b_, plan, pass).tiles(), 1.0);
      const double filling = 2 * plan.block(pass).resident_blocks * gpu_.multiprocessors / tiles;
      pass.splits = static_cast<int>(
          std::clamp(std::min(filling, mean_gradient_steps(p_, pass) / 2), 1.0, 64.0));
      plan.splits = std::max(plan.splits, pass.splits);
    }
    if (plan.splits > 1) plans.push_back(plan);
  }

  const AttentionBackwardProblem& b_;
  const AttentionProblem& p_ = b_.forward;
  const GpuProperties& gpu_;
  bool is_plain_ = has_plain_scores(p_);
};

}  // namespace

Block GradientPlan::block(const GradientPass& pass) const {
  if (loop == Loop::hopper) return {384, pass.shared_bytes};
  return pass.rows > 64 ? Block{256, pass.shared_bytes} : Block{128, pass.shared_bytes, 2};
}

GradientSide::GradientSide(const AttentionBackwardProblem& problem, bool is_keys)
    : scoring(is_keys ? problem.forward.k : problem.forward.q),
      weighing(is_keys ? problem.forward.v : problem.d_out),
      heads(is_keys ? problem.forward.key_heads : problem.forward.query_heads),
      rows(is_keys ? problem.forward.keys : problem.forward.queries) {}

GradientGrid::GradientGrid(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                           const GradientPass& pass)
    : kinds(problem.forward, pass.owns_keys ? ScoreTile{pass.streamed, pass.rows}
                                            : ScoreTile{pass.rows, pass.streamed}) {
  const AttentionProblem& p = problem.forward;
  const GradientSide own(problem, pass.owns_keys);
  const int columns =
      std::max(pass.finds_scoring ? p.depth : 0, pass.finds_values ? p.value_depth : 0);
  column_parts = plan.loop == Loop::hopper ? 1 : ceil_div(columns, plan.width);
  units = p.entries() * own.heads * pass.splits * column_parts;
  // Tiles that end with a sequence need one more to reach the end of its array.
  const bool overhangs = plan.aligns_ends(p) && pass.owns_keys && !p.is_packed();
  row_tiles = most_tiles(p, own.rows, pass.rows) + (overhangs ? 1 : 0);
}

HeadsMap side_map(const AttentionProblem& p, const GradientSide& side, bool is_scoring,
                  int box_rows) {
  return {is_scoring ? side.scoring : side.weighing,
          {p.entries(), side.heads, side.rows, is_scoring ? p.depth : p.value_depth},
          box_rows,
          has_own_lengths(p)};
}

std::string to_string(const GradientPlan& plan) {
  std::string text = plan.loop == Loop::hopper ? "hopper" : "portable";
  for (const GradientPass& pass : plan.passes) {
    text += join(" ", pass.owns_keys && pass.finds_scoring ? "k" : "", pass.finds_values ? "v" : "",
                 !pass.owns_keys || pass.sums_queries ? "q" : "", pass.rows, "x", pass.streamed);
  }
  return plan.splits > 1 ? join(text, " splits=", plan.splits) : text;
}

std::vector<GradientPlan> candidate_plans(const AttentionBackwardProblem& problem,
                                          const GpuProperties& gpu) {
  const AttentionProblem& p = problem.forward;
  std::vector<GradientPlan> plans = GradientCandidates(problem, gpu).plans;
  const double row_tiles = real(p.entries() * p.query_heads) * std::ceil(real(p.queries) / 32);
  const double mask_tiles = problem.d_mask.data ? row_tiles * std::ceil(real(p.keys) / 32) : 0;
  if (!plans.empty() && std::max(row_tiles, mask_tiles) < grid_limit) return plans;
  throw ValueError(
      "attention's backward pass: on a GPU, each gradient and the mask must have under 2^31 tiles; "
      "split the call");
}

double estimate_microseconds(const AttentionBackwardProblem& problem, const GradientPlan& plan,
                             const GpuProperties& gpu) {
  const AttentionProblem& p = problem.forward;
  const bool is_hopper = plan.loop == Loop::hopper;
  // Of a multiprocessor, in a microsecond.
  const double multiplications = (is_hopper               ? 2.4e6
                                  : is_half(plan.element) ? 1.1e6
                                                          : 1.2e5) *
                                 gpu.mma_speed();
  double time = 0;
  for (const GradientPass& pass : plan.passes) {
    const GradientGrid grid(problem, plan, pass);
    const int own_columns =
        (pass.finds_scoring ? plan.depth : 0) + (pass.finds_values ? plan.value_depth : 0);
    // Atomic additions cost the same for each step, however many keys it has.
    const double query_columns = plan.depth * (is_hopper ? 1 : 1 + 64.0 / pass.rows);
    const double columns = plan.depth + (pass.finds_scoring ? plan.value_depth : 0) +
                           own_columns / real(grid.column_parts) +
                           (pass.sums_queries ? query_columns : 0);
    const double step = pass.rows * pass.streamed * (columns + 40) / multiplications;
    const double tile = (is_hopper ? 3 : 1) + step * mean_gradient_steps(p, pass) / pass.splits;
    const double waves = grid.tiles() / gpu.multiprocessors;
    // Where tiles differ, the longest takes about twice as long as the mean.
    time += 3 + tile * (is_uneven(p) ? std::max(waves + 0.2, 2.0) : std::ceil(waves));
    double floats = pass.splits > 1 ? grid.tiles() * pass.rows * own_columns : 0;
    if (pass.sums_queries) {
      floats +=
          real(p.entries() * p.query_heads * query_sum_blocks(p, plan)) * kernels::query_sum_floats;
    }
    time += (floats > 0 ? 4 : 0) + 12 * floats / gpu.memory_bytes_per_microsecond;
  }
  return time;
}

}  // namespace wootz::detail::cuda
