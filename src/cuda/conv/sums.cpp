#include "cuda/conv/sums.h"

#include <algorithm>
#include <numeric>

#include "cuda/conv/windows.h"
#include "cuda/gemm/source.h"
#include "ops/broadcast.h"
#include "wootz/kernels/conv/pack_params.h"

namespace wootz::detail::cuda {

using std::int64_t;

void PlacedSums::add_axis(int64_t extent, int64_t in_parts, int64_t in_out, int64_t in_bias) {
  shape.push_back(extent);
  part_strides.push_back(in_parts);
  out_strides.push_back(in_out);
  bias_strides.push_back(in_bias);
}

void PlacedSums::launch(const ConvArray& out, const ConvArray& bias, Activation activation,
                        Queue& queue) {
  join_axes(shape, {&part_strides, &out_strides, &bias_strides});
  if (shape.empty() || part_strides[shape.size() - 1] != 1) add_axis(1, 1, 0);
  const int last = shape.size() - 1;
  kernels::PlaceSumsParams params{};
  params.along = {divisor(shape[last]), 1, out_strides[last], bias_strides[last]};
  Dims counts = out_strides;
  counts[last] = shape[last];
  const bool stores_pairs =
      out_strides[last] == 1 && in_whole_units(out.data, out.dtype, counts, 2);
  shape[last] = ceil_div<int64_t>(shape[last], 4);
  for (Dims* strides : {&part_strides, &out_strides, &bias_strides}) (*strides)[last] *= 4;
  const bool loads_vectors =
      in_whole_units(parts, DType::float32, joined_dims(part_strides, {part_stride}), 4);

  // Neighbouring threads write neighbours.
  std::array<int, std::size(params.axes)> order{};
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order.begin(), order.begin() + last + 1, {},
                           [&](int axis) { return std::abs(out_strides[axis]); });
  for (; params.rank <= last; ++params.rank) {
    const int axis = order.at(params.rank);
    params.axes[params.rank] = {divisor(shape[axis]), part_strides[axis], out_strides[axis],
                                bias_strides[axis]};
    if (axis == last) params.along_index = params.rank;
  }
  const int64_t quads = element_count(shape);
  const auto blocks = [&] {
    return ceil_div<int64_t>(quads, kernels::pack_threads >> params.share_bits);
  };
  // A thread has 8 loads in flight. More parts than that are shared out, until the card is full.
  while (params.share_bits < 6 && part_count > 8 << params.share_bits &&
         blocks() < 2 * int64_t{queue.gpu.multiprocessors}) {
    ++params.share_bits;
  }
  params.parts = static_cast<const float*>(parts);
  params.out = out.data;
  params.bias = bias.data;
  params.part_stride = part_stride;
  params.part_count = static_cast<int>(part_count);
  params.quads = static_cast<uint32>(quads);
  const auto describe = [&] {
    KernelText text({"PlaceSums", "kernels/conv/place_sums.cuh"});
    return add_fusion(text, {.c = {bias.data, bias.dtype},
                             .out = {.dtype = out.dtype},
                             .activation = activation})
        .constant("loads_vectors", loads_vectors)
        .constant("stores_pairs", stores_pairs);
  };
  queue.launch(describe, {kernels::pack_threads, 16 * kernels::pack_threads, 4}, blocks(), params);
}

PlacedSums weight_sums(const ConvProblem& problem, const WeightStrides& strides) {
  const auto& [outer, middle, inner] = problem.axes;
  PlacedSums sums;
  sums.add_axis(problem.groups / strides.joined, strides.matrix,
                strides.joined * problem.weight_group_stride);
  sums.add_axis(strides.joined, strides.member, problem.weight_group_stride);
  sums.add_axis(problem.filters, strides.filter, problem.weight.outer_stride);
  sums.add_axis(outer.taps, middle.taps * inner.taps * strides.tap, outer.weight_stride);
  sums.add_axis(middle.taps, inner.taps * strides.tap, middle.weight_stride);
  sums.add_axis(inner.taps, strides.tap, inner.weight_stride);
  sums.add_axis(problem.channels, 1, problem.weight.channel_stride);
  return sums;
}

}  // namespace wootz::detail::cuda
