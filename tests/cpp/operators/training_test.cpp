// Attention's backward pass, packed sequences and dropout.

#include <cmath>

#include "check.h"
#include "operators/training_case.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

void check_training(const TrainingCase& training) {
  Random random(1);
  PreparedTraining(random, training).check();
}

/// The CPU's tests also run emulated and under sanitizers, so they take a smaller head.
AttentionCase training_call(Index batch, Index queries, Index keys, DType dtype = DType::bfloat16) {
  return {{batch, 4, 2, queries, keys, on_gpu() ? 64 : 8}, dtype};
}

TEST(training_types_and_lengths) {
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    check_training(training_call(1, 130, 261, dtype));
    check_training(training_call(1, 1, 1, dtype));
  }
  check_training(training_call(1, 300, 140).causal().heads_inside());
  check_training(training_call(2, 100, 400).window(70, 3));
  check_training(training_call(4, 40, 300).with_lengths({300, 0, 3, 177}).causal());
}

TEST(training_head_sizes) {
  for (const auto& [depth, value_depth] : {std::pair(1, 1), {72, 72}, {192, 128}, {576, 512}}) {
    check_training(AttentionCase({1, 2, 1, 20, 35, depth, value_depth}, DType::bfloat16));
  }
  check_training(AttentionCase({1, 1, 1, 20, 35, 576}, DType::float32));
}

TEST(training_each_gradient_alone) {
  for (const char* letters : {"q", "k", "v", "s"}) {
    check_training(TrainingCase(training_call(1, 70, 90).with_sinks()).wanting(letters));
  }
}

TEST(training_sinks_softcap_dropout_and_lse) {
  TrainingCase training(training_call(2, 110, 100).causal().with_sinks().softcap(2));
  check_training(training.through_lse().dropout(0.3));
}

TEST(training_a_bias_that_is_broadcast_along_any_axes) {
  Random random(3);
  const auto bias = [&](Index, Index) { return random.one_in(9) ? -INFINITY : random.real(); };
  const Dims full{2, 4, 100, 70};
  for (int broadcast = 0; broadcast < 16; ++broadcast) {
    Dims shape = full;
    for (int axis = 0; axis < 4; ++axis) shape[axis] = broadcast >> axis & 1 ? 1 : full[axis];
    TrainingCase training(training_call(2, 100, 70).with_mask({DType::float32, shape}, bias));
    check_training(training.through_lse().wanting(broadcast == 0 ? "qkvm" : "m"));
  }
}

TEST(training_a_row_of_the_lowest_value_shares_its_weight) {
  const auto lowest = [](Index query, Index key) {
    return query % 3 == 0 || key < 9 ? -0x1.fep127 : 0;
  };
  check_training(training_call(1, 40, 50).with_mask({DType::bfloat16, {40, 50}}, lowest).causal());
}

TEST(training_empty_axes_give_zeros) {
  const auto zero = [](Index, Index) { return 0.0; };
  for (const AttentionSize& size : {AttentionSize{0, 2, 1, 5, 6, 8},
                                    {2, 0, 1, 5, 6, 8},
                                    {2, 2, 1, 0, 6, 8},
                                    {2, 2, 1, 5, 0, 8}}) {
    AttentionCase call(size, DType::bfloat16);
    check_training(
        TrainingCase(call.with_sinks().with_mask({DType::float32, {1, 1}}, zero)).through_lse());
  }
}

TEST(training_packed_sequences) {
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    TrainingCase training(training_call(1, 330, 330, dtype).causal().heads_inside().with_sinks());
    check_training(training.packed({2, 3, 140, 140, 204, 325}, {2, 3, 140, 140, 204, 325}));
  }
  check_training(TrainingCase(training_call(1, 5, 146)).packed({0, 0, 5, 5}, {0, 7, 16, 146}));
  check_training(
      TrainingCase(training_call(1, 50, 20)).packed({0, 30, 50}, {0, 0, 20}).dropout(0.5));
  check_training(TrainingCase(training_call(1, 9, 9)).packed({4}, {0}));
}

TEST(training_many_short_packed_sequences) {
  std::vector<Index> offsets{0};
  for (Index i = 0; i < 1200; ++i) offsets.push_back(offsets.back() + i * 7 % 4);
  const Index rows = offsets.back();
  check_training(TrainingCase(training_call(1, rows, rows)).packed(offsets, offsets));
}

TEST(training_nan_stays_in_its_packed_sequence) {
  TrainingCase training(training_call(1, 120, 150).heads_inside());
  training.packed({0, 50, 70, 120}, {0, 40, 110, 150}).spoiled = 1;
  check_training(training);
}

TEST(training_bad_offsets_throw_or_are_clipped) {
  for (const std::vector<Index>& offsets :
       {std::vector<Index>{0, 60, 30, 90}, {-5, 20, 40, 90}, {0, 20, 1 << 30, 90}}) {
    const TrainingCase training = TrainingCase(training_call(1, 90, 90)).packed(offsets, offsets);
    if (on_gpu()) {
      check_training(training);
    } else {
      CHECK(contains(thrown_message<IndexError>([&] { check_training(training); }), "q_offsets["));
    }
  }
}

TEST(training_deterministic_gradients_repeat) {
  TrainingCase training(training_call(1, 200, on_gpu() ? 2000 : 200));
  training.deterministic = true;
  training.d_q.dtype = DType::float32;
  Random random(1);
  PreparedTraining prepared(random, training);
  prepared.check();
  const std::vector<double> first = prepared.gradients();
  for (int round = 0; round < 3; ++round) {
    prepared.visit(run_backward);
    CHECK(prepared.gradients() == first);
  }
}

}  // namespace
}  // namespace wootz::test
