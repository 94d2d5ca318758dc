#include "cuda/conv/phases.h"

#include <algorithm>

#include "cuda/conv/windows.h"
#include "cuda/planning/choices.h"
#include "cuda/planning/stack.h"

namespace wootz::detail::cuda {

using std::int64_t;

bool interleaves(const ConvProblem& problem) {
  double phases = 1;
  double with_taps = 1;
  for (const ConvAxis& axis : problem.axes) {
    if (axis.spacing > 1 && (axis.stride > 1 || axis.dilation > 1)) return false;
    phases *= real(axis.spacing);
    with_taps *= real(std::min(axis.spacing, axis.taps));
  }
  // Phases without taps take room in the packed weight too.
  return phases <= 16 * with_taps && phases * real(problem.groups * problem.filters) <= 1 << 24;
}

Phases::Phases(const ConvProblem& given, int folded_axes)
    : windows(given), folded_axes_(folded_axes) {
  for (int i = 0; i < 3; ++i) {
    axes_[i].taps = static_cast<int>(given.axes[i].taps);
    if (given.axes[i].spacing > 1) cut(i);
  }
  const int64_t filter_stride = std::abs(given.out.channel_stride);
  has_inner_ = axes_[2].spacing > 1 && is_folded(2) &&
               (filter_stride == 0 || std::abs(strides_[2]) < filter_stride);
}

void Phases::cut(int index) {
  ConvAxis& axis = windows.axes[index];
  const int64_t spacing = axis.spacing;
  const auto modulo = [&](int64_t x) { return (x % spacing + spacing) % spacing; };
  const auto samples_from = [&](int64_t base) {
    return (axis.taps + spacing - 2 - base) / spacing + 1;
  };
  // Without a lead there are the fewest windows, and with the last base they are the shortest.
  int64_t base = modulo(-axis.origin);
  if (is_folded(index) && samples_from(base) > samples_from(spacing - 1)) base = spacing - 1;
  const int64_t lead = modulo(axis.origin + base);
  const int64_t count = (axis.output - 1 + lead) / spacing + 1;

  axes_[index].spacing = static_cast<int>(spacing);
  axes_[index].base = static_cast<int>(base);
  strides_[index] = axis.out_stride;
  leads_[index] = static_cast<int>(lead);
  tails_[index] = static_cast<int>(axis.output + lead - (count - 1) * spacing);
  (is_folded(index) ? folded : separate) *= spacing;
  has_zero_taps |= is_folded(index) && axis.taps > spacing && axis.taps % spacing != 0;
  uses_all_sums &= count * spacing == axis.output && axis.taps >= spacing;
  axis = {.input = axis.input,
          .output = count,
          .taps = samples_from(base),
          .origin = (axis.origin + base - lead) / spacing,
          .input_stride = axis.input_stride,
          .weight_stride = spacing * axis.weight_stride,
          .out_stride = count > 1 ? spacing * axis.out_stride : 0};
}

double Phases::used_share() const {
  double share = 1;
  for (int i = 0; i < 3 - folded_axes_; ++i) {
    share *= axes_[i].taps / real(axes_[i].spacing * windows.axes[i].taps);
  }
  return share;
}

kernels::Columns Phases::columns(int64_t groups, int64_t filters) const {
  const auto near = [&](int axis) { return is_folded(axis) ? axes_[axis].spacing : 1; };
  const auto far = [&](int axis) { return is_folded(axis) ? 1 : axes_[axis].spacing; };
  return {.inner = divisor(has_inner_ ? near(2) : 1),
          .filters = divisor(filters),
          .folded = radices(near(0), near(1), has_inner_ ? 1 : near(2)),
          .groups = divisor(groups),
          .separate = radices(far(0), far(1), far(2)),
          .axes = {axes_[0], axes_[1], axes_[2]}};
}

kernels::Placement Phases::placement(int64_t groups, int64_t filters) const {
  return {columns(groups, filters),
          windows.out.channel_stride,
          {strides_[0], strides_[1], strides_[2]},
          {leads_[0], leads_[1], leads_[2]},
          {tails_[0], tails_[1], tails_[2]}};
}

bool Phases::has_column_runs(int64_t filters, int unit) const {
  const ConvArray& out = windows.out;
  const Dims counts =
      joined_dims(out_pixel_strides(windows),
                  has_inner_ ? Dims{axes_[2].spacing, leads_[2], tails_[2], out.channel_stride}
                             : Dims{filters, strides_[2]});
  return (has_inner_ ? strides_[2] : out.channel_stride) == 1 && strides_[0] % unit == 0 &&
         strides_[1] % unit == 0 && in_whole_units(out.data, out.dtype, counts, unit);
}

}  // namespace wootz::detail::cuda
