#include "cpu/gemm.h"

#include "cpu/plan.h"
#include "cpu/scheduler.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// The float32 results of a split along K: a matrix for each batch index and part.
struct PartialSums {
  float* data;
  Index rows, stride, parts;

  Accumulators of(Index batch_index, Index part) const {
    return Accumulators{data, stride}.at((batch_index * parts + part) * rows, 0);
  }
};

// Parts are added in a fixed order, so the bits do not depend on which thread came first.
void join_parts(const GemmProblem& problem, const Plan& plan, const PartialSums& partial) {
  parallel_for(problem.batch_count() * problem.m, plan.workers, [&](Index task, int /*worker*/) {
    const Index batch_index = task / problem.m;
    const Index row = task % problem.m;
    const Accumulators total = partial.of(batch_index, 0).at(row, 0);
    for (Index part = 1; part < partial.parts; ++part) {
      const float* addend = partial.of(batch_index, part).at(row, 0).data;
      for (Index column = 0; column < problem.n; ++column) total.data[column] += addend[column];
    }
    plan.kernels->finish(epilogue_of(problem, batch_index).at(row, 0), total, 1, problem.n);
  });
}

void run(const GemmProblem& problem, const Plan& plan) {
  const DenseScheduler scheduler(problem, plan.tile);
  const bool splits_k = scheduler.parts() > 1;
  const Index stride = round_up(problem.n, line_words);
  const Index partial_words =
      splits_k ? problem.batch_count() * scheduler.parts() * problem.m * stride : 0;
  float* const memory = scratch(partial_words + plan.workers * plan.workspace.words());
  const PartialSums partial{memory, problem.m, stride, scheduler.parts()};

  parallel_for(scheduler.tasks(), plan.workers, [&](Index task, int worker) {
    const TilePlace place = scheduler.place(task);
    Tile tile = scheduler.tile(place);
    if (splits_k) {
      const Accumulators accumulators =
          partial.of(place.batch_index, place.part).at(place.row, place.column);
      tile.epilogue = {.out = {accumulators.data, DType::float32, accumulators.stride, 1}};
    }
    plan.main_loop(tile, plan.workspace.at(memory + partial_words, worker));
  });
  if (splits_k) join_parts(problem, plan, partial);
}

}  // namespace

void gemm(const GemmProblem& problem, const Machine& machine) {
  const Plan plan = plan_gemm(problem, machine);
  if (plan.transposes) return run(problem.transposed(), plan);
  run(problem, plan);
}

}  // namespace wootz::detail::cpu
