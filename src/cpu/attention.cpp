// Leads each task's rows through its blocks of keys, and merges the parts of a split.

#include "cpu/attention.h"

#include <cmath>
#include <utility>

#include "cpu/attention_keys.h"
#include "cpu/attention_plan.h"
#include "cpu/prefetch.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// Taller tiles hardly notice the wait for their keys, and have no room in L2 for the next block.
constexpr Index most_rows_that_prefetch = 2 * strip_rows;

/// The scale can wait until the maximum is subtracted if it is all that happens to the products,
/// keeps their order, and is of a size that makes nothing overflow.
float score_unit_of(const AttentionProblem& p, float scale) {
  const bool only_scales = p.scores.only_scales() && p.mask.data == nullptr && !p.batch_invariant;
  return only_scales && scale >= 0x1p-32F && scale <= 1 ? scale : 1.0F;
}

float head_scale(const Heads& scales, Index head) {
  return scales.data != nullptr ? *static_cast<float*>(address_of(scales, {0, head, 0})) : 1.0F;
}

/// One call. Each worker has its packed operands, and each worker and each slot has a tile's state.
class AttentionRun {
 public:
  AttentionRun(const AttentionProblem& problem, const AttentionPlan& plan)
      : p_(problem), plan_(plan), kernels_(*plan.kernels) {
    for (const KeySplit& split : plan.splits) most_parts_ = std::max(most_parts_, split.size());
    parts_.resize(plan.workers * (most_parts_ + 1));
  }

  /// The heads take turns with each block of keys, unless a step takes them all.
  void run_task(const AttentionTask& task, int worker) {
    const Index heads = plan_.task_heads;
    QueryTile tiles[most_task_heads];
    Range keys;
    for (Index i = 0; i < heads; ++i) {
      tiles[i] = tile_of(for_head(task, i), worker);
      keys = keys.hull(find_keys(for_head(task, i), tiles[i]));
    }
    // A key's lane decides its place in the sums, and must not depend on the other rows.
    if (p_.batch_invariant && !keys.empty()) keys.begin -= keys.begin % plan_.block_keys;
    // Such a step must find each band of keys in one page.
    const Index grain = plan_.step_heads > 1 ? stream_k : 1;
    KeyWalk walk(p_, {task.batch, task.key_head, task.sequence.first_key}, keys, plan_.block_keys,
                 grain);
    KeyBlock blocks[2];
    KeyBlock* block = &blocks[0];
    KeyBlock* next = &blocks[1];
    walk.next(*block);
    // Rows without keys meet one empty block.
    for (Turn turn{.is_first = true}; !turn.is_last; turn.is_first = false) {
      turn.is_last = walk.is_done();
      for (Index head = 0; head < heads; head += plan_.step_heads, std::swap(block, next)) {
        head + plan_.step_heads < heads ? list_next_head(*block, *next) : walk.next(*next);
        attend(for_head(task, head), tiles + head, *block, *next, turn);
      }
    }
  }

  void merge(const KeySplit& split, int worker) {
    const std::span parts(&parts_[worker * (most_parts_ + 1)], split.size() + 1);
    for (Index head = 0; head < plan_.task_heads; ++head) {
      const AttentionTask first = for_head(plan_.tasks[split.begin], head);
      const QueryTile tile = tile_of(first, worker);
      const float factor = value_factor(first);
      each_row(first, {0, first.rows.size()}, [&](Index row, const RowIndex& index) {
        for (Index i = 0; i < split.size(); ++i) {
          parts[i] = partial(tile, row, i * plan_.task_heads);
          float* const sums = static_cast<float*>(parts[i].accumulators.data);
          for (Index j = 0; factor != 1.0F && j < p_.value_depth; ++j) sums[j] *= factor;
        }
        parts.back() = sink_of(index);
        merge_row(kernels_, parts, p_.value_depth, tile.k, row_of(p_.out, index),
                  address_of(p_.lse, index));
      });
    }
  }

