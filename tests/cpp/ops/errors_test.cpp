#include <vector>

#include "check.h"
#include "wootz/wootz.h"

namespace wootz::test {
namespace {

/// A valid `addmm` for a test to spoil.
struct Call {
  std::vector<float> memory = std::vector<float>(64, 1.0F);
  ConstView a{&memory[0], DType::float32, {2, 3}};
  ConstView b{&memory[16], DType::float32, {3, 4}};
  ConstView c{&memory[32], DType::float32, {4}};
  View out{&memory[48], DType::float32, {2, 4}};
  AddmmOptions options = {};

  void run() const { addmm(c, a, b, out, options); }
};

/// Checks that the spoilt call says `part`, names the operator, and writes nothing.
template <class Kind = ValueError>
void refuses(const std::string& part, void (*spoil)(Call&)) {
  Call call;
  spoil(call);
  const std::string message = thrown_message<Kind>([&] { call.run(); });
  if (!message.starts_with("addmm: ") || !contains(message, part)) fail(message);
  CHECK(call.memory == Call().memory);
}

TEST(bad_shapes_are_refused) {
  refuses("a is a scalar", [](Call& call) { call.a.shape = {}; });
  refuses("the 3 columns of a must match the 2 rows of b", [](Call& call) {
    call.b.shape = {2, 4};
  });
  refuses("(2, 2, 3) and b has shape (3, 3, 4); their batch axes must broadcast", [](Call& call) {
    call.a.shape = {2, 2, 3};
    call.b.shape = {3, 3, 4};
  });
  refuses("c has shape (3,), which does not broadcast", [](Call& call) { call.c.shape = {3}; });
  refuses("c has shape (2, 2, 4), which does not", [](Call& call) { call.c.shape = {2, 2, 4}; });
  refuses("out has shape (4, 2), but the result has shape (2, 4)", [](Call& call) {
    call.out.shape = {4, 2};
  });
}

TEST(malformed_views_are_refused) {
  refuses("a has shape (-2, 3); extents must not", [](Call& call) { call.a.shape = {-2, 3}; });
  refuses("give one stride per axis", [](Call& call) { call.b.strides = {1}; });
  refuses("b has shape (3, 4) but a null data pointer", [](Call& call) { call.b.data = nullptr; });
  refuses("c is not aligned to its 4-byte elements",
          [](Call& call) { call.c.data = static_cast<const char*>(call.c.data) + 2; });
}

TEST(sizes_past_the_limits_are_refused) {
  refuses("a is too large", [](Call& call) { call.a.shape = {1LL << 40, 1LL << 40, 3}; });
  refuses("limit of 2^57 elements", [](Call& call) { call.a.strides = {INT64_MIN, 1}; });
  refuses("the result is too large", [](Call& call) {
    call.a = {call.a.data, DType::float32, {1LL << 40, 3}, {0, 1}};
    call.b = {call.b.data, DType::float32, {3, 1LL << 40}, {1, 0}};
  });
  const std::vector<std::int64_t> ones(max_rank + 1, 1);
  CHECK(contains(thrown_message<ValueError>([&] { return Dims(ones); }), "the limit is 16"));
}

TEST(other_types_are_refused_with_advice) {
  refuses<TypeError>("a has type float64; cast it to float32, float16 or bfloat16",
                     [](Call& call) { call.a.dtype = DType::float64; });
  refuses<TypeError>("out has type int32", [](Call& call) { call.out.dtype = DType::int32; });
}

TEST(mixed_devices_are_refused) {
  refuses("is on cpu but b is on cuda:1", [](Call& call) { call.b.device = Device::cuda(1); });
  refuses("is on cpu but out is on cuda:0", [](Call& call) { call.out.device = Device::cuda(); });
}

TEST(unknown_options_are_refused) {
  refuses("activation is 9", [](Call& call) { call.options.activation = Activation{9}; });
  refuses("precision is 2", [](Call& call) { call.options.precision = Precision{2}; });
}

TEST(an_overlapping_output_is_refused) {
  refuses("overlaps itself", [](Call& call) { call.out.strides = {3, 1}; });
  refuses("out overlaps a", [](Call& call) { call.out.data = &call.memory[5]; });
  refuses("out overlaps b", [](Call& call) { call.out.data = &call.memory[9]; });
  refuses("out overlaps c in memory; pass exactly c",
          [](Call& call) { call.c.data = call.out.data; });
}

TEST(the_output_may_be_exactly_c) {
  Call call;
  call.c = call.out;
  call.run();
  CHECK(std::count(call.memory.begin(), call.memory.end(), 4.0F) == 8);
}

TEST(shape_functions_broadcast_and_check) {
  const float element = 0;
  const auto view = [&](const Dims& shape) { return ConstView{&element, DType::float32, shape}; };
  CHECK(matmul_shape(view({5, 1, 2, 3}), view({7, 3, 4})) == Dims{5, 7, 2, 4});
  CHECK(matmul_shape(view({3}), view({7, 3, 4})) == Dims{7, 4});
  CHECK(matmul_shape(view({0, 2, 3}), view({1, 3, 4})) == Dims{0, 2, 4});
  CHECK(addmm_shape(view({}), view({3}), view({3})).empty());
  CHECK(thrown_message<ValueError>([&] {
          matmul_shape(view({2}), view({3}));
        }).starts_with("matmul: "));
}

}  // namespace
}  // namespace wootz::test
