// A task takes the blocks of one key head in turn, and leads its strips of queries past each. No
// two tasks add to the same sum, so the gradients are the same every time.

#include <cmath>
#include <utility>

#include "cpu/attention.h"
#include "cpu/attention_mask_gradient.h"
#include "cpu/attention_plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// It has every `parts`-th strip of the key head's group, from `part` on.
struct GradientTask {
  Index batch;
  Sequence sequence;
  Index key_head;
  Index part = 0;
  Index parts = 1;
  Index slot = 0;  ///< With several parts, the first row that holds its dK and dV.
};

class GradientRun {
 public:
  explicit GradientRun(GradientStrips& strips) : strips_(strips) {
    plan();
    worker_words_ = strips.tile_words() + most_strips_ * gradient_rows * d_q_stride_;
    memory_ = scratch(strips.workers * worker_words_ + slot_rows_ * slot_stride_);
  }

  void run() {
    parallel_for(std::ssize(tasks_), strips_.workers,
                 [&](Index task, int worker) { run_task(tasks_[task], worker); });
    if (slot_rows_ == 0) return;
    parallel_for(std::ssize(tasks_), strips_.workers,
                 [&](Index task, int /*worker*/) { add_parts(tasks_[task]); });
  }

 private:
  Index strip_count(const Sequence& sequence) const {
    return p_.group() * ceil_div(sequence.queries, gradient_rows);
  }

  static double cost_of(const Sequence& sequence) {
    return (sequence.queries + 8.0) * (sequence.keys + 8.0);
  }

  /// A key head is cut if it would take over a quarter of a thread's time.
  void plan() {
    double cost = 0;
    for (Index batch = 0; batch < p_.batch; ++batch) cost += cost_of(sequence_of(p_, batch));
    const double limit = cost * static_cast<double>(p_.key_heads) / (4 * strips_.workers);
    for (Index batch = 0; batch < p_.batch && p_.key_heads > 0; ++batch) {
      const Sequence sequence = sequence_of(p_, batch);
      const Index count = strip_count(sequence);
      const Index wanted = std::lround(cost_of(sequence) / limit);
      const Index parts = std::clamp<Index>(std::min(wanted, count), 1, strips_.workers);
      if (b_.d_q.data != nullptr) most_strips_ = std::max(most_strips_, ceil_div(count, parts));
      for (Index task = 0; task < p_.key_heads * parts; ++task) {
        tasks_.push_back({batch, sequence, task / parts, task % parts, parts, slot_rows_});
        if (parts > 1) slot_rows_ += sequence.keys;
      }
    }
    if (!p_.is_packed()) return;
    std::ranges::stable_sort(tasks_, std::greater(), [](const GradientTask& task) {
      return cost_of(task.sequence) / static_cast<double>(task.parts);
    });
  }

  /// Calls `use(strip, sums)` with each strip and its dQ.
  void each_strip(const GradientTask& task, float* d_q, const auto& use) const {
    for (Index i = task.part; i < strip_count(task.sequence); i += task.parts) {
      const Index count = ceil_div(task.sequence.queries, gradient_rows);
      const Index first = i % count * gradient_rows;
      const Range queries = Range{first, first + gradient_rows}.within({0, task.sequence.queries});
      const Accumulators sums =
          Accumulators{d_q, d_q_stride_}.at(i / task.parts * gradient_rows, 0);
      use(QueryStrip{task.batch, task.sequence, task.key_head * p_.group() + i / count, queries},
          b_.d_q.data != nullptr ? sums : Accumulators{});
    }
  }

  /// A row holds dK and then dV.
  Accumulators slot_at(Index row) const {
    return Accumulators{memory_ + strips_.workers * worker_words_, slot_stride_}.at(row, 0);
  }

  /// Calls `use(gradient, depth, factor, column)` for the wanted ones of dK and dV.
  void each_key_gradient(const auto& use) const {
    if (b_.d_k.data != nullptr) use(b_.d_k, p_.depth, p_.scores.scale, 0);
    if (b_.d_v.data != nullptr) use(b_.d_v, p_.value_depth, 1.0F, d_q_stride_);
  }

