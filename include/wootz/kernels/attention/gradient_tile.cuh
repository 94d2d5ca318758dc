#pragma once

// `Config` says whether a tile `owns_keys`, how many `rows` it owns and how many are `streamed`
// past them in a step, and whether the call `is_packed` or `has_mask`. If it `aligns_ends`, tiles
// and steps end with their sequence, and the first starts before it, where TMA can put zeros.

#include "wootz/kernels/attention/gradient_params.h"
#include "wootz/kernels/attention/sequences.cuh"
#include "wootz/kernels/attention/store_row.cuh"
#include "wootz/kernels/loops/live_steps.cuh"

namespace wootz::kernels {

struct GradientPlace {
  int batch;
  int begin;  ///< Of the owned rows, in their sequence.
  Sequence sequence;

  WOOTZ_DEVICE Visibility visibility(const GradientRules& rules) const {
    return {sequence.queries, sequence.keys, rules.left, rules.right};
  }
};

struct GradientStep {
  int query_head;
  int begin;        ///< Of the streamed rows.
  bool is_partial;  ///< Whether the array mask must be applied.
  bool is_cut;      ///< Whether the window or the sequence's ends hide anything.
};

/// The rows that a block owns. Whole warps make and use it.
template <class Config>
class OwnedRows : public GradientPlace {
 public:
  WOOTZ_DEVICE static bool exist(const GradientParams& params) {
    return !Config::is_packed || blockIdx.x < params.schedule.order.count<true>();
  }

  WOOTZ_DEVICE explicit OwnedRows(const GradientParams& params) {
    const GradientSchedule& schedule = params.schedule;
    auto [unit, rank] = schedule.order.turn<Config::is_packed>(blockIdx.x);
    const auto next_axis = [&rest = unit](const FastDivisor& extent) {
      uint32 inner = rest;
      rest = extent.divide(inner);
      return static_cast<int>(inner);
    };
    column_part = next_axis(schedule.column_parts);
    split = next_axis(schedule.splits);
    head = next_axis(schedule.heads);
    // Under a causal mask, the first keys and the last queries take longest.
    int index = Config::owns_keys ? rank : schedule.order.unit_tiles - 1 - rank;
    if constexpr (Config::is_packed) {
      const ListedTile listed = listed_tile(schedule.order, rank);
      batch = listed.batch;
      index = listed.index;
      sequence = listed.sequence;
    } else {
      const GradientRules& rules = params.rules;
      batch = unit;
      sequence = {0, rules.queries, 0, sequence_length(rules.lengths, batch, rules.keys)};
    }
    begin = index * Config::rows - lead(count(Config::owns_keys), Config::rows);
  }

  WOOTZ_DEVICE int count(bool of_keys) const { return of_keys ? sequence.keys : sequence.queries; }
  WOOTZ_DEVICE int first(bool of_keys) const {
    return of_keys ? sequence.first_key : sequence.first_query;
  }

  /// Where the sums of a block of `size` queries from `query` on lie in `query_sums`.
  WOOTZ_DEVICE float* query_sums(const GradientParams& params, int query_head, int query,
                                 uint32 size) const {
    const int before = Config::is_packed ? sequence.first_query / size + batch : 0;
    return params.query_sums.at<float>(batch, query_head, before + (query + size - 1) / size);
  }

  /// A warp writes its rows of a gradient. Keys past a sequence's length get their zeros too.
  template <class Out, class Sums>
  WOOTZ_DEVICE void store(const GradientParams& params, const HeadArray& array, int warp_row,
                          Interval columns, const Sums& sums, float factor) const {
    constexpr bool keys = Config::owns_keys;
    const int rows = keys && !Config::is_packed ? params.rules.keys : count(keys);
    const int out_head = head * params.schedule.splits.value + split;
#pragma unroll
    for (int i = 0; i < Sums::rows / 8; ++i) {
      const int row = begin + warp_row + 8 * i + tile::lane_row();
      store_row<Config::aligned>(
          array.at<Out>(batch, out_head, first(keys) + row, columns.begin), array.column_stride,
          row >= 0 && row < rows ? columns.end - columns.begin : 0, sums.pairs[i], factor, true);
    }
  }