 private:
  /// Where a block lies among those of its task.
  struct Turn {
    bool is_first = false;
    bool is_last = false;
  };

  Index words(Index elements) const { return ceil_div(elements, kernels_.word_depth); }

  static AttentionTask for_head(AttentionTask task, Index head) {
    task.key_head += head;
    return task;
  }

  QueryTile tile_of(const AttentionTask& task, int worker) {
    kernels::ScoreOptions options = p_.scores;
    options.scale *= head_scale(p_.k_scales, task.key_head);
    const Index head = task.key_head % plan_.task_heads;
    const Index owner = task.slot >= 0 ? plan_.workers + task.slot : worker;
    const Index state = owner * plan_.task_heads + head;
    float* const q = memory_ + worker * worker_words_;
    float* const k = q + plan_.task_heads * q_words_;
    float* const scores = k + k_words_ + v_words_ + head % plan_.step_heads * scores_words_;
    float* const accumulators = memory_ + plan_.workers * worker_words_ + state * state_words_;
    return {.depth = p_.depth,
            .value_depth = p_.value_depth,
            .options = options,
            .score_unit = score_unit_of(p_, options.scale),
            .dropout = p_.dropout,
            .mask_dtype = p_.mask.dtype,
            .mask_stride = p_.mask.column_stride,
            .rows = &rows_[state * rows_stride_],
            .q = q + head * q_words_,
            .q_round_stride = stored_rows_ * a_stride_,
            .k = k,
            .v = k + k_words_,
            .block_keys = plan_.block_keys,
            .scores = {scores, a_stride_},
            .accumulators = {accumulators, accumulators_stride_}};
  }

  RowIndex index_of(const AttentionTask& task, Index row) const {
    const Index position = task.rows.begin + row;
    return {task.batch, task.key_head * group_ + position % group_,
            task.sequence.first_query + position / group_};
  }

  /// Calls `body(row, index)` for each of `rows`, without dividing for each.
  void each_row(const AttentionTask& task, Range rows, const auto& body) const {
    const Index first_head = task.key_head * group_;
    RowIndex index = index_of(task, rows.begin);
    for (Index row = rows.begin; row < rows.end; ++row) {
      body(row, index);
      if (++index.head == first_head + group_) index = {index.batch, first_head, index.row + 1};
    }
  }

  /// Returns the keys that any of the rows sees.
  Range find_keys(const AttentionTask& task, const QueryTile& tile) const {
    const Index first_head = task.key_head * group_;
    Range all;
    each_row(task, {0, task.rows.size()}, [&](Index row, const RowIndex& index) {
      const void* const mask = address_of(p_.mask, index);
      const Index query = index.row - task.sequence.first_query;
      Range keys = window_of(p_, task.sequence, {query, query + 1}).within(task.keys);
      if (mask != nullptr) {
        const bool repeats = row > 0 && p_.mask.head_stride == 0 && index.head != first_head;
        keys = repeats ? tile.rows[row - 1].keys : trim_hidden(p_.mask, mask, keys);
      }
      tile.rows[row] = {.keys = keys,
                        .mask = mask,
                        .first_counter = first_counter(p_, index.batch, index.head, query),
                        .query = address_of(p_.q, index),
                        .out = address_of(p_.out, index)};
      all = all.hull(keys);
    });
    return all;
  }

  /// GCC drops a call to a function that only prefetches.
  [[gnu::always_inline]] static void prefetch_rows(const QueryTile& tile, Range rows,
                                                   void* QueryRow::*start, const Heads& array,
                                                   Index depth) {
    if (array.column_stride != 1) return;
    const Index bytes = depth * size_of(array.dtype);
    for (Index row = rows.begin; row < rows.end; ++row)
      prefetch_to_l2(tile.rows[row].*start, bytes);
  }

  /// Also prefetches the queries of the step after these rows.
  void start_rows(const AttentionTask& task, const QueryTile& tile, Range rows) const {
    kernels_.attention->start_rows(tile, rows, row_of(p_.q, {}));
    const Range next = Range{rows.end, rows.end + rows.size()}.within({0, task.rows.size()});
    prefetch_rows(tile, next, &QueryRow::query, p_.q, p_.depth);
  }

