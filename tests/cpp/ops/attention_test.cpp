// The problems that attention states, and the checks that Python cannot reach.

#include "ops/attention.h"

#include <limits>
#include <vector>

#include "check.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;

/// A valid call, for a test to change.
struct AttentionCall {
  std::vector<float> memory = std::vector<float>(1024);
  ConstView q{&memory[0], float32, {2, 4, 3, 4}};
  ConstView cache{&memory[128], float32, {2, 2, 5, 4}};
  View out{&memory[256], float32, {2, 4, 3, 4}};
  AttentionOptions options = {};

  detail::AttentionProblem problem() const {
    const auto problem = detail::attention_problem(q, cache, cache, out, options);
    if (!problem) fail("the problem is empty");
    return *problem;
  }
};

TEST(attention_folds_a_causal_mask_into_the_clipped_window) {
  AttentionCall call;
  CHECK(call.problem().right == kernels::open_side && call.problem().scores.scale == 0.5F);
  call.options = {.causal = true, .window = {std::numeric_limits<std::int64_t>::min(), 7}};
  CHECK(call.problem().left == -kernels::open_side && call.problem().right == 0);
  call.options.window.right = -2;
  CHECK(call.problem().right == -2);
}

TEST(attention_gives_each_small_array_its_axes) {
  AttentionCall call;
  const void* const data = &call.memory[512];
  call.options = {.mask = ConstView{data, boolean, {4, 1, 15}},
                  .sinks = ConstView{data, float16, {4}, {3}},
                  .kv_lengths = ConstView{data, int32, {2}, {5}},
                  .page_table = ConstView{data, int32, {2, 3}, {1, 2}}};
  const detail::AttentionProblem p = call.problem();
  CHECK(p.keys == 15 && p.pages == 2 && p.page_size == 5 && p.group() == 2);
  CHECK(p.mask.batch_stride == 0 && p.mask.head_stride == 15 && p.mask.row_stride == 0);
  CHECK(p.sinks.head_stride == 3 && p.lengths.batch_stride == 5);
  CHECK(p.page_table.batch_stride == 1 && p.page_table.column_stride == 2);
}

TEST(attention_checks_its_lse_like_its_result) {
  AttentionCall call;
  const auto refusal = [&](const View& lse) {
    call.options.lse = lse;
    return thrown_message<Error>([&] { call.problem(); });
  };
  float* const spare = &call.memory[512];
  const Dims shape{2, 4, 3};
  CHECK(contains(refusal({spare, float16, shape}), "lse has type float16; it must be float32"));
  CHECK(contains(refusal({spare, float32, {2, 4}}), "it must have shape (2, 4, 3)"));
  CHECK(contains(refusal({spare, float32, shape, {0, 3, 1}}), "lse, with shape (2, 4, 3)"));
  CHECK(contains(refusal({spare, float32, shape, {}, Device::cuda()}), "lse is on cuda:0"));
  CHECK(contains(refusal({&call.memory[130], float32, shape}), "lse overlaps k"));
  CHECK(contains(refusal({&call.memory[260], float32, shape}), "out overlaps lse"));
}

}  // namespace
}  // namespace wootz::test
