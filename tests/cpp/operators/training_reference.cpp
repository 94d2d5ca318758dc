#include "operators/training_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "wootz/kernels/attention/dropout.h"

namespace wootz::test {
namespace {

/// While it is summed, an error holds the squares of what gets rounded.
void add_term(Bounded& sums, Index position, double value, double rounded) {
  sums.values[position] += value;
  sums.errors[position] += rounded * rounded;
}

class TrainingReference {
 public:
  TrainingReference(const TrainingCase& training, const TrainingValues& values)
      : training_(training), in_(values) {
    const auto zeros = [](const std::vector<double>& like) {
      return Bounded{std::vector<double>(like.size()), std::vector<double>(like.size())};
    };
    results = {zeros(in_.d_out), zeros(in_.d_lse), zeros(in_.q),    zeros(in_.k),
               zeros(in_.v),     zeros(in_.mask),  zeros(in_.sinks)};
    const std::vector<SequenceRows> sequences = sequences_of(training);
    for (Index batch = 0; batch < std::ssize(sequences); ++batch) {
      for (Index head = 0; head < size_.query_heads; ++head) {
        for (Index query = 0; query < sequences[batch].queries; ++query) {
          add_query({batch, head, query, sequences[batch]});
        }
      }
    }
    for (Bounded* array : {&results.out, &results.lse, &results.d_q, &results.d_k, &results.d_v,
                           &results.d_mask, &results.d_sinks}) {
      for (double& error : array->errors) error = 3 * rounding() * std::sqrt(error);
    }
  }

  TrainingResults results;

 private:
  struct Query {
    Index batch, head, query;
    SequenceRows rows;
  };

  struct Key {
    Index row;
    Index mask_position;
    double score;
    double slope;
    double kept;
    double weight = 0;
  };

  double rounding() const {
    const DType product = promote(promote(call_.q.dtype, call_.k.dtype), call_.v.dtype);
    const bool is_tf32 = call_.options.precision == Precision::tf32;
    const double of_scores = is_tf32 ? 0x1p-7 : 0x1p-17;
    return of_scores + std::max(spacing(product, 1), spacing(call_.out.dtype, 1)) / 2;
  }

  Index mask_position(const Dims& index) const {
    const Dims& shape = call_.mask.value().layout.shape;
    Index position = 0;
    for (int axis = 0; axis < shape.size(); ++axis) {
      position = position * shape[axis] + index[4 - shape.size() + axis] % shape[axis];
    }
    return position;
  }

  std::vector<Key> keys_of(const Query& at, const double* q) const {
    const AttentionOptions& options = call_.options;
    const kernels::Dropout dropout{static_cast<uint32>(options.dropout * 0x1p32), 1,
                                   static_cast<uint64>(options.seed.value_or(0))};
    const uint32 counter = dropout.first_counter(at.batch, at.head, at.query);
    const Index key_head = at.head / (size_.query_heads / size_.key_heads);
    std::vector<Key> keys;
    for (Index key = 0; key < at.rows.keys; ++key) {
      const Index ahead = key - (at.query + at.rows.keys - at.rows.queries);
      const auto& [left, right] = options.window;
      if ((options.causal && ahead > 0) || (left && -ahead > *left) || (right && ahead > *right)) {
        continue;
      }
      const Index row =
          (at.rows.entry * size_.key_heads + key_head) * size_.keys + at.rows.first_key + key;
      double score =
          scale_ * std::inner_product(q, q + size_.depth, &in_.k[row * size_.depth], 0.0);
      double slope = 1;
      if (options.softcap) {
        slope = 1 - std::pow(std::tanh(score / *options.softcap), 2);
        score = *options.softcap * std::tanh(score / *options.softcap);
      }
      const Index position = call_.mask ? mask_position({at.batch, at.head, at.query, key}) : -1;
      if (call_.mask && in_.mask[position] == (adds_mask_ ? -INFINITY : 0)) continue;
      if (adds_mask_) score += in_.mask[position];
      const bool is_kept = dropout.keeps(counter, static_cast<uint32>(key));
      keys.push_back({row, position, score, slope, is_kept ? 1 / (1 - options.dropout) : 0});
    }
    return keys;
  }

