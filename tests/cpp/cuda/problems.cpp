#include "cuda/problems.h"

#include "bench/sample_problem.h"
#include "operators/array.h"
#include "ops/conv.h"
#include "ops/matmul.h"

namespace wootz::test {
namespace {

DType random_dtype(Random& random) {
  return random.pick({DType::bfloat16, DType::float16, DType::float32});
}

Index random_extent(Random& random) {
  const Index extent = random.between(1, Index{1} << random.between(0, 15));
  return random.one_in(2) ? ceil_div<Index>(extent, 8) * 8 : extent;
}

Dims with_broadcast_axes(Random& random, Dims shape) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (random.one_in(3)) shape[axis] = 1;
  }
  return shape;
}

/// Arrays in different slots are too far apart to overlap.
View random_view(Random& random, int slot, DType dtype, const Dims& shape, bool is_input) {
  const Layout layout = random_layout(random, dtype, shape, is_input);
  const Index address = (Index{slot} << 56) + layout.guard * size_of(dtype);
  return {reinterpret_cast<void*>(address), dtype, shape, layout.strides, Device::cuda()};
}

}  // namespace

GpuProperties random_card(Random& random) {
  constexpr GpuProperties portable_h100{90, 132, 50 << 20, consumer_shared_bytes, false};
  GpuProperties gpu = random.pick({h100, h100, h100, portable_h100, a100, rtx_4090, rtx_5090});
  if (random.one_in(2)) gpu.multiprocessors = static_cast<int>(random.between(1, 200));
  return gpu;
}

GemmProblem random_problem(Random& random, Index m, Index n, Index k) {
  Dims batch;
  for (int rank = random.pick({0, 0, 1, 2}); rank > 0; --rank)
    batch.push_back(random.between(2, 4));
  const DType dtype = random_dtype(random);
  const auto usual_dtype = [&] { return random.one_in(8) ? random_dtype(random) : dtype; };
  const Dims a_shape = joined(with_broadcast_axes(random, batch), {m, k});
  const Dims b_shape = joined(with_broadcast_axes(random, batch), {k, n});
  const ConstView a = random_view(random, 1, dtype, a_shape, true);
  const ConstView b = random_view(random, 2, usual_dtype(), b_shape, true);
  const Dims shape = matmul_shape(a, b);
  const Dims c_shape = with_broadcast_axes(random, shape);
  const ConstView c = random_view(random, 3, usual_dtype(), c_shape, true);
  const View out = random_view(random, 4, usual_dtype(), shape, false);
  const AddmmOptions options{.alpha = random.pick({1.0F, 0.5F}),
                             .activation = random.pick({Activation::none, Activation::silu}),
                             .precision = random.pick({Precision::float32, Precision::tf32})};
  return detail::gemm_problem(random.one_in(2) ? &c : nullptr, a, b, out, options).value();
}

GemmProblem random_problem(Random& random) {
  std::array sizes{random_extent(random), random_extent(random), random_extent(random)};
  if (random.one_in(20)) {
    // Round the limits of 32-bit coordinates and counters.
    for (Index& size : sizes) size = random.between(1, 2);
    const Index limit = Index{1} << random.between(30, 33);
    sizes.at(random.between(0, 2)) = limit + random.pick({-8, -1, 0, 8});
  }
  return random_problem(random, sizes[0], sizes[1], random.one_in(50) ? 0 : sizes[2]);
}

detail::AttentionProblem plain_attention(Index queries, int depth, int value_depth, DType dtype) {
  const auto array = [&](Index heads, Index rows, Index columns) {
    return detail::Heads{reinterpret_cast<void*>(1ULL << 40),
                         dtype,
                         heads * rows * columns,
                         rows * columns,
                         columns,
                         1};
  };
  return {.batch = 2,
          .query_heads = 16,
          .key_heads = 4,
          .queries = queries,
          .keys = 2048,
          .depth = depth,
          .value_depth = value_depth,
          .q = array(16, queries, depth),
          .k = array(4, 2048, depth),
          .v = array(4, 2048, value_depth),
          .out = array(16, queries, value_depth)};
}

detail::AttentionProblem packed(detail::AttentionProblem problem, Index sequences) {
  problem.batch = sequences;
  problem.q_offsets = problem.kv_offsets = {problem.q.data, DType::int32, 1};
  for (detail::Heads* array : {&problem.q, &problem.k, &problem.v, &problem.out}) {
    array->batch_stride = 0;
  }
  return problem;
}

detail::AttentionBackwardProblem backward_of(const detail::AttentionProblem& problem) {
  return {.forward = problem,
          .d_out = problem.out,
          .d_q = problem.q,
          .d_k = problem.k,
          .d_v = problem.v,
          .d_mask = problem.adds_mask() ? problem.mask : detail::Heads{},
          .d_sinks = problem.sinks};
}

detail::ConvProblem plain_conv(const Dims& shape, Index filters, Index taps, Index groups,
                               DType dtype) {
  const auto view = [&](const Dims& extents, std::uint64_t place) {
    return View{reinterpret_cast<void*>(place << 40), dtype, extents, row_major_strides(extents)};
  };
  const detail::ConvCall call =
      detail::conv_call(2, view(shape, 1), view({filters, taps, taps, shape[3] / groups}, 2),
                        ConvOptions{.padding = {taps / 2}, .groups = groups});
  return detail::conv_problem(call, view(call.shape, 3)).value();
}

detail::ConvBackwardProblem trained_conv(const Dims& shape, Index filters, Index taps, Index stride,
                                         Index groups, bool channels_first) {
  const auto view = [&](const Dims& extents, std::uint64_t place) {
    const Index pixels = extents[1] * extents[2];
    return View{reinterpret_cast<void*>(place << 40), DType::bfloat16, extents,
                channels_first ? Dims{pixels * extents[3], extents[2], 1, pixels}
                               : row_major_strides(extents)};
  };
  const Dims weight{filters, taps, taps, shape[3] / groups};
  const detail::ConvCall call = detail::conv_call(
      2, view(shape, 1), view(weight, 2),
      ConvOptions{.stride = {stride}, .padding = {(taps - 1) / 2}, .groups = groups});
  const View bias{reinterpret_cast<void*>(6ULL << 40), DType::bfloat16, {filters}};
  return detail::conv_backward_problem(call, view(call.shape, 3),
                                       {view(shape, 4), view(weight, 5), bias})
      .value();
}

GemmProblem sample(const std::string& line) {
  return bench::SampleProblem(line).at(reinterpret_cast<char*>(1ULL << 40));
}

std::string describe(const GemmProblem& problem) {
  std::string text =
      to_string(problem.batch) + " of " + to_string(Dims{problem.m, problem.n, problem.k});
  for (const detail::Matrices& array : {problem.a, problem.b, problem.c, problem.out}) {
    const Dims strides = joined(array.batch_strides, {array.row_stride, array.column_stride});
    text += array.data == nullptr ? ", no c"
                                  : std::string(", ") + to_string(array.dtype) + to_string(strides);
  }
  return text + (problem.activation == Activation::none ? "" : ", with an activation");
}

}  // namespace wootz::test