  void run_task(const GradientTask& task, int worker) {
    float* const memory = memory_ + worker * worker_words_;
    float* const d_q = memory + strips_.tile_words();
    KeyTile tile = strips_.tile_in(memory, worker);
    if (b_.d_q.data == nullptr) tile.upright_k = nullptr;
    if (b_.d_k.data == nullptr) tile.d_k.data = nullptr;
    if (b_.d_v.data == nullptr) tile.d_v.data = nullptr;
    each_strip(task, d_q, [&](const QueryStrip& strip, Accumulators sums) {
      std::fill_n(sums.data, strip.queries.size() * sums.stride, 0.0F);
    });
    const Range keys{0, task.sequence.keys};
    for (Index first = 0; first < keys.end; first += strips_.block_keys) {
      run_block(task, tile, d_q, keys.within({first, first + strips_.block_keys}));
    }
    each_strip(task, d_q, [&](const QueryStrip& strip, Accumulators sums) {
      if (sums.data == nullptr) return;
      finish_all(kernels_, {.out = row_of(b_.d_q, strip.first()), .alpha = p_.scores.scale}, sums,
                 strip.queries.size(), p_.depth);
    });
    if (task.part > 0 || p_.is_packed()) return;
    each_key_gradient([&](const Heads& gradient, Index depth, float, Index) {
      clear_rows(gradient, task.batch, task.key_head, {keys.end, p_.keys}, depth);
    });
  }

  void run_block(const GradientTask& task, KeyTile tile, float* d_q, Range block) const {
    // A short block has less to clear.
    const Index stride = tile.d_k.stride = tile.d_v.stride = sums_stride(block.size());
    const auto sums_at = [&](Index column) { return column == 0 ? tile.d_k : tile.d_v; };
    each_key_gradient([&](const Heads&, Index depth, float, Index column) {
      std::fill_n(sums_at(column).data, depth * stride, 0.0F);
    });
    bool is_packed = false;
    each_strip(task, d_q, [&](const QueryStrip& strip, Accumulators sums) {
      std::optional<GradientStep> step = strips_.meet(tile, strip, block);
      if (!step) return;
      if (!std::exchange(is_packed, true)) strips_.pack_keys(tile, strip, block);
      step->d_q = sums;
      kernels_.attention->add_gradients(tile, *step);
    });
    each_key_gradient([&](const Heads& gradient, Index depth, float factor, Index column) {
      const Block target = task.parts > 1
                               ? Block{slot_at(task.slot + block.begin).data + column,
                                       DType::float32, slot_stride_, 1}
                               : row_of(gradient, {task.batch, task.key_head,
                                                   task.sequence.first_key + block.begin});
      finish_all(kernels_, {.out = target.transposed(), .alpha = factor}, sums_at(column), depth,
                 block.size());
    });
  }

  /// Each part adds up a share of the keys.
  void add_parts(const GradientTask& task) const {
    if (task.parts == 1) return;
    const Index keys = task.sequence.keys;
    const Index first_slot = task.slot - task.part * keys;
    const Index end = (task.part + 1) * keys / task.parts;
    for (Index key = task.part * keys / task.parts; key < end; ++key) {
      each_key_gradient([&](const Heads& gradient, Index depth, float, Index column) {
        float* const sum = slot_at(first_slot + key).data + column;
        for (Index part = 1; part < task.parts; ++part) {
          const float* const other = slot_at(first_slot + part * keys + key).data + column;
          std::transform(sum, sum + depth, other, sum, std::plus());
        }
        const RowIndex index{task.batch, task.key_head, task.sequence.first_key + key};
        kernels_.finish({.out = row_of(gradient, index)}, {sum}, 1, depth);
      });
    }
  }

  GradientStrips& strips_;
  const AttentionBackwardProblem& b_ = strips_.problem;
  const AttentionProblem& p_ = b_.forward;
  const Kernels& kernels_ = strips_.kernels;
  const Index d_q_stride_ = sums_stride(p_.depth);
  const Index slot_stride_ = d_q_stride_ + round_up(p_.value_depth, line_words);
  std::vector<GradientTask> tasks_;
  Index most_strips_ = 0;
  Index slot_rows_ = 0;
  Index worker_words_ = 0;
  float* memory_ = nullptr;
};

}  // namespace

void attention_backward(const AttentionBackwardProblem& problem, const Machine& machine) {
  const AttentionProblem& p = problem.forward;
  check_sequences(p);
  GradientStrips strips(problem, machine);
  if (problem.d_q.data != nullptr || problem.d_k.data != nullptr || problem.d_v.data != nullptr) {
    GradientRun(strips).run();
  }
  clear_outside(p, p.q_offsets, problem.d_q, p.query_heads, p.queries, p.depth);
  clear_outside(p, p.kv_offsets, problem.d_k, p.key_heads, p.keys, p.depth);
  clear_outside(p, p.kv_offsets, problem.d_v, p.key_heads, p.keys, p.value_depth);
  if (problem.d_mask.data != nullptr) write_mask_gradient(strips);
  for (Index head = 0; problem.d_sinks.data != nullptr && head < p.query_heads; ++head) {
    alignas(line_bytes) float sum[line_words] = {strips.sink_gradient(head)};
    strips.kernels.finish({.out = row_of(problem.d_sinks, {0, head, 0})}, {sum}, 1, 1);
  }
}

}  // namespace wootz::detail::cpu
