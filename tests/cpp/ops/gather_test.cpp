// The checks of gather_mm and segmented_mm, and the problems that they state.

#include <vector>

#include "check.h"
#include "ops/gather_mm.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

using enum DType;

/// Valid calls of both operators, for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(128, 1.0F);
  std::vector<std::int32_t> integers = {0, 2, 1, 0};
  ConstView a{&memory[0], float32, {2, 3}};
  ConstView b{&memory[8], float32, {3, 3, 4}};
  ConstView c{&memory[48], float32, {3, 1, 4}};
  ConstView indices{integers.data(), int32, {2}};
  ConstView segments{integers.data(), int32, {2, 2}};
  View out{&memory[64], float32, {2, 2, 4}};
  GatherMmOptions options{.rhs_indices = indices, .c = c, .c_indices = indices};
};

using Spoil = void (*)(Call&);

template <class Kind>
void check_refusal(const std::string& start, const Call& call, const auto& run) {
  const std::string message = thrown_message<Kind>(run);
  if (!message.starts_with(start)) fail(message);
  CHECK(call.memory == Call().memory);
}

template <class Kind = ValueError>
void gather_refuses(const std::string& start, Spoil spoil) {
  Call x;
  spoil(x);
  check_refusal<Kind>("gather_mm: " + start, x, [&] { gather_mm(x.a, x.b, x.out, x.options); });
}

template <class Kind = ValueError>
void segmented_refuses(const std::string& start, Spoil spoil) {
  Call x;
  x.b.shape = {3, 4};
  spoil(x);
  check_refusal<Kind>("segmented_mm: " + start, x,
                      [&] { segmented_mm(x.a, x.b, x.segments, x.out); });
}

TEST(gather_refuses_bad_shapes) {
  gather_refuses("a has batch shape (3,) and no lhs_indices, rhs_indices has shape (2,), c_indices",
                 [](Call& x) {
                   x.a.shape = {3, 2, 3};
                 });
  gather_refuses("c has shape (3, 3, 4), so c_indices picks matrices of (3, 4), which do not",
                 [](Call& x) { x.options.c = x.b; });
  gather_refuses("c has shape (3, 1, 4), which does not",
                 [](Call& x) { x.options.c_indices = {}; });
  gather_refuses("c_indices is given without c", [](Call& x) { x.options.c = {}; });
  gather_refuses("the result has 17 axes", [](Call& x) {
    x.indices.shape = Dims(std::vector<std::int64_t>(15, 1));
    x.options.rhs_indices = x.indices;
  });
}

TEST(gather_refuses_bad_index_arrays) {
  gather_refuses<TypeError>("lhs_indices has type float32; cast it to an integer type",
                            [](Call& x) { x.options.lhs_indices = x.a; });
  gather_refuses("a is on cpu but c_indices is on cuda:0", [](Call& x) {
    x.indices.device = Device::cuda();
    x.options.c_indices = x.indices;
  });
  gather_refuses<IndexError>("rhs_indices holds 3, but b has 3 matrices; use 0 to 2, or -1",
                             [](Call& x) { x.integers[1] = 3; });
}

TEST(gather_refuses_an_output_that_overlaps_what_it_picks_from) {
  gather_refuses("out overlaps c in memory; pass a separate", [](Call& x) { x.options.c = x.out; });
  gather_refuses("out overlaps rhs_indices", [](Call& x) {
    x.options.rhs_indices = {x.out.data, int32, {2}};
  });
}

TEST(segmented_refuses_bad_arguments) {
  segmented_refuses("a has shape (3,) and b has shape (3, 4); they must be (M, K) and (K, N)",
                    [](Call& x) { x.a.shape = {3}; });
  segmented_refuses("segments has shape (4,); it must", [](Call& x) { x.segments.shape = {4}; });
  segmented_refuses("segments has shape (); it must", [](Call& x) { x.segments.shape = {}; });
  segmented_refuses<TypeError>("segments has type bool",
                               [](Call& x) { x.segments.dtype = boolean; });
  segmented_refuses("out overlaps segments", [](Call& x) { x.segments.data = x.out.data; });
}

/// A layer of 5 tokens and 2 routes each, whose experts are a 3 x 2 batch.
detail::GatherProblem layer_problem(const Dims& a_shape, const Dims& b_strides) {
  Call x;
  std::vector<float> out(10);
  const auto problem = detail::gather_problem(
      {x.a.data, float32, a_shape}, {x.b.data, float32, {3, 1, 2, 4, 1}, b_strides},
      {out.data(), float32, {5, 2, 1, 1}}, {.rhs_indices = ConstView{x.c.data, int32, {5, 2}}});
  if (!problem) fail("the problem is empty");
  return *problem;
}

TEST(gather_joins_the_axes_that_all_strides_allow) {
  const auto first = layer_problem({5, 1, 1, 4}, {9, 0, 4, 1, 1});
  CHECK(first.gemm.batch == Dims{5, 2} && first.gemm.a.batch_strides == Dims{4, 0});
  CHECK(!first.a && first.b && first.b->shape == Dims{3, 2} && first.b->strides == Dims{9, 4});
  const auto second = layer_problem({5, 2, 1, 4}, {});
  CHECK(second.gemm.batch == Dims{10} && second.gemm.b.batch_strides == Dims{0});
  CHECK(second.b && second.b->shape == Dims{6} && second.b->indices.strides == Dims{1});
}

}  // namespace
}  // namespace wootz::test
