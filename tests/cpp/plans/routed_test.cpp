// Every plan of gather_mm and segmented_mm, chosen or not.

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

constexpr auto check_gather = check_plans<PreparedGather, GatherCase>;
constexpr auto check_segmented = check_plans<PreparedSegmented, SegmentedCase>;

/// With every eleventh row left out, and one index out of range.
std::vector<Index> ragged_routes(Index count, Index experts) {
  Random random(1);
  std::vector<Index> routes = random_routes(random, count, experts);
  for (Index i = 5; i < count; i += 11) routes[i] = -1;
  routes[count / 2] = experts;
  return routes;
}

TEST(routed_experts_in_both_orders) {
  check_gather(expert_case({5, 2, 328, 200, ragged_routes(600, 5)}));
  check_gather(expert_case({5, 2, 88, 40, ragged_routes(6, 5), float16, 'N', true}));
}

TEST(routed_blocks_take_several_tiles_and_bands) {
  check_gather(expert_case({150, 8, 136, 72, ragged_routes(3000, 150)}));

  check_gather(expert_case({3, 1, 264, 136, sorted_routes({3, 2500, 200})}));
}

TEST(routed_bias_odd_sizes_and_float32) {
  check_gather(expert_case({3, 2, 264, 136, ragged_routes(300, 3), bfloat16, 'T', false, true}));
  check_gather(expert_case({3, 2, 133, 67, ragged_routes(200, 3)}));
  check_gather(expert_case({3, 2, 72, 100, ragged_routes(200, 3), float32}));
}

TEST(routed_whole_matrices_with_three_index_arrays) {
  constexpr Index results = 160;
  const auto indices = [](Index shift) {
    std::vector<Index> values = ragged_routes(results, 3);
    std::rotate(values.begin(), values.begin() + shift, values.end());
    return IntegerInput{{int16, {results}}, values};
  };
  GatherCase call{dense_case({136, 136, 72, {3}}, bfloat16, "NN"), indices(0), indices(1),
                  indices(7)};
  call.gemm.c = call.gemm.out;
  call.gemm.out.shape[0] = results;
  call.gemm.options = {.alpha = 0.5F, .beta = 2};
  check_gather(call);
}

TEST(routed_segments_with_unaligned_ends) {
  const std::vector<Index> bounds{3, 4, 9, 64, 65, 129, 70, 70, 131, 450, 457, 519, 520, 521};
  check_segmented(dense_segmented_case({136, 264, 521}, bfloat16, "TN", bounds));
  check_segmented(dense_segmented_case({70, 90, 528}, bfloat16, "NT", bounds));
  check_segmented(dense_segmented_case({70, 90, 528}, float32, "NN", bounds));
  Random random(2);
  std::vector<Index> lengths(400);
  for (Index& length : lengths) length = random.pick({0, 1, 30, 70});
  const std::vector<Index> many = consecutive_bounds(lengths);
  check_segmented(dense_segmented_case({8, 72, many.back()}, bfloat16, "TN", many));
}

TEST(routed_random_layouts_types_and_epilogues) {
  for (int seed = 20; seed < 26; ++seed) {
    Random random(seed);
    check_gather(random_gather_case(random, 3'000'000));
    if (seed % 2 == 0) check_segmented(random_segmented_case(random, 3'000'000));
  }
}

}  // namespace
}  // namespace wootz::test
