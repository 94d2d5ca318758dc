// Every plan of attention's backward pass and of packed sequences, chosen or not.

#include <cmath>

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

void check_backward(const TrainingCase& training) { check_plans<PreparedTraining>(training); }

void check_both_passes(const TrainingCase& training) {
  Random random(1);
  PreparedTraining prepared(random, training);
  prepared.visit_forward([&](const auto&... arguments) {
    for (const auto& [name, run] : every_plan(arguments...)) prepared.check_forward(run, name);
  });
  check_backward(training);
}

TEST(training_usual_heads) {
  check_backward(AttentionCase({2, 2, 2, 300, 197, 64}, DType::bfloat16));
  check_backward(AttentionCase({1, 4, 1, 330, 400, 128}, DType::bfloat16).causal().heads_inside());
  check_backward(AttentionCase({1, 2, 1, 280, 270, 80}, DType::float16).window(100, 10));
}

TEST(training_wide_heads) {
  check_backward(AttentionCase({1, 2, 1, 150, 200, 256}, DType::bfloat16).causal());
  check_backward(AttentionCase({1, 2, 1, 150, 200, 192, 128}, DType::bfloat16));
}

TEST(training_uneven_lengths_with_dropout) {
  AttentionCase call({4, 2, 1, 70, 400, 128}, DType::bfloat16);
  check_backward(TrainingCase(call.with_lengths({400, 0, 3, 177}).causal()).dropout(0.2));
}

TEST(training_masks_that_hide_whole_tiles) {
  const auto documents = [](Index query, Index key) {
    return query / 200 == key / 200 && query / 200 != 1 ? 1.0 : 0.0;
  };
  check_backward(AttentionCase({1, 2, 1, 600, 600, 96}, DType::bfloat16)
                     .with_mask({DType::boolean, {600, 600}}, documents));
}

TEST(training_bias_and_softcap) {
  Random random(2);
  const auto bias = [&](Index, Index key) { return key / 128 == 1 ? -INFINITY : random.real(); };
  check_backward(AttentionCase({2, 2, 1, 140, 301, 64}, DType::bfloat16)
                     .with_mask({DType::float32, {2, 140, 301}}, bias)
                     .softcap(3));
}

TEST(training_packed) {
  for (const Index depth : {64, 128}) {
    TrainingCase training(
        AttentionCase({1, 8, 2, 500, 700, depth}, DType::bfloat16).causal().heads_inside());
    check_both_passes(training.packed({3, 4, 300, 300, 428, 490}, {0, 150, 446, 450, 578, 699}));
  }
  TrainingCase training(AttentionCase({1, 3, 1, 200, 200, 128}, DType::bfloat16).heads_inside());
  check_both_passes(training.packed({0, 150, 200}, {0, 70, 200}).dropout(0.5));
}

TEST(training_float32) {
  check_backward(AttentionCase({1, 4, 1, 100, 150, 128}, DType::float32).causal());
  check_backward(AttentionCase({1, 2, 2, 70, 100, 40}, DType::float32).misaligned());
}

}  // namespace
}  // namespace wootz::test
