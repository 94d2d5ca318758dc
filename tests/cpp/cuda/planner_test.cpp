// What holds for every plan, whatever the cost model prefers.

#include <limits>
#include <map>

#include "check.h"
#include "cuda/problems.h"

using namespace wootz;
using namespace wootz::test;
using namespace wootz::detail::cuda;

namespace {

void require(bool holds, const GemmSetup& setup, int line = __builtin_LINE()) {
  if (holds) return;
  fail(to_string(setup.plan, "own") + " on " + setup.gpu.architecture() + " for " +
           describe(setup.problem),
       __FILE__, line);
}

template <class Visit>
void for_random_candidates(std::uint64_t seed, Visit visit) {
  Random random(seed);
  for (int round = 0; round < 1000; ++round) {
    const GpuProperties gpu = random_card(random);
    for_each_candidate(random_problem(random), gpu, visit);
  }
}

/// Without the copies that zero strides make.
Index distinct_elements(const detail::Matrices& array, const Dims& batch, Index rows,
                        Index columns) {
  const Dims shape = joined(batch, {rows, columns});
  const Dims strides = joined(array.batch_strides, {array.row_stride, array.column_stride});
  Index count = 1;
  for (int axis = 0; axis < shape.size(); ++axis) count *= strides[axis] == 0 ? 1 : shape[axis];
  return count;
}

Index elements_of_a(const GemmProblem& p) { return distinct_elements(p.a, p.batch, p.m, p.k); }
Index elements_of_b(const GemmProblem& p) { return distinct_elements(p.b, p.batch, p.k, p.n); }

}  // namespace

TEST(every_problem_gets_one_of_its_candidates_and_none_is_expected_to_be_faster) {
  Random random(1);
  for (int round = 0; round < 1000; ++round) {
    const GpuProperties gpu = random_card(random);
    const GemmProblem problem = random_problem(random);
    std::map<std::string, double> times;
    for_each_candidate(problem, gpu, [&](const MatmulPlan& plan, const GemmSetup& setup) {
      const double time = estimate_microseconds(problem, plan, gpu);
      require(std::isfinite(time) && time > 0, setup);
      require(times.emplace(to_string(plan), time).second, setup);
    });
    const double chosen = times.at(to_string(fastest_plan(problem, gpu)));
    for (const auto& [name, time] : times) CHECK(chosen <= time);
  }
}

TEST(every_candidate_can_be_launched) {
  for_random_candidates(2, [](const MatmulPlan& plan, const GemmSetup& setup) {
    const bool tiled = plan.tile.rows > 0;
    const Index blocks =
        tiled ? setup.work.tiles() : dot_blocks(setup.problem, plan.dots) * plan.splits;
    require(blocks > 0 && blocks <= std::numeric_limits<int>::max(), setup);
    require(setup.block.threads <= 1024 && setup.block.shared_bytes <= setup.gpu.shared_bytes,
            setup);
    require(!tiled || (setup.stages >= 2 && plan.splits <= setup.work.k_steps), setup);
  });
}

TEST(only_hopper_gets_hopper_plans_and_the_rest_fit_consumer_cards) {
  int hopper_plans = 0;
  for_random_candidates(3, [&](const MatmulPlan& plan, const GemmSetup& setup) {
    if (plan.loop == Loop::hopper) {
      require(setup.gpu.hopper, setup);
      ++hopper_plans;
    } else {
      require(plan.cluster.blocks() == 1 && !setup.tma_store, setup);
      require(
          std::max(setup.block.shared_bytes, setup.block.declared_bytes) <= consumer_shared_bytes,
          setup);
    }
  });
  CHECK(hopper_plans > 1000);
}

TEST(float32_is_rounded_to_tf32_only_on_request) {
  for_random_candidates(4, [](const MatmulPlan& plan, const GemmSetup& setup) {
    require(plan.arithmetic != Arithmetic::tf32 || setup.problem.precision == Precision::tf32,
            setup);
  });
}

TEST(a_skinny_product_never_repacks_its_large_operand) {
  Random random(5);
  int repacks_of_the_small_one = 0;
  for (int round = 0; round < 1000; ++round) {
    const GpuProperties gpu = random_card(random);
    const Index few = random.between(1, 64);
    const Index many = random.between(1024, 32768);
    const GemmProblem problem = random_problem(random, few, many, random.between(256, 16384));
    // Folded batch axes may have added rows.
    if (problem.m > 64) continue;
    for_each_candidate(round % 2 == 0 ? problem : problem.transposed(), gpu,
                       [&](const MatmulPlan& plan, const GemmSetup& setup) {
                         const bool a_is_long = setup.problem.m > setup.problem.n;
                         const Index a = elements_of_a(setup.problem);
                         const Index b = elements_of_b(setup.problem);
                         require(!(plan.repack_a && a_is_long && a >= b), setup);
                         require(!(plan.repack_b && !a_is_long && b >= a), setup);
                         repacks_of_the_small_one += plan.repack_a || plan.repack_b;
                       });
  }
  CHECK(repacks_of_the_small_one > 100);
}

TEST(repacking_never_expands_a_broadcast_operand) {
  int broadcast_repacks = 0;
  for_random_candidates(6, [&](const MatmulPlan& plan, const GemmSetup& setup) {
    const GemmProblem& problem = setup.problem;
    const auto check_copy = [&](const Stack& copy, Index rows, Index elements) {
      require(copy.rows == rows && copy.span * rows * problem.k == elements, setup);
      broadcast_repacks += copy.span < problem.batch_count();
    };
    if (plan.repack_a) check_copy(setup.a.stored, problem.m, elements_of_a(problem));
    if (plan.repack_b) check_copy(setup.b.stored, problem.n, elements_of_b(problem));
  });
  CHECK(broadcast_repacks > 100);
}

// The plan decides the order of the sums, and so the bits of the result.
TEST(a_plan_depends_neither_on_earlier_calls_nor_on_addresses) {
  const auto plans = [](int first, int direction, Index moved_by) {
    std::vector<std::string> chosen(300);
    for (int i = 0, seed = first; i < std::ssize(chosen); ++i, seed += direction) {
      Random random(seed);
      GemmProblem problem = random_problem(random);
      for (detail::Matrices* array : {&problem.a, &problem.b, &problem.out}) {
        array->data = reinterpret_cast<void*>(reinterpret_cast<Index>(array->data) + moved_by);
      }
      chosen.at(seed) = to_string(fastest_plan(problem, random_card(random)));
    }
    return chosen;
  };
  CHECK(plans(0, 1, 0) == plans(299, -1, 3 * 256));
}

TEST(batch_invariance_has_unsplit_plans_for_any_number_of_rows) {
  for (const char* rest : {" 1536 4096 NT 1 bf16 none", " 3 77 NN 1 tf32 none"}) {
    for (Index rows = 1; rows < 100'000; rows += rows / 2 + 1) {
      GemmProblem problem = sample(std::to_string(rows) + rest);
      problem.batch_invariant = true;
      const std::vector<MatmulPlan> plans = candidate_plans(problem, h100);
      CHECK(plans.size() > 1);
      for (const MatmulPlan& plan : plans)
        CHECK(plan.loop != Loop::own && plan.arithmetic <= Arithmetic::fma && plan.splits == 1);
    }
  }
}
