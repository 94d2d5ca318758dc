#include "cuda/conv/placing.h"

#include <utility>

#include "cuda/conv/windows.h"
#include "ops/broadcast.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

/// As kernels::Runs.
enum class Runs { none, column_pairs, column_quads, row_quads };

bool has_row_quads(const Packed& packed, const ConvPlan& plan) {
  const ConvProblem& conv = packed.problem;
  Dims shape = pixel_shape(conv);
  Dims strides = out_pixel_strides(conv);
  if (!plan.has_patches() && !plan.has_lines) join_axes(shape, {&strides});
  const int last = shape.size() - 1;
  if (last < 0 || packed.phases.folded * packed.phases.separate > 1 ||
      std::exchange(strides[last], shape[last]) != 1) {
    return false;
  }
  return in_whole_units(conv.out.data, conv.out.dtype,
                        joined_dims(strides, {conv.out.channel_stride, plan.patching.box[3]}), 4);
}

Runs runs_of(const Packed& packed, const ConvPlan& plan) {
  const int64_t filters = packed.problem.filters / packed.phases.folded;
  if (is_half(packed.problem.out.dtype)) {
    if (packed.phases.has_column_runs(filters, 4)) return Runs::column_quads;
    if (has_row_quads(packed, plan)) return Runs::row_quads;
  }
  return packed.phases.has_column_runs(filters, 2) ? Runs::column_pairs : Runs::none;
}

}  // namespace

bool needs_placing(const Packed& packed, const ConvPlan& plan) {
  const ConvProblem& conv = packed.problem;
  return packed.phases.folded * packed.phases.separate > 1 || is_planar(conv) || plan.has_lines ||
         (!plan.has_patches() && !pixel_stride(conv));
}

Part placing_epilogue(const Packed& packed, const ConvPlan& plan) {
  constexpr std::array runs{"none", "column_pairs", "column_quads", "row_quads"};
  return {join("PlacingEpilogue<MMA, Fused, Scheduler, Runs::",
               runs.at(static_cast<int>(runs_of(packed, plan))), ">"),
          "kernels/conv/placing_epilogue.cuh"};
}

/// A store takes as long as the sectors that it touches, and separate phases each touch them all.
double store_ratio_of(const Packed& packed, const ConvPlan& plan) {
  const Runs runs = runs_of(packed, plan);
  const bool has_gaps =
      std::abs(packed.problem.axes[2].out_stride) > 1 && !packed.phases.has_inner();
  double ratio = runs != Runs::none ? 0.35 : has_gaps ? 5.2 : 1.7;
  // Rows of pixels that different tiles write share the sectors at their ends.
  if (is_planar(packed.problem) && packed.phases.separate > 1) ratio += 1.2;
  // Nothing hides a wide tile's stores, and they come all at once.
  return plan.tile.columns > 160 ? ratio + 1 : ratio;
}

PlacedSums split_sums(const Packed& packed, const kernels::StridedArray& parts, int splits) {
  const ConvProblem& conv = packed.problem;
  const kernels::Placement placement = packed.placement();
  const kernels::Columns& columns = placement.columns;
  const int64_t filters = columns.filters.value;
  PlacedSums sums{parts.data, parts.batch_stride, splits};
  sums.add_axis(conv.groups, splits * parts.batch_stride, filters * conv.out.channel_stride,
                filters * conv.bias.channel_stride);
  const Dims shape = pixel_shape(conv);
  const Dims rows = row_major_strides(shape);
  const Dims strides = out_pixel_strides(conv);
  for (int i = 0; i < 4; ++i) sums.add_axis(shape[i], rows[i] * parts.row_stride, strides[i]);
  int64_t width = conv.filters;
  for (int i = 0; i < 3; ++i) {
    width /= columns.folded.of[i].value;
    sums.add_axis(columns.folded.of[i].value, width, placement.phase_strides[i]);
  }
  sums.add_axis(filters, columns.inner.value, conv.out.channel_stride, conv.bias.channel_stride);
  sums.add_axis(columns.inner.value, 1, placement.phase_strides[2]);
  return sums;
}

}  // namespace wootz::detail::cuda
