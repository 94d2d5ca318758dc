// Under input dilation, the outputs of an axis repeat in which of their taps meet a sample. Those
// that agree form a convolution of the undilated input with a part of the filter.

#include "ops/conv_phases.h"

#include <numeric>
#include <utility>
#include <vector>

namespace wootz::detail {
namespace {

using std::int64_t;

int64_t modulo(int64_t x, int64_t m) { return (x % m + m) % m; }

/// How many of `first`, `first + step` and so on are below `end`.
int64_t count_below(int64_t end, int64_t first, int64_t step) {
  return first < end ? (end - 1 - first) / step + 1 : 0;
}

/// The y for which x * y is 1 modulo m. They have no common factor.
int64_t inverse(int64_t x, int64_t m) {
  int64_t y = 0;
  for (int64_t rest = m, next_y = 1; x != 0;) {
    y = std::exchange(next_y, y - rest / x * next_y);
    rest = std::exchange(x, rest % x);
  }
  return modulo(y, m);
}

/// Evenly spaced outputs of one axis, and the taps that they use.
struct Part {
  ConvAxis axis = {};
  int64_t weight_offset = 0;
  int64_t out_offset = 0;
};

Part spaced_outputs(const ConvAxis& whole, int64_t first, int64_t step, int64_t outputs) {
  return {.axis = {.input = whole.input,
                   .output = outputs,
                   .taps = 0,
                   .input_stride = whole.input_stride,
                   .out_stride = outputs > 1 ? step * whole.out_stride : 0},
          .out_offset = first * whole.out_stride};
}

Part without_taps(const ConvAxis& whole) { return spaced_outputs(whole, 0, 1, whole.output); }

class AxisCutter {
 public:
  explicit AxisCutter(const ConvAxis& whole) : whole_(whole) {}

  void for_each_part(const auto& visit) const {
    if (spacing_ == 1) return visit(every_period(0));
    std::vector<int64_t> firsts;
    const int64_t classes = std::min(period_, whole_.output);
    for (int64_t first = 0; first < classes; ++first) {
      if (first_tap(first) >= whole_.taps) continue;
      firsts.push_back(first);
      visit(every_period(first));
    }
    // The other outputs get only the bias. A large dilation leaves many classes but few gaps.
    const int64_t laps = count_below(whole_.output, 0, period_);
    if (laps * std::ssize(firsts) + 1 < classes - std::ssize(firsts)) {
      return for_each_gap(firsts, visit);
    }
    for (int64_t first = 0; first < classes; ++first) {
      if (first_tap(first) >= whole_.taps) visit(every_period(first));
    }
  }

 private:
  int64_t start(int64_t output) const { return whole_.origin + output * whole_.stride; }

  /// The first tap of an output that meets no inserted zero. It may lie past the filter.
  int64_t first_tap(int64_t output) const {
    const int64_t distance = modulo(-start(output), spacing_);
    if (distance % common_ != 0) return whole_.taps;
    return distance / common_ * tap_inverse_ % tap_step_;
  }

  Part every_period(int64_t first) const {
    Part part = spaced_outputs(whole_, first, period_, count_below(whole_.output, first, period_));
    ConvAxis& axis = part.axis;
    const int64_t tap = first_tap(first);
    axis.taps = count_below(whole_.taps, tap, tap_step_);
    if (axis.taps == 0) return part;
    axis.origin = (start(first) + tap * whole_.dilation) / spacing_;
    if (axis.output > 1) axis.stride = period_ * whole_.stride / spacing_;
    if (axis.taps > 1) {
      axis.dilation = whole_.dilation / common_;
      axis.weight_stride = tap_step_ * whole_.weight_stride;
    }
    part.weight_offset = tap * whole_.weight_stride;
    return part;
  }

  void for_each_gap(const std::vector<int64_t>& firsts, const auto& visit) const {
    int64_t next = 0;
    const auto visit_up_to = [&](int64_t end) {
      if (next < end) visit(spaced_outputs(whole_, next, 1, end - next));
      next = end + 1;
    };
    for (int64_t lap = 0; lap < whole_.output; lap += period_) {
      for (const int64_t first : firsts) visit_up_to(std::min(lap + first, whole_.output));
    }
    visit_up_to(whole_.output);
  }

  ConvAxis whole_;
  int64_t spacing_ = whole_.spacing;
  int64_t period_ = spacing_ / std::gcd(whole_.stride, spacing_);
  int64_t common_ = std::gcd(whole_.dilation, spacing_);
  int64_t tap_step_ = spacing_ / common_;
  int64_t tap_inverse_ = inverse(whole_.dilation / common_, tap_step_);
};

/// Visits a phase for each choice of a part of the axes from `axis` on.
void visit_phases(const ConvProblem& problem, int axis, const PhaseVisitor& visit) {
  if (axis == 3) return visit(problem);
  const ConvAxis& whole = problem.axes[axis];
  const auto visit_part = [&](const Part& part) {
    ConvProblem phase = problem;
    phase.axes[axis] = part.axis;
    move(phase.weight, part.weight_offset);
    move(phase.out, part.out_offset);
    if (part.axis.taps > 0) return visit_phases(phase, axis + 1, visit);
    // These outputs have no taps whatever their other coordinates are.
    for (int i = axis + 1; i < 3; ++i) phase.axes[i] = without_taps(problem.axes[i]).axis;
    visit(phase);
  };
  if (!problem.has_terms()) return visit_part(without_taps(whole));
  AxisCutter(whole).for_each_part(visit_part);
}

}  // namespace

void for_each_phase(const ConvProblem& problem, const PhaseVisitor& visit) {
  visit_phases(problem, 0, visit);
}

ConvProblem without_terms(ConvProblem problem) {
  for (ConvAxis& axis : problem.axes) axis = without_taps(axis).axis;
  return problem;
}

}  // namespace wootz::detail
