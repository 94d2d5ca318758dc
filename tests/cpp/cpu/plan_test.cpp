// Plans, and their results, on machines other than this one.

#include "cpu/plan.h"

#include "check.h"
#include "cpu/attention_plan.h"
#include "cpu/conv.h"
#include "cpu/gather.h"
#include "cpu/gemm.h"
#include "cpu/isa_of_pieces.h"
#include "cpu/masked.h"
#include "operators/conv_case.h"
#include "operators/masked_case.h"
#include "operators/segmented_case.h"
#include "ops/block_masked_mm.h"
#include "ops/gather_mm.h"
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

TEST(a_large_result_is_not_split_along_k) {
  for (const int threads : {7, 16}) {
    for (Index side = 2500; side < 5000; side += 212) {
      CHECK(plan_gemm(problem_of({side, side, side}, "NT"), machine_with(threads)).tile.k == side);
    }
  }
}

TEST(a_large_result_is_stored_along_its_rows) {
  for (const GemmSize& size : {GemmSize{4000, 3000, 700}, {3000, 5000, 500}}) {
    CHECK(!plan_gemm(problem_of(size, "NT"), machine_with(16)).transposes);
  }
}

void use_bfloat16(GemmCase& call) { call.a.dtype = call.b.dtype = DType::bfloat16; }
void use_bfloat16(ConvCase& call) { call.weight_dtype = call.dtype = DType::bfloat16; }
void use_bfloat16(auto& call) { use_bfloat16(call.gemm); }

// A tiny cache makes small problems cross every block boundary. This also runs the bfloat16
// kernels on processors where they are not the fastest choice.
template <class Draw, class Run>
void check_on_random_machines(int cases, const Draw& draw, const Run& run) {
  std::vector<Isa> isas = available_isas();
  if (const auto pieces = isa_of_pieces()) isas.push_back(*pieces);
  for (const Isa& isa : isas) {
    for (int seed = 0; seed < cases; ++seed) {
      Random random(1000 + seed);
      const Machine machine{isa, true, random.pick({16, 64}) << 12, random.pick({1, 2, 5, 16})};
      auto call = draw(random);
      if (isa.bfloat16_kernels != nullptr) use_bfloat16(call);
      check_case(random, call, [&](const auto&... arguments) { run(machine, arguments...); });
    }
  }
}

TEST(results_hold_for_any_cache_size_and_thread_count) {
  check_on_random_machines(
      100, [](Random& random) { return random_case(random, random_size(random, 2'000'000)); },
      [](const Machine& machine, const auto&... arguments) {
        gemm(detail::gemm_problem(arguments...).value(), machine);
      });
}

TEST(gathered_results_hold_for_any_cache_size_and_thread_count) {
  check_on_random_machines(
      40, [](Random& random) { return random_gather_case(random, 2'000'000); },
      [](const Machine& machine, const auto&... arguments) {
        detail::cpu::gather_mm(detail::gather_problem(arguments...).value(), machine);
      });
}

TEST(segmented_results_hold_for_any_cache_size_and_thread_count) {
  check_on_random_machines(
      20, [](Random& random) { return random_segmented_case(random, 4'000'000); },
      [](const Machine& machine, const auto&... arguments) {
        detail::cpu::segmented_mm(detail::segmented_problem(arguments...).value(), machine);
      });
}

TEST(masked_results_hold_for_any_cache_size_and_thread_count) {
  check_on_random_machines(
      30, [](Random& random) { return random_masked_case(random, 3'000'000); },
      [](const Machine& machine, const auto&... arguments) {
        detail::cpu::block_masked_mm(detail::masked_problem(arguments...).value(), machine);
      });
}

TEST(convolutions_hold_for_any_cache_size_and_thread_count) {
  check_on_random_machines(
      60, [](Random& random) { return random_conv_case(random, 2'000'000); },
      [](const Machine& machine, auto& input, auto& weight, auto& out, auto& options) {
        convolve(detail::conv_problem(detail::conv_call(input, weight, options), out).value(),
                 machine);
      });
}

TEST(decoding_splits_a_long_sequence_among_short_ones) {
  std::int32_t lengths[] = {100, 60000, 0, 300};
  const detail::AttentionProblem problem{.batch = 4,
                                         .query_heads = 4,
                                         .key_heads = 1,
                                         .queries = 1,
                                         .keys = 65536,
                                         .depth = 128,
                                         .value_depth = 128,
                                         .k = {.column_stride = 1},
                                         .v = {.column_stride = 1},
                                         .lengths = {lengths, DType::int32, 1}};
  const AttentionPlan plan = plan_attention(problem, machine_with(8));
  CHECK(plan.reads_in_place && plan.workers == 8 && plan.splits.size() == 1);
  Index covered[4] = {};
  for (const AttentionTask& task : plan.tasks) {
    CHECK(task.keys.begin == covered[task.batch] && task.keys.size() < 60000 / 15);
    CHECK(task.keys.begin < 50000 || task.keys.size() < 60000 / 64);
    covered[task.batch] = task.keys.end;
  }
  CHECK(std::ranges::equal(covered, lengths));
}

}  // namespace
}  // namespace wootz::test
