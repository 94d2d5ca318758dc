#include "cpu/experts.h"

#include "cpu/expert_kernels.h"
#include "cpu/integers.h"
#include "cpu/plan.h"
#include "cpu/scheduler.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

constexpr double gate_cycles = 3;  // For each result.

Index expert_of(const TokenRoutes& routes, Index token, Index choice) {
  const Integers& ids = routes.ids;
  return read_integer(ids.data, ids.dtype, token * ids.strides[0] + choice * ids.strides[1]);
}

Block single(float& value) { return {&value, DType::float32, 0, 1}; }

float share_of(const TokenRoutes& routes, Index token, Index choice, const ExpertKernels& kernels) {
  float share = 1;
  if (routes.shares.data != nullptr)
    kernels.copy(corner_of(routes.shares).at(token, choice), single(share), 1);
  return share;
}

GatedRow gated_row(const GatingProblem& problem, const Matrices& sums, Index row) {
  Block gates = corner_of(sums).at(row, 0);
  const GateLayout layout = problem.gate.layout;
  if (layout != GateLayout::interleaved)
    return {gates, gates.at(0, layout == GateLayout::halves ? problem.width : 0)};
  gates.column_stride = 2;
  return {gates, gates.moved(1)};
}

}  // namespace

void check_ids(const TokenRoutes& routes, const Checks& checks) {
  for (Index route = 0; route < routes.count(); ++route) {
    const Index id = expert_of(routes, route / routes.top_k, route % routes.top_k);
    if (id >= -1 && id < routes.experts) continue;
    checks.fail<IndexError>("ids holds " + describe_integer(id) + ", but up has " +
                            std::to_string(routes.experts) +
                            " experts; count them from 0, and use -1 for none");
  }
}

void expert_step(const GatingProblem& problem, const Machine& machine) {
  const ExpertKernels& kernels = *machine.isa.kernels->experts;
  parallel_for(problem.rows, useful_workers(gate_cycles * problem.rows * problem.width, machine),
               [&](Index row, int /*worker*/) {
                 kernels.gate(problem.gate, gated_row(problem, problem.sums, row),
                              corner_of(problem.out).at(row, 0), problem.width);
               });
}

void expert_step(const GateGradientProblem& problem, const Machine& machine) {
  const ExpertKernels& kernels = *machine.isa.kernels->experts;
  const GatingProblem& forward = problem.forward;
  const TokenRoutes& routes = problem.routes;
  float one = 1;
  kernels.copy(single(one), corner_of(problem.one), 1);
  const int workers = useful_workers(2 * gate_cycles * forward.rows * forward.width, machine);
  parallel_for(forward.rows, workers, [&](Index route, int /*worker*/) {
    const Index token = route / routes.top_k;
    const Index choice = route % routes.top_k;
    const Index expert = expert_of(routes, token, choice);
    float d_share = 0;
    if (expert >= 0) {
      d_share = kernels.gate_gradient(forward.gate, gated_row(forward, forward.sums, route),
                                      corner_of(forward.out).at(route, 0),
                                      share_of(routes, token, choice, kernels),
                                      gated_row(forward, problem.d_sums, route), forward.width);
    }
    if (expert >= 0 && problem.bias.data != nullptr) {
      d_share += kernels.dot(corner_of(problem.bias).at(expert, 0),
                             corner_of(problem.d_out).at(token, 0), problem.columns);
    }
    if (problem.d_shares.data != nullptr)
      kernels.copy(single(d_share), corner_of(problem.d_shares).at(token, choice), 1);
  });
}

void expert_step(const RouteSumProblem& problem, const Machine& machine) {
  constexpr Index piece = 2048;
  const ExpertKernels& kernels = *machine.isa.kernels->experts;
  const TokenRoutes& routes = problem.routes;
  const Index pieces = ceil_div(problem.columns, piece);
  const int workers = useful_workers(0.5 * routes.count() * problem.columns, machine);
  parallel_for(routes.tokens * pieces, workers, [&](Index token, int /*worker*/) {
    const Index column = take_coordinate(token, pieces) * piece;
    const Index count = std::min(piece, problem.columns - column);
    float sums[piece];
    std::fill_n(sums, round_up(count, line_words), 0.0F);
    for (Index choice = 0; choice < routes.top_k; ++choice) {
      const Index expert = expert_of(routes, token, choice);
      if (expert < 0) continue;
      const float share = share_of(routes, token, choice, kernels);
      const Index route = token * routes.top_k + choice;
      kernels.add_scaled(sums, corner_of(problem.parts).at(route, column), share, count);
      if (problem.bias.data != nullptr)
        kernels.add_scaled(sums, corner_of(problem.bias).at(expert, column), share, count);
    }
    kernels.copy(single(*sums), corner_of(problem.out).at(token, column), count);
  });
}

}  // namespace wootz::detail::cpu
