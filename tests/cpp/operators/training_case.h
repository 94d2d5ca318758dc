#pragma once

#include "operators/attention_case.h"

namespace wootz::test {

/// A forward and a backward call of attention. Rows outside every sequence hold NaN.
struct TrainingCase {
  /// Without pages.
  TrainingCase(const AttentionCase& call);

  /// The call's one batch entry then holds all the sequences.
  TrainingCase& packed(const std::vector<Index>& queries, const std::vector<Index>& keys);
  TrainingCase& dropout(double chance);
  TrainingCase& through_lse();
  /// Some of the letters in "qkvms", for the mask and the sinks too.
  TrainingCase& wanting(const std::string& letters);

  AttentionCase call;
  Layout d_out, d_q, d_k, d_v;
  std::optional<IntegerInput> q_offsets = {};
  std::optional<IntegerInput> kv_offsets = {};
  bool has_d_lse = false;
  bool deterministic = false;
  std::string wanted = "qkvms";
  /// This sequence holds NaN, which must reach no other.
  std::optional<Index> spoiled = {};
};

/// Any sizes, types, layouts and options, with at most about `work` multiplications a product.
/// A regular case has the types and layouts of a real model.
TrainingCase random_training_case(Random& random, Index work, bool is_regular);

using VarlenRunner =
    std::function<void(const ConstView& q, const ConstView& k, const ConstView& v,
                       const AttentionOffsets& offsets, const View& out, const AttentionOptions&)>;
/// The offsets are null unless the sequences are packed.
using BackwardRunner = std::function<void(
    const ConstView& q, const ConstView& k, const ConstView& v, const AttentionOffsets*,
    const AttentionResults&, const AttentionGradients&, const AttentionOptions&)>;

void run_backward(const ConstView& q, const ConstView& k, const ConstView& v,
                  const AttentionOffsets* offsets, const AttentionResults& results,
                  const AttentionGradients& gradients, const AttentionOptions& options);

struct TrainingResults {
  Bounded out, lse, d_q, d_k, d_v, d_mask, d_sinks;
};

/// The arrays of a case, filled with random data, and its float64 reference. Making it checks the
/// forward call.
class PreparedTraining {
 public:
  PreparedTraining(Random& random, const TrainingCase& training);

  /// Passes the arrays to `run`, and checks nothing.
  void visit(const BackwardRunner& run) const;
  void visit_forward(const VarlenRunner& run) const;

  /// Poisons the outputs, runs, and compares every result. A failure's message includes `label`.
  void check(const BackwardRunner& run = run_backward, const std::string& label = "");
  void check_forward(const VarlenRunner& run, const std::string& label = "");

  /// Those of q, k and v, end to end.
  std::vector<double> gradients() const;

 private:
  View arranged(const Array& array) const;
  AttentionOptions options() const;
  AttentionOffsets offsets() const;

  TrainingCase training_;
  Array q_, k_, v_, out_, lse_, d_out_, d_lse_;
  std::optional<Array> mask_, sinks_, kv_lengths_, q_offsets_, kv_offsets_;
  std::optional<Array> d_q_, d_k_, d_v_, d_mask_, d_sinks_;
  TrainingResults expected_;
};

}  // namespace wootz::test
