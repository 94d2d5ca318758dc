// float32 products on AMX: plans on any processor, and results on one that has it.

#include <cmath>

#include "check.h"
#include "cpu/gemm.h"
#include "cpu/isa_of_pieces.h"
#include "cpu/kernel_shapes.h"
#include "cpu/plan.h"
#include "cpu/quantized.h"
#include "operators/float32_contract.h"
#include "operators/quantized_case.h"
#include "ops/matmul.h"
#include "ops/quantized.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

Engine engine_for(const Extents& size, DType dtype = DType::float32, bool batch_invariant = false) {
  const auto [m, n, k] = size;
  detail::GemmProblem problem{.m = m,
                              .n = n,
                              .k = k,
                              .a = {nullptr, dtype, k, 1},
                              .b = {nullptr, dtype, 1, k},
                              .out = {nullptr, dtype, n, 1}};
  problem.batch_invariant = batch_invariant;
  const Plan plan = plan_gemm(
      problem, {{"amx", &float_shapes, nullptr, nullptr, &piece_shapes}, false, 2 << 20, 16});
  CHECK(plan.workspace.words() <= 2 << 20);
  return plan.kernels->engine;
}

TEST(pieces_take_products_whose_tiles_are_large) {
  for (const Extents size : {Extents{3000, 3000, 3000}, {1900, 1100, 700}, {128, 9000, 4000}}) {
    CHECK(engine_for(size) == Engine::pieces);
    CHECK(engine_for(size, DType::float16) == Engine::pieces);
    CHECK(engine_for(size, DType::float32, true) == Engine::vectors);
  }
  for (const Extents size : {Extents{30, 30, 30}, {14, 5000, 3000}, {5000, 5000, 4}}) {
    CHECK(engine_for(size) == Engine::vectors);
  }
}

Machine machine_of_pieces(int threads) {
  const std::optional<Isa> isa = isa_of_pieces();
  if (!isa) throw Skip("the processor has no AMX");
  return {*isa, false, 2 << 20, threads};
}

GemmRunner in_pieces(int threads) {
  return [machine = machine_of_pieces(threads)](const auto&... arguments) {
    gemm(detail::gemm_problem(arguments...).value(), machine);
  };
}

TEST(pieces_keep_the_contract_of_float32) {
  const GemmRunner run = in_pieces(1);
  const auto find = [&](const auto&... /*arrays*/) { return GemmRunners{{"pieces", run}}; };
  check_short_and_long_float32_sums(find);
  check_widely_spread_float32_magnitudes(find);
  check_float32_infinities_nans_and_extremes(find);
}

TEST(pieces_match_at_the_edges_of_their_squares) {
  Random random(0);
  for (const char* order : {"NN", "NT", "TN", "TT"}) {
    for (const GemmSize& size :
         {GemmSize{144, 161, 96}, {129, 175, 131}, {177, 144, 530}, {290, 720, 273}}) {
      GemmCase call = dense_case(size, DType::float32, order);
      if (random.one_in(3)) call.a.dtype = DType::float16;
      if (random.one_in(3)) call.b.dtype = DType::float16;
      call.has_special_values = random.one_in(2);
      check_case(random, call, in_pieces(size.m > 200 ? 3 : 1));
    }
  }
}

TEST(pieces_match_on_quantized_weights) {
  const auto run = [machine = machine_of_pieces(2)](const auto&... arguments) {
    quantized_matmul(detail::quantized_problem(arguments...).value(), machine);
  };
  Random random(0);
  for (const WeightFormat& format : sample_weight_formats()) {
    const Index packed = Index{576 / format.group | 1} * format.group;
    check_case(random, dense_quantized_case({47, 81, packed}, DType::float32, format), run);
    check_case(random, dense_quantized_case({47, packed, 81}, DType::float16, format, false), run);
  }
}

// The planner's own choice, with tiles that threads halve, and values that send parts to vectors.
TEST(pieces_give_the_same_bits_however_threads_share_the_tiles) {
  const Machine machine{available_isas().back(), false, 2 << 20, this_machine().threads};
  if (machine.isa.piece_kernels == nullptr) throw Skip("the processor has no AMX");
  Random random(1);
  const auto draw = [&](Index rows, Index columns) {
    std::vector<double> values(rows * columns);
    for (double& x : values) x = random.one_in(50'000) ? 0x1p-120 : random.real();
    return Array({DType::float32, {rows, columns}}, values);
  };
  const Array a = draw(1100, 1500);
  const Array b = draw(1500, 1300);
  const Array out({DType::float32, {1100, 1300}});
  const detail::GemmProblem problem = detail::gemm_problem(nullptr, a, b, out, {}).value();
  CHECK(plan_gemm(problem, machine).kernels == machine.isa.piece_kernels);
  gemm(problem, machine);
  const std::vector<double> first = out.values();
  for (int run = 0; run < 5; ++run) {
    gemm(problem, machine);
    CHECK(out.values() == first);
  }
}

// Added step by step, the small terms of these values all round the same way.
TEST(pieces_round_a_sparse_sum_no_more_often_than_multiply_adds_do) {
  constexpr Index side = 40;
  constexpr Index k = 256;
  constexpr double x = 0x1.232962p+0;
  constexpr double y = 0x1.68ee16p+0;
  std::vector<double> sparse(side * k);
  for (Index i = 0; i < side * k; i += 32) sparse[i] = x;
  const Array a({DType::float32, {side, k}}, sparse);
  const Array b({DType::float32, {k, side}}, std::vector(side * k, y));
  const Array out({DType::float32, {side, side}});
  in_pieces(1)(nullptr, a, b, out, {});
  for (const double result : out.values()) CHECK(std::abs(result / (8 * x * y) - 1) < 0x1p-22);
}

TEST(pieces_keep_a_subnormal_sum_of_an_earlier_block) {
  constexpr Index side = 160;
  constexpr Index k = 700;
  std::vector<double> values(side * k);
  for (Index row = 0; row < side; ++row) values[row * k] = 0x1p-70;
  const Array a({DType::float32, {side, k}}, values);
  ConstView b = a;
  b.shape = {k, side};
  b.strides = {1, k};
  const Array out({DType::float32, {side, side}});
  in_pieces(1)(nullptr, a, b, out, {});
  for (const double result : out.values()) CHECK(result == 0x1p-140);
}

}  // namespace
}  // namespace wootz::test