  void finish_rows(const AttentionTask& task, const QueryTile& tile, Range rows) const {
    const float factor = value_factor(task);
    each_row(task, rows, [&](Index row, const RowIndex& index) {
      const Partial parts[] = {partial(tile, row), sink_of(index)};
      const WholeSoftmax whole(parts);
      whole.write_lse(address_of(p_.lse, index));
      const bool has_keys = parts[0].maximum != minus_infinity;
      tile.rows[row].factor = has_keys ? factor * whole.share(parts[0]) : 1.0F;
      if (has_keys) return;
      std::fill_n(tile.accumulators.at(row, 0).data, p_.value_depth, whole.without_keys());
    });
    kernels_.attention->store_rows(tile, rows, row_of(p_.out, {}));
  }

  Range seen_by(const QueryTile& tile, Range rows, Range block) const {
    Range seen;
    for (Index row = rows.begin; row < rows.end; ++row) {
      const QueryRow& query = tile.rows[row];
      const Range keys = query.keys.within(block);
      seen = seen.hull(query.mask != nullptr ? trim_hidden(p_.mask, query.mask, keys) : keys);
    }
    return seen;
  }

  Index gathered_words(Index depth) const {
    const bool gathers = p_.page_table.data != nullptr || holds_codes(p_.k) || holds_codes(p_.v);
    return gathers && plan_.step_heads == 1 ? plan_.block_keys * widened_depth(depth) : 0;
  }

  void load_block(const QueryTile& tile, KeyBlock& block) const {
    if (plan_.step_heads > 1) return;
    const Index run = plan_.reads_in_place ? stream_k : plan_.block_keys;
    const bool may_scatter =
        p_.page_table.data != nullptr && (p_.page_size % run != 0 || block.keys.begin % run != 0);
    const auto prepare = [&](CacheRows& cache, Index depth, float* memory) {
      if (cache.layout.dtype == DType::float8_e4m3fn) {
        kernels_.attention->widen_codes(cache, block.keys.size(), depth, memory);
      } else if (may_scatter) {
        gather_unless_even(cache, block.keys.size(), depth, run, memory);
      }
    };
    float* const gathered = tile.scores.at(plan_.step_rows, 0).data;
    prepare(block.k, p_.depth, gathered);
    prepare(block.v, p_.value_depth, gathered + gathered_words(p_.depth));
    if (!plan_.reads_in_place) kernels_.attention->pack_keys(tile, block);
  }

  /// A block that no row sees is not read. Rows come in with the first block, and many leave with
  /// the last, a step at a time, so that their memory traffic hides behind the products.
  void attend(const AttentionTask& task, const QueryTile* tiles, KeyBlock& block,
              const KeyBlock& next, Turn turn) const {
    const Index rows = task.rows.size();
    const Index heads = plan_.step_heads;
    const AttentionKernels& kernels = *kernels_.attention;
    const auto take = plan_.reads_in_place ? kernels.attend_in_place : kernels.attend_packed;
    const bool prefetches =
        rows <= most_rows_that_prefetch && p_.k.column_stride == 1 && p_.v.column_stride == 1;
    const Index ahead = prefetches ? next.keys.size() : 0;
    const bool finishes = turn.is_last && task.slot < 0;
    bool is_loaded = false;
    for (Index first = 0; first < rows; first += plan_.step_rows) {
      const Range some{first, std::min(first + plan_.step_rows, rows)};
      AttentionStep step{block, heads, some,
                         {},    next,  {ahead * some.begin / rows, ahead * some.end / rows}};
      Range seen;
      for (Index i = 0; i < heads; ++i) {
        if (turn.is_first) start_rows(for_head(task, i), tiles[i], some);
        if (finishes) prefetch_rows(tiles[i], some, &QueryRow::out, p_.out, p_.value_depth);
        step.keys[i] = seen_by(tiles[i], some, block.keys);
        seen = seen.hull(step.keys[i]);
      }
      if (!seen.empty()) {
        if (!std::exchange(is_loaded, true)) load_block(*tiles, block);
        take(tiles, step);
      }
      for (Index i = 0; finishes && i < heads; ++i) finish_rows(for_head(task, i), tiles[i], some);
    }
  }

