#include "cpu/conv.h"

#include <cstdlib>
#include <utility>

#include "cpu/conv_bands.h"
#include "cpu/conv_few_filters.h"
#include "cpu/conv_padding.h"
#include "cpu/conv_products.h"
#include "cpu/depthwise.h"
#include "cpu/gemm.h"
#include "cpu/phase_sets.h"

namespace wootz::detail::cpu {
namespace {

/// Whether each image is better a matrix of its own, which can be read as it lies.
bool goes_by_images(ConvProblem phase) {
  if (phase.taps() != 1 || phase.pixels() < fewest_pixels_of_a_matrix * phase.batch ||
      !unfold(phase).windows)
    return false;
  phase.batch = 1;
  return !unfold(phase).windows;
}

/// A row for each pixel, and a column for each filter of each phase.
ConvProduct product_of(Passes& passes, const PhaseSet& set, const Machine& machine) {
  ConvProblem p = set.first;
  // Without terms, only the bias is written, and groups would cut it into short rows.
  if (!p.has_terms()) p.filters *= std::exchange(p.groups, 1);
  const Index images = goes_by_images(p) ? std::exchange(p.batch, 1) : 1;
  // Columns follow the output's memory.
  const bool filters_are_inner = std::ranges::all_of(set.out_strides, [&](Index stride) {
    return stride == 0 || std::abs(stride) > std::abs(p.out.channel_stride);
  });
  const auto with_filters = [&](const Dims& phases, Index filters) {
    Dims values = filters_are_inner ? Dims{} : Dims{filters};
    for (int i = 0; i < set.shape.size(); ++i) values.push_back(phases[i]);
    if (filters_are_inner) values.push_back(filters);
    return values;
  };
  const auto columns = [&](const Dims& phase_strides, Index filter_stride) {
    return Axes{with_filters(set.shape, p.filters), with_filters(phase_strides, filter_stride)};
  };
  const auto groups = [&](Index stride) { return Axes{{p.groups}, {stride}}; };
  const auto by_image = [](Matrices matrices, Index stride) {
    matrices.batch_strides = {stride, matrices.batch_strides[0]};
    return matrices;
  };
  const Unfolded input =
      unfold(p, p.out.channel_stride == 1 && p.filters >= machine.isa.kernels->lanes);
  const Matrices weight = as_matrices(passes, p.weight, groups(p.weight_group_stride), input.steps,
                                      columns(set.weight_strides, p.weight.outer_stride), machine);
  const Matrices bias = as_matrices(passes, p.bias, groups(p.filters * p.bias.channel_stride), {},
                                    columns({0, 0, 0}, p.bias.channel_stride), machine);
  const Axes out_columns = columns(set.out_strides, p.out.channel_stride);
  ConvProduct product{
      {.batch = {images, p.groups},
       .m = p.pixels(),
       .n = out_columns.count(),
       .k = input.steps.count(),
       .a = by_image(input.matrices, p.input.outer_stride),
       .b = by_image(weight, 0),
       .c = by_image(bias, 0),
       .out =
           {p.out.data, p.out.dtype, 0, 0, {p.out.outer_stride, p.filters * p.out.channel_stride}},
       .beta = 1.0F,
       .activation = p.activation},
      {.a = input.windows}};
  product.set_out_axes(out_pixels(p), out_columns);
  return product;
}

/// A pointwise layer whose arrays are all matrices. A small one would spend most of its time on
/// the planning that other layers need.
std::optional<GemmProblem> as_plain_product(const ConvProblem& p) {
  const auto is_pointwise = [](const ConvAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.spacing == 1;
  };
  if (p.groups > 1 || !p.has_terms() || !std::ranges::all_of(p.axes, is_pointwise) ||
      (p.weight.channel_stride != 1 && p.weight.outer_stride != 1)) {
    return std::nullopt;
  }
  const auto input = as_it_lies(p);
  const auto out_stride = out_pixels(p).stride();
  if (!input || !out_stride) return std::nullopt;
  return GemmProblem{
      .m = p.pixels(),
      .n = p.filters,
      .k = p.channels,
      .a = {input->data, input->dtype, input->row_stride, input->column_stride},
      .b = {p.weight.data, p.weight.dtype, p.weight.channel_stride, p.weight.outer_stride},
      .c = {p.bias.data, p.bias.dtype, 0, p.bias.channel_stride},
      .out = {p.out.data, p.out.dtype, *out_stride, p.out.channel_stride},
      .beta = 1.0F,
      .activation = p.activation};
}

/// An axis with one sample may have any spacing. With the filter's, each output takes only one tap.
ConvProblem with_lone_samples_spaced(ConvProblem problem) {
  constexpr Index largest_spacing = (Index{1} << 31) - 1;
  for (ConvAxis& axis : problem.axes) {
    if (axis.input == 1 && axis.dilation == 1)
      axis.spacing = std::clamp<Index>(axis.taps, 1, largest_spacing);
  }
  return problem;
}

/// The depthwise loop takes a pass for each phase. Many phases fill the vectors of a product.
bool has_few_phases(const std::vector<PhaseSet>& sets) {
  constexpr Index most_phases = 16;
  Index phases = 0;
  for (const PhaseSet& set : sets) phases += set.first.has_terms() ? element_count(set.shape) : 0;
  return phases <= most_phases;
}

/// Whether the depthwise loop does best to stage the zeros between samples. Its phases would each
/// transpose the input, and then write every other pixel of the planes.
bool multiplies_zeros(const ConvProblem& problem, const Machine& machine) {
  return problem.has_spacing() && problem.channels == 1 && problem.out.channel_stride != 1 &&
         problem.axes[0].spacing == 1 && problem.axes[1].spacing <= 2 &&
         problem.axes[2].spacing <= 2 && has_narrow_groups(problem, machine);
}

}  // namespace

void add_convolution(Passes& passes, const ConvProblem& problem, const Machine& machine) {
  if (add_bands(passes, problem, machine)) return;
  if (has_few_filters(problem)) return add_few_filters(passes, problem, machine, add_convolution);
  if (multiplies_zeros(problem, machine)) return add_depthwise(passes, {&problem, 1}, machine);
  const std::vector<PhaseSet> sets =
      phase_sets(has_narrow_groups(problem, machine) ? problem : with_lone_samples_spaced(problem));
  const bool may_go_by_phases = has_few_phases(sets);
  std::vector<ConvProduct> products;
  std::vector<ConvProblem> narrow_phases;
  for (const PhaseSet& set : sets) {
    if (!may_go_by_phases || !has_narrow_groups(set.first, machine)) {
      for (const ConvProblem& region : regions_without_padding(set.first)) {
        products.push_back(
            product_of(passes, {region, set.shape, set.weight_strides, set.out_strides}, machine));
      }
      continue;
    }
    for (Index i = 0; i < element_count(set.shape); ++i) {
      ConvProblem& phase = narrow_phases.emplace_back(set.first);
      move(phase.weight, offset_of(set.shape, set.weight_strides, i));
      move(phase.out, offset_of(set.shape, set.out_strides, i));
    }
  }
  add_depthwise(passes, narrow_phases, machine);
  add_products(passes, std::move(products), machine);
}

void convolve(const ConvProblem& problem, const Machine& machine) {
  Passes passes;
  if (const auto product = as_plain_product(problem); !product) {
    add_convolution(passes, problem, machine);
  } else if (!add_bands(passes, problem, machine)) {
    return gemm(*product, machine);
  }
  passes.run();
}

}  // namespace wootz::detail::cpu
