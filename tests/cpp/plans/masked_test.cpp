// Every plan of block_masked_mm, chosen or not.

#include "check.h"
#include "plans/every_plan.h"

namespace wootz::test {
namespace {

using enum DType;

void check_masked(const GemmCase& gemm, int block_size, const MaskKinds& kinds) {
  Random random(1);
  check_plans<PreparedMasked>(masked_case(random, gemm, block_size, kinds));
}

TEST(masked_one_operand) {
  check_masked(dense_case({392, 328, 456}, bfloat16, "NT"), 64, {.rhs = MaskKind{0.4}});
  check_masked(dense_case({200, 776, 264}, bfloat16, "NT"), 128, {.lhs = MaskKind{0.6}});
}

TEST(masked_whole_rows) {
  check_masked(dense_case({520, 328, 456}, bfloat16, "NT"), 32, {.rhs = MaskKind{0.5}});
  check_masked(dense_case({136, 267, 261}, float16, "TN"), 32, {.lhs = MaskKind{0.3}});
  check_masked(dense_case({264, 136, 136, {80}}, bfloat16, "NN"), 64, {.rhs = MaskKind{0.2}});
}

TEST(masked_blocks_of_32_in_both_orders) {
  const MaskKinds kinds{MaskKind{0.6}, MaskKind{0.6}, MaskKind{0.6}};
  check_masked(dense_case({168, 328, 232}, bfloat16, "NT"), 32, kinds);
  check_masked(dense_case({168, 328, 232, {2}}, float16, "TN"), 32, kinds);
}

TEST(masked_factors_of_several_types) {
  const MaskKinds kinds{MaskKind{0.7, int8}, MaskKind{0.7, float16}, MaskKind{0.7, float64}};
  check_masked(dense_case({168, 328, 232}, bfloat16, "NN"), 32, kinds);
  check_masked(dense_case({264, 328, 232}, bfloat16, "NN"), 64, {.rhs = MaskKind{0.5, float32}});
}

TEST(masked_blocks_take_many_uneven_tiles) {
  const MaskKind uneven{.keeps = [](Index row, Index column) { return (row + column) % 5 == 0; }};
  check_masked(dense_case({136, 136, 136, {400}}, bfloat16, "NT"), 64, {.rhs = uneven});
  check_masked(dense_case({136, 136, 72, {700}}, bfloat16, "NT"), 64, {.out = MaskKind{0.1}});
}

TEST(masked_long_sums_with_long_gaps) {
  const MaskKind gaps{.keeps = [](Index row, Index column) { return (row + column) % 70 < 3; }};
  check_masked(dense_case({136, 136, 9000}, bfloat16, "NT"), 64, {.rhs = gaps});
  check_masked(dense_case({2, 72, 40000}, bfloat16, "NT"), 64,
               {.lhs = MaskKind{0.9}, .rhs = MaskKind{0.9}});
}

TEST(masked_odd_sizes_and_float32) {
  const MaskKinds kinds{.out = MaskKind{0.7}, .rhs = MaskKind{0.6}};
  check_masked(dense_case({131, 267, 261}, bfloat16, "NN"), 64, kinds);
  check_masked(dense_case({131, 139, 261}, float32, "NT"), 32, kinds);
  check_masked(dense_case({131, 139, 261}, float32, "NT"), 128, {.lhs = MaskKind{0.6, float32}});
}

TEST(masked_few_rows_and_few_columns) {
  const MaskKinds kinds{MaskKind{0.8}, MaskKind{0.8, bfloat16}, MaskKind{0.5}};
  check_masked(dense_case({5, 520, 2200}, bfloat16, "NN"), 64, kinds);
  check_masked(dense_case({333, 1, 1099}, bfloat16, "NT"), 32, kinds);
  check_masked(dense_case({40, 200, 520, {3}}, float16, "NT"), 128, kinds);
  check_masked(dense_case({3, 133, 1099}, float32, "NN"), 32, kinds);
}

TEST(masked_random_layouts_and_types) {
  for (int seed = 0; seed < 6; ++seed) {
    Random random(seed);
    check_plans<PreparedMasked>(random_masked_case(random, 10'000'000));
  }
}

}  // namespace
}  // namespace wootz::test
