#include "cuda/conv/packed.h"

#include "cuda/conv/windows.h"

namespace wootz::detail::cuda {
namespace {

using std::int64_t;

ConvProblem unspaced(ConvProblem problem) {
  for (ConvAxis& axis : problem.axes) axis.spacing = 1;
  return problem;
}

}  // namespace

bool can_turn_filters(const ConvProblem& problem) {
  const ConvArray& weight = problem.weight;
  const Dims strides = along_axes(weight.channel_stride, problem, &ConvAxis::weight_stride);
  const auto is_near = [](int64_t stride) { return std::abs(stride) < 1 << 24; };
  return problem.groups == 1 && weight.outer_stride == 1 &&
         weight.channel_stride >= problem.filters && problem.taps() < 1 << 9 &&
         std::ranges::all_of(strides, is_near) &&
         in_whole_units(weight.data, weight.dtype, strides, 8);
}

// kernels::Depthwise skips the inserted zeros itself.
Packed::Packed(const ConvProblem& given, const ConvPlan& plan)
    : phases(plan.loop == Loop::own ? unspaced(given) : given, plan.folded_axes),
      problem(plan.loop == Loop::own ? given : phases.windows),
      given_channels(given.channels) {
  plan.loop == Loop::own ? pack_for_depthwise() : pack_for_product(given, plan);
}

void Packed::pack_for_depthwise() {
  // In a plane, neighbouring threads share a filter, and gain nothing from a copy.
  if (!is_planar(problem) || !filter_stride(problem) || !tap_stride(problem))
    weight = {problem, phases, 1, {DType::float32, 1}};
  if (!is_planar(problem) && std::abs(problem.input.channel_stride) > 1 && problem.groups > 4) {
    input = ImagePacking::of_input(problem, 1, {problem.input.dtype, round_up(problem.groups, 8)});
  }
}

void Packed::pack_for_product(const ConvProblem& given, const ConvPlan& plan) {
  const bool is_hopper = plan.loop == Loop::hopper;
  const bool pieces = plan.makes_pieces();
  const DType element = plan.element(problem.input.dtype);
  const int64_t block = 128 / size_of(element);
  const int64_t unit = plan.piece_bytes / size_of(element);
  const int64_t groups = problem.groups / plan.joined;
  const int64_t channels = problem.channels * plan.joined;
  // A separate phase skips whole K blocks.
  const int64_t padded_tap =
      round_up(channels, is_hopper || pieces || phases.separate > 1 ? block : unit);
  tap_depth = pieces ? 3 * padded_tap : padded_tap;

  if (!plan.turns_filters && !plan.is_stem) pack_weight(given, plan, padded_tap);

  // TMA gives zeros past the last channel, but not past a group's.
  const bool fills_zeros = is_hopper && groups == 1 && !pieces;
  const bool in_place =
      plan.patching.gathers ||
      (!pieces && problem.input.dtype == element && (fills_zeros || channels == padded_tap) &&
       has_whole_units(problem, problem.input, &ConvAxis::input_stride, 0, unit));
  const PackedRun run{element, fills_zeros ? round_up(channels, 16) : padded_tap, pieces};
  if (!in_place) input = ImagePacking::of_input(problem, groups, run);
  problem.channels = in_place ? channels : run.stored();
  problem.groups = groups;
  problem.filters *= plan.joined * phases.folded;
}

void Packed::pack_weight(const ConvProblem& given, const ConvPlan& plan, int64_t padded_tap) {
  const DType element = plan.element(problem.input.dtype);
  if (plan.makes_pieces() || plan.joined > 1 || problem.weight.dtype != element ||
      problem.channels != padded_tap || given.has_spacing() ||
      !reads_filters(plan, 128 / size_of(element))) {
    weight = {given, phases, plan.joined, {element, padded_tap, plan.makes_pieces()}};
    problem.weight = {nullptr, element, weight->pitch(), 1};
    int64_t stride = tap_depth;
    for (int i = 2; i >= 0; --i) {
      problem.axes[i].weight_stride = problem.axes[i].taps > 1 ? stride : 0;
      stride *= problem.axes[i].taps;
    }
  } else {
    problem.weight.outer_stride = filter_stride(problem).value();
  }
}

/// Hopper's loader takes taps that lie whole K blocks apart, and the portable one dense filters.
bool Packed::reads_filters(const ConvPlan& plan, int64_t block) const {
  int64_t span = problem.channels;
  for (int i = 2; i >= 0; --i) {
    const ConvAxis& axis = problem.axes[i];
    const bool suits_loader =
        plan.loop == Loop::hopper ? axis.weight_stride % block == 0 : axis.weight_stride == span;
    if (axis.taps > 1 && !suits_loader) return false;
    span += (axis.taps - 1) * std::abs(axis.weight_stride);
  }
  const int64_t stride = filter_stride(problem).value_or(0);
  return stride >= span && stride < 1 << 30 &&
         has_whole_units(problem, problem.weight, &ConvAxis::weight_stride, stride, block / 8);
}

}  // namespace wootz::detail::cuda
