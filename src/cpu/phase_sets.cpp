#include "cpu/phase_sets.h"

#include "ops/conv_phases.h"

namespace wootz::detail::cpu {
namespace {

/// One side of a PhaseSet.
struct PhaseRun {
  ConvAxis axis;
  Index weight_offset;
  Index out_offset;
  Index count = 1;
  Index weight_stride = 0;
  Index out_stride = 0;

  /// Takes in a lone phase, if that continues the run.
  bool absorb(const PhaseRun& next) {
    if (next.axis != axis) return false;
    if (count == 1) {
      weight_stride = next.weight_offset - weight_offset;
      out_stride = next.out_offset - out_offset;
    }
    if (next.weight_offset != weight_offset + count * weight_stride ||
        next.out_offset != out_offset + count * out_stride)
      return false;
    ++count;
    return true;
  }
};

Index distance_between(const ConvArray& from, const ConvArray& to) {
  return (static_cast<char*>(to.data) - static_cast<char*>(from.data)) / size_of(from.dtype);
}

std::vector<PhaseRun> runs_along(ConvProblem problem, int axis) {
  // A dilation makes several runs take turns.
  constexpr int open_runs = 64;
  problem.axes = {ConvAxis{}, ConvAxis{}, problem.axes[axis]};
  std::vector<PhaseRun> runs;
  for_each_phase(problem, [&](const ConvProblem& phase) {
    const PhaseRun next{phase.axes[2], distance_between(problem.weight, phase.weight),
                        distance_between(problem.out, phase.out)};
    for (Index i = std::ssize(runs) - 1; i >= 0 && i >= std::ssize(runs) - open_runs; --i) {
      if (runs[i].absorb(next)) return;
    }
    runs.push_back(next);
  });
  return runs;
}

}  // namespace

std::vector<PhaseSet> phase_sets(const ConvProblem& problem) {
  if (!problem.has_terms()) return {{without_terms(problem)}};
  std::vector<PhaseSet> sets;
  if (!problem.has_spacing()) {
    for_each_phase(problem, [&](const ConvProblem& phase) { sets.push_back({phase}); });
    return sets;
  }
  sets.push_back({problem});
  for (int axis = 0; axis < 3; ++axis) {
    const std::vector<PhaseRun> runs = runs_along(problem, axis);
    std::vector<PhaseSet> finer;
    for (const PhaseSet& set : sets) {
      // These outputs have no taps whatever their other coordinates are.
      if (set.first.taps() == 0) {
        finer.push_back(set);
        continue;
      }
      for (const PhaseRun& run : runs) {
        PhaseSet& part = finer.emplace_back(set);
        part.first.axes[axis] = run.axis;
        move(part.first.weight, run.weight_offset);
        move(part.first.out, run.out_offset);
        part.shape.push_back(run.count);
        part.weight_strides.push_back(run.weight_stride);
        part.out_strides.push_back(run.out_stride);
        if (run.axis.taps == 0) part.first = without_terms(part.first);
      }
    }
    sets = std::move(finer);
  }
  return sets;
}

}  // namespace wootz::detail::cpu