  void add_query(const Query& at) {
    const Index row = (at.rows.entry * size_.query_heads + at.head) * size_.queries +
                      at.rows.first_query + at.query;
    std::vector<Key> keys = keys_of(at, &in_.q[row * size_.depth]);
    const double sink = call_.sinks ? in_.sinks[at.head] : -INFINITY;
    double most = sink;
    for (const Key& key : keys) most = std::max(most, key.score);
    if (keys.empty() && most == -INFINITY) {
      results.lse.values[row] = most;
      return;
    }
    double total = std::exp(sink - most);
    for (const Key& key : keys) total += std::exp(key.score - most);
    for (Key& key : keys) key.weight = std::exp(key.score - most) / total;
    add_term(results.lse, row, most + std::log(total), 1 + 0x1p-6 * std::abs(most));

    const Index columns = size_.value_depth;
    const double* const d_out = &in_.d_out[row * columns];
    double delta = training_.has_d_lse ? -in_.d_lse[row] : 0;
    double delta_squares = delta * delta;
    for (Index i = row * columns; i < (row + 1) * columns; ++i) {
      for (const Key& key : keys) {
        const double value = key.kept * in_.v[key.row * columns + i % columns];
        add_term(results.out, i, key.weight * value, (key.weight + underflow_) * value);
      }
      results.out.errors[i] += std::pow(results.out.values[i], 2);
      delta += results.out.values[i] * in_.d_out[i];
      delta_squares += results.out.errors[i] * in_.d_out[i] * in_.d_out[i];
    }
    const double delta_size = std::sqrt(delta_squares);
    if (call_.sinks) {
      const double weight = std::exp(sink - most) / total;
      add_term(results.d_sinks, at.head, -weight * delta, weight * (std::abs(delta) + delta_size));
    }
    // All keys share the error of `delta`, so it adds up along them as their values do.
    for (Index i = 0; i < size_.depth; ++i) {
      double mean = 0;
      for (const Key& key : keys) mean += key.weight * key.slope * in_.k[key.row * size_.depth + i];
      add_term(results.d_q, row * size_.depth + i, 0, delta_size * scale_ * mean);
    }
    for (const Key& key : keys) {
      const double* const v = &in_.v[key.row * columns];
      const double d_weight = key.kept * std::inner_product(v, v + columns, d_out, 0.0);
      const double d_score = key.weight * (d_weight - delta);
      const double rounded = key.weight * (std::abs(d_weight - delta) + delta_size) + underflow_;
      if (adds_mask_) add_term(results.d_mask, key.mask_position, d_score, rounded);
      for (Index i = 0; i < columns; ++i) {
        add_term(results.d_v, key.row * columns + i, key.weight * key.kept * d_out[i],
                 (key.weight + underflow_) * key.kept * d_out[i]);
      }
      for (Index i = 0; i < size_.depth; ++i) {
        const double k = scale_ * in_.k[key.row * size_.depth + i];
        const double q = scale_ * in_.q[row * size_.depth + i];
        add_term(results.d_q, row * size_.depth + i, d_score * key.slope * k, rounded * k);
        add_term(results.d_k, key.row * size_.depth + i, d_score * key.slope * q, rounded * q);
      }
    }
  }

  const TrainingCase& training_;
  const TrainingValues& in_;
  const AttentionCase& call_ = training_.call;
  const AttentionSize& size_ = call_.size;
  const double scale_ = call_.options.scale.value_or(1 / std::sqrt(size_.depth));
  const bool adds_mask_ = call_.mask && call_.mask->layout.dtype != DType::boolean;
  /// Smaller values round as this one does.
  const double underflow_ = call_.q.dtype == DType::float16 ? 0x1p-14 : 0x1p-100;
};

}  // namespace

std::vector<SequenceRows> sequences_of(const TrainingCase& training) {
  const AttentionCase& call = training.call;
  std::vector<SequenceRows> sequences;
  if (!training.q_offsets || !training.kv_offsets) {
    for (Index batch = 0; batch < call.size.batch; ++batch) {
      const Index keys = call.kv_lengths ? call.kv_lengths->values[batch] : call.size.keys;
      sequences.push_back(
          {batch, 0, call.size.queries, 0, std::clamp<Index>(keys, 0, call.size.keys)});
    }
    return sequences;
  }
  Index query = 0;
  Index key = 0;
  for (Index i = 0; i < std::ssize(training.q_offsets->values); ++i) {
    const Index query_end = std::clamp(training.q_offsets->values[i], query, call.size.queries);
    const Index key_end = std::clamp(training.kv_offsets->values[i], key, call.size.keys);
    if (i > 0) sequences.push_back({0, query, query_end - query, key, key_end - key});
    query = query_end;
    key = key_end;
  }
  return sequences;
}

TrainingResults training_reference(const TrainingCase& training, const TrainingValues& values) {
  return TrainingReference(training, values).results;
}

}  // namespace wootz::test
