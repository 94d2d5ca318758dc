#include "ops/conv_backward.h"

#include <cstdlib>
#include <utility>

#include "cpu/conv.h"
#include "cpu/conv_padding.h"
#include "cpu/conv_products.h"
#include "cpu/depthwise_gradient.h"
#include "cpu/threads.h"
#include "ops/broadcast.h"

namespace wootz::detail::cpu {
namespace {

float one = 1.0F;

/// Whether the windows are best broadcast from the image. A few channels are slow to copy, and a
/// few filters do not pay for that. Each row of the image starts the sums anew.
bool broadcasts_windows(const ConvProblem& p, const Unfolded& input, const Machine& machine) {
  constexpr Index most_channels = 4;
  constexpr Index shortest_row = 64;
  if (!input.windows || p.input.dtype != DType::float32) return false;
  const Kernels& kernels = *machine.isa.kernels;
  const ConvAxis& x = input.windows->axes[2];
  // Planes without a stride are copied by whole vectors.
  const bool copies_slowly = x.stride == 2 || (x.stride == 1 && !input.windows->along_pixels);
  return copies_slowly && x.output >= shortest_row && p.taps() > 1 && p.channels <= most_channels &&
         p.filters <= kernels.tile_columns && 2 * p.filters > kernels.lanes;
}

/// A row for each filter and a column for each step, or the transpose, with K running over the
/// pixels.
ConvProduct product_over_pixels(const ConvProblem& p, const Machine& machine) {
  const Unfolded input = unfold(p);
  const Unfolded d_out = unfold(with_out_as_input(p));
  ConvProduct product{{.batch = {p.groups},
                       .m = p.filters,
                       .n = input.steps.count(),
                       .k = p.pixels(),
                       .a = d_out.matrices.transposed(),
                       .b = input.matrices,
                       .c = {.batch_strides = {0}},
                       .out = {p.weight.data, p.weight.dtype, 0, 0, {p.weight_group_stride}}},
                      {.a = d_out.windows, .b = input.windows, .sums_pixels = true}};
  product.set_out_axes({{p.filters}, {p.weight.outer_stride}}, input.steps);
  if (!broadcasts_windows(p, input, machine)) return product;
  product = product.transposed();
  product.parts.broadcasts_a = true;
  return product;
}

/// Without a stride, either the input or the result's gradient can be unfolded. The one with far
/// fewer elements in a pixel is cheaper.
ConvProblem with_narrow_side_unfolded(const ConvProblem& p) {
  if (p.taps() == 1 || !p.has_terms() || 4 * p.filters > p.channels) return p;
  const ConvProblem swapped = transposed(p);
  // All samples are then multiplied, not only those at which a window starts.
  return swapped.has_spacing() || 8 * p.samples() > 9 * p.pixels() ? p : swapped;
}

/// Whether a skinny loop could read the planes of each image in place, but not those of all.
bool sums_by_images(ConvProblem p) {
  constexpr Index most_rows = 12;
  if (!p.has_terms() || p.batch == 1 || std::min(p.channels, p.filters) > most_rows ||
      p.pixels() < fewest_pixels_of_a_matrix * p.batch) {
    return false;
  }
  p.batch = 1;
  const auto is_planes = [](const std::optional<Matrices>& x) {
    return x && (x->row_stride == 1 || x->row_stride == 0);
  };
  return is_planes(as_it_lies(p)) && is_planes(as_it_lies(with_out_as_input(p)));
}

/// Each image has a float32 gradient of its own, and a row of ones adds them.
void add_gradient_by_images(Passes& passes, ConvProblem p, const Machine& machine) {
  const Index images = std::exchange(p.batch, 1);
  const Axes weights{{p.groups, p.filters, p.channels},
                     {p.weight_group_stride, p.weight.outer_stride, p.weight.channel_stride}};
  const Index count = weights.count();
  void* const sums = passes.make<std::vector<float>>(images * count).data();
  GemmProblem each = product_over_pixels(p, machine).gemm;
  each.batch = {images, p.groups};
  each.a.batch_strides = {p.out.outer_stride, each.a.batch_strides[0]};
  each.b.batch_strides = {p.input.outer_stride, each.b.batch_strides[0]};
  each.c.batch_strides = {0, 0};
  each.out = {sums, DType::float32, p.channels, 1, {count, p.filters * p.channels}};
  add_products(passes, {{each, {.sums_pixels = true}}}, machine);
  ConvProduct all{{.m = 1,
                   .n = count,
                   .k = images,
                   .a = {&one},
                   .b = {sums, DType::float32, count, 1},
                   .out = {p.weight.data, p.weight.dtype}},
                  {}};
  all.set_out_axes({}, weights);
  add_products(passes, {all}, machine);
}

void add_weight_gradient(Passes& passes, const WeightGradientProblem& problem,
                         const Machine& machine) {
  if (has_narrow_groups(problem, machine)) return add_depthwise(passes, problem, machine);
  if (sums_by_images(problem)) return add_gradient_by_images(passes, problem, machine);
  for (const ConvProblem& taps : taps_without_padding({with_narrow_side_unfolded(problem)}))
    add_products(passes, {product_over_pixels(taps, machine)}, machine);
}

/// The bias is the weight of a channel of ones.
WeightGradientProblem bias_gradient(const ConvBackwardProblem& problem) {
  static std::uint16_t bfloat16_one = 0x3F80;
  ConvProblem ones = with_out_as_input(problem.forward);
  ones.filters *= std::exchange(ones.groups, 1);
  ones.channels = 1;
  ones.input = ones.out.dtype == DType::bfloat16 ? ConvArray{&bfloat16_one, DType::bfloat16}
                                                 : ConvArray{&one};
  for (ConvAxis& axis : ones.axes) axis.input_stride = 0;
  set_weight(ones, {{problem.d_bias.data, problem.d_bias.dtype, problem.d_bias.channel_stride}});
  return {ones};
}

/// Returns the problem without its activation, and with the gradient of the sums as its `out`.
ConvProblem add_activation_gradient(Passes& passes, const ConvProblem& forward,
                                    const Machine& machine) {
  Axes given = out_pixels(forward);
  given.shape.push_back(forward.groups * forward.filters);
  given.strides.push_back(forward.out.channel_stride);
  const Index count = given.count();
  // The sums and their gradient are dense, with their axes in the order of the given gradient's.
  std::array<int, 5> order{0, 1, 2, 3, 4};
  std::ranges::stable_sort(order, std::greater(),
                           [&](int i) { return std::abs(given.strides[i]); });
  Axes walk;
  for (const int i : order) {
    walk.shape.push_back(given.shape[i]);
    walk.strides.push_back(given.strides[i]);
  }
  const Dims sorted = strides_of({.shape = walk.shape});
  std::array<Index, 5> dense{};
  for (int i = 0; i < 5; ++i) dense[order[i]] = sorted[i];
  const auto with_dense_out = [&](DType dtype) {
    ConvProblem problem = forward;
    problem.out = {passes.make<Allocation>(count * size_of(dtype)).memory.get(), dtype, dense[0],
                   dense[4]};
    for (int i = 0; i < 3; ++i) problem.axes[i].out_stride = dense[i + 1];
    problem.activation = Activation::none;
    return problem;
  };
  const ConvProblem sums = with_dense_out(DType::float32);
  const ConvProblem gradient =
      forward.out.dtype == DType::float32 ? sums : with_dense_out(forward.out.dtype);
  add_convolution(passes, sums, machine);

  join_axes(walk.shape, {&walk.strides});
  if (walk.shape.empty()) walk = {{1}, {0}};
  const int last = walk.shape.size() - 1;
  const Index length = walk.shape[last];
  const Epilogue epilogue{.out = {gradient.out.data, gradient.out.dtype},
                          .c = {forward.out.data, forward.out.dtype, 0, walk.strides[last]},
                          .activation = forward.activation};
  const float* const first_sum = static_cast<float*>(sums.out.data);
  passes.add(0, [=](float* /*memory*/) {
    constexpr Index piece = 4096;
    const Index pieces = ceil_div(length, piece);
    parallel_for(count / length * pieces, useful_workers(count, machine),
                 [&](Index task, int /*worker*/) {
                   const Index done = take_coordinate(task, pieces) * piece;
                   const Index first = task * length + done;
                   Epilogue part = epilogue;
                   part.out = part.out.moved(first);
                   part.c = part.c.moved(offset_of(walk.shape, walk.strides, first));
                   machine.isa.kernels->apply_slopes(part, first_sum + first,
                                                     std::min(piece, length - done));
                 });
  });
  return gradient;
}

}  // namespace

void convolve_backward(const ConvBackwardProblem& problem, const Machine& machine) {
  Passes passes;
  ConvBackwardProblem plain = problem;
  ConvProblem& forward = plain.forward;
  if (forward.activation != Activation::none && forward.pixels() * forward.filters > 0) {
    forward = add_activation_gradient(passes, forward, machine);
  }
  if (plain.d_input.array.data != nullptr) add_convolution(passes, input_gradient(plain), machine);
  const auto add = [&](const WeightGradientProblem& part) {
    add_weight_gradient(passes, part, machine);
  };
  if (plain.d_weight.array.data != nullptr) for_each_weight_gradient(plain, add);
  if (plain.d_bias.data != nullptr) add(bias_gradient(plain));
  passes.run();
}

}  // namespace wootz::detail::cpu
