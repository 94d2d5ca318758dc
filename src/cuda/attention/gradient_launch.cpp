#include "cuda/attention/gradient_source.h"
#include "cuda/attention/sums.h"
#include "cuda/operators.h"
#include "wootz/kernels/attention/gradient_params.h"

namespace wootz::detail::cuda {
namespace {

/// The launches of one backward call.
class GradientCall {
 public:
  GradientCall(const AttentionBackwardProblem& problem, const GradientPlan& plan, Queue& queue)
      : b_(problem), plan_(plan), queue_(queue) {}

  void enqueue() {
    const bool sums = std::ranges::any_of(plan_.passes, &GradientPass::sums_queries);
    if (sums) reserve_query_sums();
    // Without a pass over the queries, the sinks still need to know which lie in a sequence.
    const int rows = sums ? plan_.summed_queries() : 128;
    const GradientPass rounding{.rows = rows, .streamed = rows};
    const bool lists = sums || b_.d_sinks.data != nullptr;
    kernels::TileList* const list =
        lists ? list_for(rounding, sums ? b_.d_q : Heads{}, {}) : nullptr;
    find_terms(list);
    for (const GradientPass& pass : plan_.passes) run_pass(pass);
    if (const GradientGrid grid(b_, plan_, rounding); sums && grid.tiles() > 0) {
      const kernels::GradientParams params{
          rules_, schedule_of(rounding, grid, list), {head_array(b_.d_q), {}}, query_sums_};
      queue_.launch([&] { return round_query_sums_text(b_, plan_); }, {256},
                    grid.units * grid.row_tiles, params);
    }
    if (b_.d_mask.data != nullptr) find_mask_gradient();
    if (b_.d_sinks.data != nullptr) sum_sink_terms();
  }

 private:
  kernels::GradientRules make_rules() {
    const std::int64_t entry = p_.query_heads * p_.queries;
    std::byte* const terms = queue_.scratch(p_.entries() * entry * sizeof(kernels::QueryTerms));
    return {.queries = static_cast<int>(p_.queries),
            .keys = static_cast<int>(p_.keys),
            .left = p_.left,
            .right = p_.right,
            .depth = p_.depth,
            .value_depth = p_.value_depth,
            .lengths = integer_array(p_.lengths),
            .mask = head_array(p_.mask),
            .terms = {terms, p_.is_packed() ? 0 : entry, p_.queries, 1, 0},
            .scores = p_.scores,
            .dropout = p_.dropout};
  }

  void reserve_query_sums() {
    const std::int64_t head = query_sum_blocks(p_, plan_) * kernels::query_sum_floats;
    query_sum_floats_ = p_.entries() * p_.query_heads * head;
    query_sums_ = {queue_.scratch(4 * query_sum_floats_),
                   p_.is_packed() ? 0 : p_.query_heads * head, head, kernels::query_sum_floats, 1};
  }

  /// Also clears the rows of the pass's results that lie outside every sequence.
  kernels::TileList* list_for(const GradientPass& pass, const Heads& scoring, const Heads& values) {
    if (!p_.is_packed()) return nullptr;
    const std::int64_t heads = GradientSide(b_, pass.owns_keys).heads * pass.splits;
    const std::array cleared{packed_rows(scoring, heads, p_.depth),
                             packed_rows(values, heads, p_.value_depth)};
    return list_tiles(p_, {pass.owns_keys, pass.rows, 1, cleared}, queue_);
  }

  void find_terms(const kernels::TileList* list) {
    const auto row_tiles = ceil_div<std::int64_t>(p_.queries, kernels::find_terms_rows);
    const std::int64_t blocks = p_.entries() * p_.query_heads * row_tiles;
    if (blocks == 0) return;
    const kernels::FindTermsParams params{rules_,
                                          head_array(p_.out),
                                          head_array(b_.d_out),
                                          head_array(p_.lse),
                                          head_array(b_.d_lse),
                                          head_array(p_.sinks),
                                          divisor(row_tiles),
                                          divisor(p_.query_heads),
                                          list,
                                          static_cast<float*>(query_sums_.data),
                                          query_sum_floats_};
    queue_.launch([&] { return find_terms_text(b_); }, {kernels::find_terms_threads}, blocks,
                  params);
  }

