// Plans, and their results, on machines other than this one.

#include "cpu/plan.h"

#include "check.h"
#include "cpu/gemm.h"
#include "operators/gemm_case.h"
#include "ops/matmul.h"

namespace wootz::test {
namespace {

using namespace detail::cpu;

Machine machine_with(int threads) { return {available_isas().back(), true, 1 << 20, threads}; }

detail::GemmProblem problem_of(const GemmSize& size, const std::string& order) {
  const auto [m, n, k, batch] = size;
  const auto matrices = [](Index rows, Index columns, char letter) {
    const Index row_stride = letter == 'T' ? 1 : columns;
    const Index column_stride = letter == 'T' ? rows : 1;
    return detail::Matrices{nullptr, DType::float32, rows > 1 ? row_stride : 0,
                            columns > 1 ? column_stride : 0};
  };
  return {.m = m,
          .n = n,
          .k = k,
          .a = matrices(m, k, order[0]),
          .b = matrices(k, n, order[1]),
          .out = matrices(m, n, 'N')};
}

TEST(memory_bound_products_read_their_large_operand_in_place) {
  for (const char* order : {"NN", "NT", "TN", "TT"}) {
    for (const GemmSize& size : {GemmSize{1, 5000, 3000}, {4, 5000, 3000}, {5000, 3, 3000}}) {
      const Plan plan = plan_gemm(problem_of(size, order), machine_with(16));
      CHECK(plan.main_loop != plan.kernels->packed_loop);
    }
  }
}

TEST(small_products_run_on_one_thread) {
  CHECK(plan_gemm(problem_of({24, 24, 24}, "NN"), machine_with(64)).workers == 1);
}

TEST(large_products_keep_every_thread_busy_in_bounded_memory) {
  for (const int threads : {2, 7, 16, 96}) {
    for (const GemmSize& size : {GemmSize{3000, 3000, 3000},
                                 {1, 20'000, 8000},
                                 {40, 40, 1 << 22},
                                 {1 << 22, 40, 40},
                                 {1, 1, Index{1} << 33}}) {
      const detail::GemmProblem problem = problem_of(size, "NT");
      const Plan plan = plan_gemm(problem, machine_with(threads));
      const detail::GemmProblem oriented = plan.transposes ? problem.transposed() : problem;
      const Index tasks = DenseScheduler(oriented, plan.tile).tasks();
      CHECK(plan.workers == threads);
      CHECK(4 * tasks >= 3 * round_up(tasks, threads));
      CHECK(plan.workspace.words() <= 2 << 20);
    }
  }
}

// A tiny cache makes small problems cross every block boundary. This also runs the bfloat16
// kernels on processors where they are not the fastest choice.
TEST(results_hold_for_any_cache_size_and_thread_count) {
  for (const Isa& isa : available_isas()) {
    for (int seed = 0; seed < 100; ++seed) {
      Random random(1000 + seed);
      const Machine machine{isa, true, random.pick({16, 64}) << 12, random.pick({1, 2, 5, 16})};
      GemmCase call = random_case(random, random_size(random, 2'000'000));
      if (isa.bfloat16_kernels != nullptr) call.a.dtype = call.b.dtype = DType::bfloat16;
      check_case(random, call, [&](const auto&... arguments) {
        gemm(detail::gemm_problem(arguments...).value(), machine);
      });
    }
  }
}

}  // namespace
}  // namespace wootz::test
