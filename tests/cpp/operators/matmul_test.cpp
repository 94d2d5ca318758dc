// A GPU compiles a kernel for each new mix of types, layouts and epilogue, so it gets fewer cases.

#include <cmath>

#include "check.h"
#include "operators/gemm_case.h"

namespace wootz::test {
namespace {

using enum DType;
using Values = std::vector<double>;

TEST(aligned_products_of_several_tiles_match_in_every_order) {
  Random random(1);
  for (const char* order : {"NN", "NT", "TN", "TT"}) {
    const DType dtype = order[0] == order[1] ? float16 : bfloat16;
    const GemmSize size = on_gpu() ? GemmSize{392, 520, 328, {2}} : GemmSize{56, 72, 520};
    check_case(random, dense_case(size, dtype, order));
  }
}

TEST(skinny_and_deep_products_match) {
  Random random(2);
  for (const char* order : {"NN", "NT"}) {
    check_case(random, dense_case({1, 264, 520}, bfloat16, order));
    check_case(random, dense_case({8, 8, 16'384}, bfloat16, order));
  }
}

TEST(batches_of_tiny_matrices_match) {
  if (on_gpu()) throw Skip("its cases aim at branches of the CPU back end");
  Random random(3);
  for (const GemmSize& size :
       {GemmSize{3, 3, 3, {230}}, {1, 16, 16, {5, 61}}, {13, 9, 1, {50}}, {16, 1, 6, {3, 17}}}) {
    for (const char* order : {"NN", "NT", "TN"}) {
      for (const DType dtype : {float32, bfloat16})
        check_case(random, dense_case(size, dtype, order));
    }
    for (int i = 0; i < 8; ++i) check_case(random, random_case(random, size));
  }
}

TEST(one_axis_operands_are_vectors) {
  const Array matrix({float32, {2, 3}}, {1, 2, 3, 4, 5, 6});
  const Array two({float32, {2}}, {1, 10});
  const Array three({float32, {3}}, {1, 10, 100});
  const auto product = [](const ConstView& a, const ConstView& b) {
    const Array out({float32, matmul_shape(a, b), {}, 8});
    matmul(a, b, out);
    return out.values();
  };
  CHECK(product(matrix, three) == Values{321, 654});
  CHECK(product(two, matrix) == Values{41, 52, 63});
  CHECK(product(three, three) == Values{10101});
}

TEST(an_empty_result_writes_nothing) {
  const Array out({float32, {0, 3}, {}, 8});
  matmul(Array({float32, {0, 2}}), Array({float32, {2, 3}}), out);
  CHECK(out.values().empty());
}

TEST(an_empty_sum_still_gets_its_epilogue) {
  const Array out({float32, {2, 2}});
  addmm(Array({float32, {2, 2}}, {1, 1, 1, 1}), Array({float32, {2, 0}}), Array({float32, {0, 2}}),
        out, {.alpha = INFINITY, .beta = 2});
  CHECK(out.values() == Values(4, 2));
}

TEST(c_is_not_read_when_beta_is_zero) {
  const Array one({float32, {1, 1}}, {1});
  const Array out({float32, {1, 1}});
  addmm(Array({float32, {1, 1}}, {NAN}), one, one, out, {.beta = 0});
  CHECK(out.values() == Values{1});
}

TEST(batches_pass_65535) {
  Array a({float32, {65'536, 2, 4}});
  Array b({float32, {65'536, 4, 1}});
  const Array out({float32, {65'536, 2, 1}});
  a.fill(1);
  b.fill(1);
  matmul(a, b, out);
  CHECK(out.values() == Values(131'072, 4));
}

TEST(offsets_pass_32_bits) {
  constexpr Index stride = (Index{1} << 30) + 64;
  constexpr Index k = 64;
  DeviceMemory memory(2 * (2 * stride + k));
  const std::vector<std::uint16_t> one_two_three{0x3F80, 0x4000, 0x4040};
  for (int row = 0; row < 3; ++row) {
    memory.write(2 * row * stride, std::vector(k, one_two_three[row]).data(), 2 * k);
  }
  const ConstView far_rows{memory.data(), bfloat16, {3, k}, {stride, 1}, test_device()};
  const Array per_row({float32, {3}});
  matmul(far_rows, Array({bfloat16, {k}}, Values(k, 1)), per_row);
  CHECK(per_row.values() == Values{k, 2 * k, 3 * k});
  const Array per_column({float32, {k}});
  matmul(Array({bfloat16, {3}}, {1, 1, 1}), far_rows, per_column);
  CHECK(per_column.values() == Values(k, 6));
}

TEST(half_precision_sums_are_held_in_float32) {
  // In float16 the running sum would overflow, and lose the 1.
  Values terms(1024, 60'000);
  std::fill(terms.begin() + 8, terms.end(), 0);
  std::fill(terms.end() - 8, terms.end(), -60'000);
  terms[500] = 1;
  const Array out({float16, {}});
  matmul(Array({float16, {1024}}, terms), Array({float16, {1024}}, Values(1024, 1)), out);
  CHECK(out.values() == Values{1});
}

TEST(infinities_and_nans_stay_in_their_rows_and_columns) {
  for (const Index m : {3, 21}) {
    constexpr Index n = 37;
    constexpr Index k = 19;
    Values a(m * k, 1);
    Values b(k * n, 1);
    a[k - 1] = INFINITY;
    b[k * n - 1] = NAN;
    const Array out({float32, {m, n}});
    matmul(Array({bfloat16, {m, k}}, a), Array({bfloat16, {k, n}}, b), out);
    const Values results = out.values();
    for (Index i = 0; i < m * n; ++i) {
      CHECK(i % n == n - 1 ? std::isnan(results[i]) : results[i] == (i < n ? INFINITY : k));
    }
  }
}

TEST(a_repeated_call_gives_the_same_bits) {
  Random random(3);
  const GemmCase call = dense_case({9, 17, 8192}, float32, "NT");
  Array a(call.a);
  Array b(call.b);
  a.randomize(random);
  b.randomize(random);
  const Array first(call.out);
  matmul(a, b, first);
  for (int repeat = 0; repeat < 4; ++repeat) {
    const Array again(call.out);
    matmul(a, b, again);
    CHECK(again.values() == first.values());
  }
}

}  // namespace
}  // namespace wootz::test
