#include "cpu/conv_few_filters.h"

#include <utility>
#include <vector>

#include "cpu/conv_blocks.h"
#include "cpu/conv_operands.h"
#include "cpu/dense_copy.h"
#include "cpu/plan.h"
#include "cpu/threads.h"
#include "ops/conv_parts.h"

namespace wootz::detail::cpu {
namespace {

constexpr Index most_shifted_filters = 8;

/// An odd number of cache lines spreads the planes over the sets of L1.
Index plane_words(const ConvProblem& p) { return round_up(p.samples(), line_words) | line_words; }

Index term_bytes(const ConvProblem& p) {
  return p.taps() * p.filters * plane_words(p) * Index{sizeof(float)};
}

/// Halves the problem until its terms take at most `bytes`, or the halves would share many samples.
void cut_for_cache(const ConvProblem& p, Index bytes, std::vector<ConvProblem>& parts) {
  const auto is_long = [](const ConvAxis& axis) {
    return axis.output > 1 && axis.output >= 16 * axis.reach();
  };
  const int axis = std::ranges::find_if(p.axes, is_long) - p.axes.begin();
  if (term_bytes(p) <= bytes || (p.batch == 1 && axis == 3)) return parts.push_back(p);
  const Index count = p.batch > 1 ? p.batch : p.axes[axis].output;
  for (const auto& [first, end] : {std::pair{Index{0}, count / 2}, std::pair{count / 2, count}}) {
    cut_for_cache(p.batch > 1 ? images_of(p, first, end) : part_of(p, axis, first, end), bytes,
                  parts);
  }
}

/// Writes a dense plane of terms for each row of `weight`.
ConvProblem pointwise_terms(ConvProblem p, const DenseCopy& weight, float* terms) {
  p.filters *= p.taps();
  p.weight = {weight.data(), p.weight.dtype, p.channels, 1};
  p.out = {terms, DType::float32, 0, plane_words(p)};
  p.bias = {};
  p.activation = Activation::none;
  Index stride = 1;
  for (int i = 2; i >= 0; --i) {
    ConvAxis& axis = p.axes[i];
    axis = {.input = axis.input,
            .output = axis.input,
            .input_stride = axis.input_stride,
            .out_stride = axis.input > 1 ? stride : 0};
    stride *= axis.input;
  }
  if (p.batch > 1) p.out.outer_stride = stride;
  return p;
}

/// Adds the terms of `width` outputs of a row, from `first` on, to a row of `sums` for each filter.
void add_shifted_terms(const ConvProblem& p, const float* terms, Index image,
                       const std::array<Index, 3>& first, Index width, Accumulators sums) {
  const auto& [z, y, x] = p.axes;
  const Index plane = plane_words(p);
  for (Index row = 0; row < z.taps * y.taps; ++row) {
    const Index at_z = z.origin + first[0] + row / y.taps * z.dilation;
    const Index at_y = y.origin + first[1] + row % y.taps * y.dilation;
    if (at_z < 0 || at_z >= z.input || at_y < 0 || at_y >= y.input) continue;
    const Index line = ((image * z.input + at_z) * y.input + at_y) * x.input;
    for (Index tap = 0; tap < x.taps; ++tap) {
      const Index at_x = x.origin + first[2] + tap * x.dilation;
      const Index begin = std::max<Index>(-at_x, 0);
      const Index end = std::min(x.input - at_x, width);
      for (Index filter = 0; begin < end && filter < p.filters; ++filter) {
        const Index offset = ((row * x.taps + tap) * p.filters + filter) * plane + line + at_x;
        float* const sum = sums.at(filter, 0).data;
#pragma omp simd
        for (Index i = begin; i < end; ++i) sum[i] += terms[offset + i];
      }
    }
  }
}

void sum_terms(const ConvProblem& p, const float* terms, const Machine& machine) {
  constexpr Index piece = 256;
  const auto& axes = p.axes;
  const Index pieces = ceil_div(axes[2].output, piece);
  const Index tasks = p.pixels() / axes[2].output * pieces;
  const int workers = useful_workers(1.0 * p.pixels() * p.taps() * p.filters, machine);
  parallel_for(tasks, workers, [&](Index task, int /*worker*/) {
    const Index x = take_coordinate(task, pieces) * piece;
    const Index y = take_coordinate(task, axes[1].output);
    const Index z = take_coordinate(task, axes[0].output);
    const Index width = std::min(piece, axes[2].output - x);
    alignas(line_bytes) float memory[most_shifted_filters * piece];
    const Accumulators sums{memory, round_up(width, line_words)};
    std::fill_n(memory, p.filters * sums.stride, 0.0F);
    add_shifted_terms(p, terms, task, {z, y, x}, width, sums);
    Epilogue epilogue = epilogue_of(p).at(x, 0);
    epilogue.out = epilogue.out.moved(task * p.out.outer_stride + z * axes[0].out_stride +
                                      y * axes[1].out_stride);
    machine.isa.kernels->finish(epilogue.transposed(), sums, p.filters, width);
  });
}

}  // namespace

bool has_few_filters(const ConvProblem& p) {
  const auto is_dense = [](const ConvAxis& axis) { return axis.stride == 1 && axis.spacing == 1; };
  // A term is stored and read again, which takes as long as unfolding a few channels.
  const bool has_many_channels = p.channels >= p.filters * std::max<Index>(4, p.taps() / 4);
  return p.groups == 1 && p.filters <= most_shifted_filters && p.taps() > 1 && p.has_terms() &&
         has_many_channels && std::ranges::all_of(p.axes, is_dense) &&
         p.samples() <= 2 * p.pixels();
}

void add_few_filters(Passes& passes, const ConvProblem& problem, const Machine& machine,
                     void (*add_pointwise)(Passes&, const ConvProblem&, const Machine&)) {
  const ConvProblem p = with_long_rows(problem);
  const auto& [z, y, x] = p.axes;
  const auto& weight =
      passes.make<DenseCopy>(ConstView{p.weight.data,
                                       p.weight.dtype,
                                       {z.taps, y.taps, x.taps, p.filters, p.channels},
                                       {z.weight_stride, y.weight_stride, x.weight_stride,
                                        p.weight.outer_stride, p.weight.channel_stride}},
                             machine);
  std::vector<ConvProblem> parts;
  cut_for_cache(p, machine.threads * machine.l2_bytes / 2, parts);
  const Index bytes = term_bytes(std::ranges::max(parts, {}, term_bytes));
  auto* const terms = static_cast<float*>(passes.make<Allocation>(bytes).memory.get());
  for (const ConvProblem& part : parts) {
    add_pointwise(passes, pointwise_terms(part, weight, terms), machine);
    passes.add(0, [part, terms, machine](float* /*memory*/) { sum_terms(part, terms, machine); });
  }
}

}  // namespace wootz::detail::cpu