  /// What a section's tiles stream, and the sums that they add to, stay in L2.
  kernels::GradientSchedule schedule_of(const GradientPass& pass, const GradientGrid& grid,
                                        kernels::TileList* list) const {
    const kernels::Sequence mean = p_.mean_sequence();
    // The longest packed sequences hold most of the work.
    const std::int64_t rows =
        std::int64_t{pass.owns_keys ? mean.queries : mean.keys} * (p_.is_packed() ? 4 : 1);
    const std::int64_t row_bytes = (p_.depth + p_.value_depth) * size_of(plan_.element) +
                                   (pass.sums_queries ? 4 * p_.depth : 0);
    const std::int64_t heads =
        queue_.gpu.l2_bytes / 3 / std::max<std::int64_t>(rows * row_bytes, 1);
    const std::int64_t sharers =
        grid.column_parts * (pass.owns_keys ? 1 : p_.group() * pass.splits);
    // A section that leaves multiprocessors to the next one gains nothing by being small.
    const std::int64_t filling = ceil_div<std::int64_t>(queue_.gpu.multiprocessors, grid.row_tiles);
    kernels::TileOrder order =
        tile_order(grid.units, grid.row_tiles, std::max(heads * sharers, filling));
    order.list = list;
    return {.order = order,
            .column_parts = divisor(grid.column_parts),
            .splits = divisor(pass.splits),
            .heads = divisor(GradientSide(b_, pass.owns_keys).heads),
            .group = divisor(p_.group()),
            .kinds = {}};
  }

  void run_pass(const GradientPass& pass) {
    const Heads scoring = !pass.finds_scoring ? Heads{} : pass.owns_keys ? b_.d_k : b_.d_q;
    const Heads values = pass.finds_values ? b_.d_v : Heads{};
    if (pass.splits == 1) return launch_loop(pass, scoring, values);
    const GradientSide own(b_, pass.owns_keys);
    const auto shape_of = [&](const Heads& gradient, int columns) {
      return HeadsShape{p_.entries(), own.heads, own.rows, gradient.data != nullptr ? columns : 0};
    };
    const SplitArray scoring_parts(shape_of(scoring, p_.depth), pass.splits, queue_);
    const SplitArray value_parts(shape_of(values, p_.value_depth), pass.splits, queue_);
    launch_loop(pass, scoring_parts.parts, value_parts.parts);
    if (pass.finds_scoring) scoring_parts.add_up(scoring, shape_of(scoring, p_.depth), queue_);
    if (pass.finds_values) value_parts.add_up(values, shape_of(values, p_.value_depth), queue_);
  }

  void launch_loop(const GradientPass& pass, const Heads& scoring, const Heads& values) {
    kernels::TileList* const list = list_for(pass, scoring, values);
    const GradientGrid grid(b_, plan_, pass);
    const std::int64_t blocks = grid.units * grid.row_tiles;
    if (blocks == 0) return;
    kernels::GradientParams loop{rules_,
                                 schedule_of(pass, grid, list),
                                 {head_array(scoring), head_array(values)},
                                 query_sums_};
    if (p_.query_heads == 0) loop.rules.queries = 0;  // The keys then meet nothing.
    if (p_.has_mask()) {
      loop.schedule.kinds = grid.kinds.classify(p_, queue_.scratch(grid.kinds.bytes()), queue_);
    }
    const auto describe = [&] { return gradient_loop_text(b_, plan_, pass, scoring, values); };
    if (plan_.loop == Loop::portable) {
      const kernels::GradientLoopParams<kernels::HeadArray> params{
          arrays_of(pass.owns_keys), arrays_of(!pass.owns_keys), loop};
      return queue_.launch(describe, plan_.block(pass), blocks, params);
    }
    const kernels::GradientLoopParams<kernels::MappedHeads> params{
        maps_of(pass.owns_keys, pass.rows), maps_of(!pass.owns_keys, pass.streamed), loop};
    queue_.launch(describe, plan_.block(pass), blocks, params);
  }