  /// Those that the loop finds. Its part of their columns is `width` wide.
  template <class DScoring, class DValues>
  WOOTZ_DEVICE void store_gradients(const GradientParams& params, int warp_row, int width,
                                    const DScoring& d_scoring, const DValues& d_values) const {
    const GradientRules& rules = params.rules;
    const int column = column_part * width;
    if constexpr (Config::finds_scoring) {
      store<typename Config::DScoring>(params, params.gradients.scoring, warp_row,
                                       {column, rules.depth}, d_scoring, rules.scores.scale);
    }
    if constexpr (Config::finds_values) {
      store<typename Config::DValues>(params, params.gradients.weighing, warp_row,
                                      {column, rules.value_depth}, d_values, rules.dropout.factor);
    }
  }

  int head;
  int split;
  int column_part;

 protected:
  /// How far before a sequence's rows the first block of `size` starts.
  WOOTZ_DEVICE static int lead(uint32 rows, uint32 size) {
    return Config::aligns_ends ? (size - rows % size) % size : 0;
  }
};

/// The owned rows, and the blocks of the other side that meet any of them. Keys meet the queries of
/// each head of their group.
template <class Config>
class GradientTile : public OwnedRows<Config> {
  static constexpr bool owns_keys = Config::owns_keys;
  static constexpr int streamed = Config::streamed;
  static_assert(!(Config::has_mask && Config::aligns_ends));

 public:
  WOOTZ_DEVICE explicit GradientTile(const GradientParams& params) : OwnedRows<Config>(params) {
    const GradientSchedule& schedule = params.schedule;
    find_blocks(this->visibility(params.rules));
    const int group = schedule.group.value;
    first_head_ = owns_keys ? this->head * group : this->head;
    uint32 own_head = this->head;
    key_head = owns_keys ? own_head : schedule.group.divide(own_head);
    const int all = (owns_keys ? group : 1) * blocks_;
    const int share = ceil_div<int>(all, schedule.splits.value);
    first_turn_ = min(this->split * share, all);
    steps = turns_ = min(share, all - first_turn_);
    if constexpr (Config::has_mask) {
      kinds_ = &schedule.kinds;
      int live = 0;
      for (int turn = ptx::lane_index(); turn < turns_; turn += 32) live += kind(turn) != 0;
      steps = __reduce_add_sync(~0U, live);
    } else {
      head_ = first_turn_ / max(blocks_, 1);
      block_ = first_turn_ - head_ * blocks_;
    }
  }

  /// Call it once for each step.
  WOOTZ_DEVICE GradientStep next_step() {
    bool is_partial = false;
    if constexpr (Config::has_mask) {
      const LiveStep live = live_.next(turns_, [&](int turn) { return kind(turn); });
      head_ = (first_turn_ + live.k) / blocks_;
      block_ = (first_turn_ + live.k) % blocks_;
      is_partial = live.word == static_cast<uint32>(BlockKind::partial);
    }
    const int begin = first_begin_ + block_ * streamed;
    const GradientStep step{first_head_ + head_, begin, is_partial,
                            begin < all_meet_.begin || begin + streamed > all_meet_.end};
    if (++block_ == blocks_) {
      block_ = 0;
      ++head_;
    }
    return step;
  }

  int key_head;
  int steps;

 private:
  WOOTZ_DEVICE void find_blocks(const Visibility& seen) {
    const Interval whole{this->begin, this->begin + Config::rows};
    const Interval own = whole.within(this->count(owns_keys));
    Interval any = owns_keys ? seen.queries_of_any(own) : seen.keys_of_any(own);
    all_meet_ = owns_keys ? seen.queries_of_all(own) : seen.keys_of_all(own);
    // A query outside the sequence has weights of 0 anyway, but a key must be hidden.
    if (owns_keys && (own.begin != whole.begin || own.end != whole.end)) all_meet_ = {};
    if (own.empty() || any.empty()) any = {};
    const int lead = this->lead(this->count(!owns_keys), streamed);
    const Interval blocks = Interval{any.begin + lead, any.end + lead}.blocks(streamed);
    first_begin_ = blocks.begin * streamed - lead;
    blocks_ = blocks.end - blocks.begin;
  }

  WOOTZ_DEVICE uint32 kind(int turn) const {
    const int head = first_head_ + (first_turn_ + turn) / blocks_;
    const int other = first_begin_ / streamed + (first_turn_ + turn) % blocks_;
    const int own = this->begin / Config::rows;
    return static_cast<uint32>(*kinds_->at<BlockKind>(this->batch, head, owns_keys ? other : own,
                                                      owns_keys ? own : other));
  }

  int first_head_;
  int first_begin_;
  int blocks_;  ///< Of each head.
  int first_turn_;
  int turns_;
  int head_;
  int block_;
  Interval all_meet_;
  const HeadArray* kinds_;
  LiveSteps live_;
};

}  // namespace wootz::kernels