  /// From the state that lies that many after the tile's.
  Partial partial(const QueryTile& tile, Index row, Index states = 0) const {
    const QueryRow& query = tile.rows[states * rows_stride_ + row];
    // The maximum passes over scores that are NaN, and might make the row look empty.
    return {{tile.accumulators.at(row, 0).data + states * state_words_, DType::float32, 0, 1},
            std::isnan(query.denominator) ? NAN : tile.score_unit * query.maximum,
            query.denominator};
  }

  Partial sink_of(const RowIndex& index) const {
    const void* const sink = address_of(p_.sinks, index);
    return {{}, sink != nullptr ? read_float(sink, p_.sinks.dtype) : minus_infinity, 1};
  }

  float value_factor(const AttentionTask& task) const {
    return p_.v_factor * head_scale(p_.v_scales, task.key_head);
  }

  const AttentionProblem& p_;
  const AttentionPlan& plan_;
  const Kernels& kernels_;
  const Index group_ = p_.group();
  const Index a_stride_ = kernels_.attention->a_stride;
  const Index stored_rows_ =
      plan_.reads_in_place ? plan_.tile_rows : rows_with_room(plan_.tile_rows);

  const Index q_words_ = ceil_div(words(p_.depth), max_block_words) * stored_rows_ * a_stride_;
  const Index accumulators_stride_ = sums_stride(p_.value_depth);
  /// While a split is merged, this is the spare row.
  const Index k_words_ =
      std::max(packed_words(kernels_, p_.depth, plan_.block_keys), accumulators_stride_);
  const Index v_words_ = packed_words(kernels_, plan_.block_keys, p_.value_depth);
  const Index gathered_words_ = gathered_words(p_.depth) + gathered_words(p_.value_depth);
  const Index scores_words_ = plan_.step_rows * a_stride_;
  const Index worker_words_ = plan_.task_heads * q_words_ + k_words_ + v_words_ +
                              plan_.step_heads * scores_words_ + gathered_words_;
  const Index state_words_ = stored_rows_ * accumulators_stride_;
  const Index states_ = (plan_.workers + plan_.slots) * plan_.task_heads;
  float* const memory_ = scratch(plan_.workers * worker_words_ + states_ * state_words_);

  /// The gap keeps the workers out of each other's cache lines.
  const Index rows_stride_ = plan_.tile_rows + 2;
  std::vector<QueryRow> rows_ = std::vector<QueryRow>(states_ * rows_stride_);
  Index most_parts_ = 0;
  std::vector<Partial> parts_;
};

}  // namespace

void attention(const AttentionProblem& problem, const Machine& machine) {
  check_sequences(problem);
  const auto clear = [&](const Heads& array, Index columns) {
    clear_outside(problem, problem.q_offsets, array, problem.query_heads, problem.queries, columns);
  };
  clear(problem.out, problem.value_depth);
  clear(problem.lse, 1);
  const AttentionPlan plan = plan_attention(problem, machine);
  AttentionRun run(problem, plan);
  // Tasks differ in length, so a worker takes several at once only if there are very many.
  const Index tasks = std::ssize(plan.tasks);
  parallel_for(tasks, plan.workers, ceil_div(tasks, Index{256} * plan.workers),
               [&](Index task, int worker) { run.run_task(plan.tasks[task], worker); });
  if (plan.splits.empty()) return;
  parallel_for(std::ssize(plan.splits), plan.workers,
               [&](Index split, int worker) { run.merge(plan.splits[split], worker); });
}

}  // namespace wootz::detail::cpu