  kernels::Operands<kernels::HeadArray> arrays_of(bool is_keys) const {
    const GradientSide side(b_, is_keys);
    return {head_array(side.scoring), head_array(side.weighing)};
  }

  kernels::Operands<kernels::MappedHeads> maps_of(bool is_keys, int box_rows) const {
    const GradientSide side(b_, is_keys);
    return {side_map(p_, side, true, box_rows).encode(),
            side_map(p_, side, false, box_rows).encode()};
  }

  void find_mask_gradient() {
    const Heads& d_mask = b_.d_mask;
    const std::array strides{d_mask.batch_stride, d_mask.head_stride, d_mask.row_stride,
                             d_mask.column_stride};
    const Dims scores{p_.batch, p_.query_heads, p_.queries, p_.keys};
    const Dims tile{1, 1, mask_gradient_rows, mask_gradient_keys};
    kernels::MaskGradientParams params{};
    Dims shape = scores;
    Dims unfolded = scores;  // The rows or the columns of a tile are added up afterwards.
    std::int64_t tiles = 1;
    params.turns = 1;
    for (int axis = 0; axis < 4; ++axis) {
      const std::int64_t count = ceil_div(scores[axis], tile[axis]);
      if (strides.at(axis) != 0) {
        params.owned[axis] = divisor(count);
        tiles *= count;
        continue;
      }
      params.summed[axis] = divisor(count);
      params.turns *= count;
      shape[axis] = 1;
      unfolded[axis] = std::clamp<std::int64_t>(scores[axis], 1, tile[axis]);
    }
    const auto splits = static_cast<int>(std::max<std::int64_t>(
        std::min<std::int64_t>(4 * queue_.gpu.multiprocessors / tiles, params.turns), 1));
    std::optional<SplitArray> parts;
    if (splits > 1 || unfolded != shape) {
      parts.emplace(HeadsShape{unfolded[0], unfolded[1], unfolded[2], unfolded[3]}, splits, queue_);
    }
    const Heads& out = parts ? parts->parts : d_mask;
    params.rules = rules_;
    params.queries = arrays_of(false);
    params.keys = arrays_of(true);
    params.splits = divisor(splits);
    params.group = divisor(p_.group());
    params.out = head_array(out);
    params.out_rows = static_cast<int>(unfolded[2]);
    params.out_columns = static_cast<int>(unfolded[3]);
    const auto describe = [&] {
      return mask_gradient_text(b_, plan_, out.dtype, has_aligned_runs(out, unfolded[3], 4));
    };
    const auto row_bytes = static_cast<int>(2 * plan_.width * size_of(plan_.element));
    queue_.launch(describe, {128, (mask_gradient_rows + mask_gradient_keys) * row_bytes, 2},
                  tiles * splits, params);
    if (parts) parts->add_up(d_mask, {shape[0], shape[1], shape[2], shape[3]}, queue_);
  }

  void sum_sink_terms() {
    constexpr std::int64_t floats = sizeof(kernels::QueryTerms) / sizeof(float);
    auto* const terms = static_cast<kernels::QueryTerms*>(rules_.terms.data);
    const Heads from{.data = terms != nullptr ? &terms->d_sink : nullptr,
                     .head_stride = floats * rules_.terms.head_stride};
    sum_terms(from, {{p_.entries(), p_.queries}, {floats * rules_.terms.batch_stride, floats}},
              b_.d_sinks, {1, p_.query_heads, 1, 1}, queue_);
  }

  const AttentionBackwardProblem& b_;
  const AttentionProblem& p_ = b_.forward;
  const GradientPlan& plan_;
  Queue& queue_;
  const kernels::GradientRules rules_ = make_rules();
  kernels::HeadArray query_sums_ = {};
  std::int64_t query_sum_floats_ = 0;
};

}  // namespace

void enqueue(const AttentionBackwardProblem& problem, const GradientPlan& plan, Queue& queue) {
  GradientCall(problem, plan, queue).enqueue();
}

void attention_backward(const AttentionBackwardProblem& problem, const Context& context) {
  run_planned(problem, problem.forward.device, context);
}

}  // namespace wootz::detail::cuda
