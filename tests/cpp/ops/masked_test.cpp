// The checks of block_masked_mm, and the problem that it states.

#include <vector>

#include "check.h"
#include "ops/block_masked_mm.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;

/// A valid call with 1 x 2 x 3 blocks along M, N and K, for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(4096, 1.0F);
  ConstView a{&memory[0], float32, {2, 3, 1, 65}};
  ConstView b{&memory[512], float32, {65, 33}};
  View out{&memory[3072], float32, {2, 3, 1, 33}};
  BlockMaskedMmOptions options{.block_size = 32};

  ConstView mask(const Dims& shape) const { return {memory.data(), float32, shape}; }
  detail::MaskedProblem problem() const {
    const auto problem = detail::masked_problem(a, b, out, options);
    if (!problem) fail("the problem is empty");
    return *problem;
  }
};

void refuses(const std::string& start, void (*spoil)(Call&)) {
  Call x;
  spoil(x);
  const auto message =
      thrown_message<ValueError>([&] { block_masked_mm(x.a, x.b, x.out, x.options); });
  if (!message.starts_with("block_masked_mm: " + start)) fail(message);
  CHECK(x.memory == Call().memory);
}

TEST(masked_refuses_a_wrong_mask_and_states_the_right_shape) {
  refuses(
      "mask_rhs has shape (2, 3); it must broadcast to (2, 3, 3, 2), a value for each block of b",
      [](Call& x) {
        x.options.mask_rhs = x.mask({2, 3});
      });
  refuses("mask_lhs has shape (2,); it must broadcast to (2, 3, 1, 3)",
          [](Call& x) { x.options.mask_lhs = x.mask({2}); });
  refuses("mask_out has shape (4, 2, 3, 1, 2); it must broadcast to (2, 3, 1, 2)", [](Call& x) {
    x.options.mask_out = x.mask({4, 2, 3, 1, 2});
  });
  refuses("mask_lhs has shape (1, 3); it must broadcast to (3,)", [](Call& x) {
    x.a.shape = {65};
    x.options.mask_lhs = x.mask({1, 3});
  });
}

TEST(masked_refuses_other_bad_arguments) {
  refuses("block_size is 0; use 32, 64 or 128", [](Call& x) { x.options.block_size = 0; });
  refuses("block_size is 48", [](Call& x) { x.options.block_size = 48; });
  refuses("out overlaps mask_out", [](Call& x) { x.options.mask_out = {x.out.data, boolean}; });
  refuses("mask_rhs has shape () but a null", [](Call& x) { x.options.mask_rhs = ConstView{}; });
  refuses("a is on cpu but mask_lhs is on cuda:0", [](Call& x) {
    x.options.mask_lhs = {x.a.data, boolean, {}, {}, Device::cuda()};
  });
}

TEST(masked_joins_the_batch_axes_that_all_six_arrays_allow) {
  Call x;
  x.options.mask_rhs = x.mask({2, 3, 3, 1});
  const detail::MaskedProblem joined = x.problem();
  CHECK(joined.gemm.batch == Dims{6} && joined.gemm.m == 1);
  CHECK(joined.b_mask.batch_strides == Dims{3});
  CHECK(joined.b_mask.row_stride == 1 && joined.b_mask.column_stride == 0);
  CHECK(joined.a_mask.data == nullptr && joined.a_mask.batch_strides == Dims{0});

  x.options.mask_out = x.mask({3, 1, 2});
  const detail::MaskedProblem apart = x.problem();
  CHECK(apart.gemm.batch == Dims{2, 3} && apart.out_mask.batch_strides == Dims{0, 2});
}

}  // namespace
}  // namespace wootz::test
