#include "cuda/conv/reduce.h"

#include "cuda/conv/phases.h"
#include "cuda/conv/windows.h"
#include "ops/conv_parts.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {

using std::int64_t;

ConvProblem simplified(ConvProblem problem) {
  for (ConvAxis& axis : problem.axes) {
    if (axis.output == 1) axis.stride = 1;
    if (axis.taps == 1) axis.dilation = 1;
  }
  // One sample has any spacing. With that of the filter, each output meets it once.
  const auto is_lone = [](const ConvAxis& axis) {
    return axis.input == 1 && axis.output > 1 && axis.stride == 1 && axis.dilation == 1;
  };
  if (std::ranges::none_of(problem.axes, is_lone)) return problem;
  ConvProblem spaced = problem;
  for (ConvAxis& axis : spaced.axes) {
    if (is_lone(axis)) axis.spacing = axis.taps;
  }
  return interleaves(spaced) ? spaced : problem;
}

void check_limits(const ConvProblem& problem) {
  constexpr int64_t limit = 1 << 24;
  const int64_t most =
      std::max({problem.groups * problem.channels, problem.groups * problem.filters,
                problem.taps() * problem.channels});
  if (most > limit) {
    throw ValueError(
        "convolution: on a GPU, the input's channels, the filters and the elements of a filter "
        "must each number at most 2^24, not " +
        std::to_string(most) + "; split the call");
  }
}

std::optional<GemmProblem> as_product(const ConvProblem& problem) {
  const bool has_terms = problem.taps() * problem.channels > 0;
  if (has_terms && (problem.taps() > 1 || problem.groups > 1 || problem.has_spacing() ||
                    std::ranges::any_of(problem.axes, is_padded))) {
    return std::nullopt;
  }
  const auto matrices = [](const ConvArray& array) {
    return Matrices{array.data, array.dtype, 0, array.channel_stride, {0, 0, 0, 0}};
  };
  GemmProblem gemm{.device = problem.device,
                   .batch = pixel_shape(problem),
                   .m = 1,
                   .n = problem.groups * problem.filters,
                   .a = {.dtype = problem.input.dtype, .batch_strides = {0, 0, 0, 0}},
                   .b = {.dtype = problem.weight.dtype, .batch_strides = {0, 0, 0, 0}},
                   .c = matrices(problem.bias),
                   .out = matrices(problem.out),
                   .beta = problem.bias.data != nullptr ? 1.0F : 0.0F,
                   .activation = problem.activation,
                   .precision = problem.precision};
  gemm.out.batch_strides = out_pixel_strides(problem);
  if (has_terms) {
    const ConvArray input = first_corner(problem);
    const ConvArray& weight = problem.weight;
    gemm.k = problem.channels;
    gemm.a = {input.data, input.dtype, 0, input.channel_stride, corner_strides(problem)};
    gemm.b = {weight.data, weight.dtype, weight.channel_stride, weight.outer_stride, {0, 0, 0, 0}};
  }
  fold_batch_axes(gemm);
  if (!has_terms || gemm.batch.empty()) return gemm;
  // Short runs would leave most of each tile empty, where a convolution's tiles span them.
  if (gemm.a.row_stride != 1) return gemm.m < 192 ? std::nullopt : std::optional(gemm);
  // With channels first, that would take a transposed copy. Patches need none, and waste less of
  // their tiles on the thinnest layers.
  const bool is_ragged = gemm.m < 128 && gemm.m * size_of(gemm.a.dtype) % 16 != 0;
  const bool is_thin = is_half(gemm.a.dtype) && std::max(gemm.n, gemm.k) <= 16;
  if (gemm.m < 48 || (is_ragged && gemm.n * gemm.k > 1 << 17) || is_thin) return std::nullopt;
  return gemm;
}

std::optional<std::array<ConvProblem, 2>> halves_if_large(const ConvProblem& problem) {
  if (problem.pixels() * problem.groups * problem.filters <= 1 << 30) return std::nullopt;
  if (const int64_t batch = problem.batch; batch > 1) {
    return std::array{images_of(problem, 0, batch / 2), images_of(problem, batch / 2, batch)};
  }
  int index = 0;
  while (problem.axes[index].output == 1) ++index;
  const int64_t outputs = problem.axes[index].output;
  return std::array{part_of(problem, index, 0, outputs / 2),
                    part_of(problem, index, outputs / 2, outputs)};
}

}  // namespace wootz::detail::cuda
