#include "aten/operators.h"
#include "wootz/scaled_mm.h"

namespace wootz::python::aten {
namespace {

/// Strides count only along axes of several elements.
bool is_matrix(const View& x, const Dims& shape, const Dims& strides) {
  return x.shape == shape && (shape[0] == 1 || x.strides[0] == strides[0]) &&
         (shape[1] == 1 || x.strides[1] == strides[1]);
}

/// Empty for the scales that PyTorch refuses, or that cuBLAS would read with padding.
std::optional<Scaling> scaling_of(const View& a, const View& b, const Product& product) {
  if (a.dtype != DType::float32 || b.dtype != DType::float32) return std::nullopt;
  if (element_count(a.shape) == 1 && element_count(b.shape) == 1) return Scaling::tensors;
  const std::int64_t m = product.m, n = product.n, steps = product.k / 128;
  if (is_matrix(a, {m, 1}, {1, 1}) && is_matrix(b, {1, n}, {1, 1})) return Scaling::rows;
  if (m % 4 == 0 && n % 128 == 0 && product.k % 512 == 0 && is_matrix(a, {m, steps}, {1, m}) &&
      is_matrix(b, {steps, n / 128}, {1, steps})) {
    return Scaling::blocks;
  }
  return std::nullopt;
}

bool has_whole_lines(const View& x, int k_axis) {
  return x.shape.size() == 2 && x.shape[k_axis] % 16 == 0 && x.strides[k_axis] == 1 &&
         x.strides[1 - k_axis] >= x.shape[k_axis] && x.strides[1 - k_axis] % 16 == 0 &&
         reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
}

std::optional<DType> result_type(nb::handle out_dtype) {
  for (const DType dtype : {DType::bfloat16, DType::float16, DType::float32}) {
    if (out_dtype.is(Torch::get().dtype(dtype))) return dtype;
  }
  return std::nullopt;
}

}  // namespace

nb::object scaled_product(Request& request) {
  const std::optional<DType> dtype = result_type(request.argument(6));
  if (!request.require(!request.flag(7), "use_fast_accum, which Wootz lacks") ||
      !request.require(dtype && !request.argument(5), "an 8-bit or scaled result") || !dtype) {
    return {};
  }
  const View a = request.view(request.argument(0));
  const View b = request.view(request.argument(1));
  const View a_scales = request.view(request.argument(2));
  const View b_scales = request.view(request.argument(3));
  if (!request.require(has_whole_lines(a, 1) && has_whole_lines(b, 0) && b.shape[1] % 16 == 0,
                       odd_arguments)) {
    return {};
  }
  const Product product{request.setting(a.dtype, "matmul"),
                        /*batch=*/1,
                        /*m=*/a.shape[0],
                        /*n=*/b.shape[1],
                        /*k=*/a.shape[1],
                        /*a_transposed=*/false,
                        /*b_transposed=*/true};
  const std::optional<Scaling> scaling = scaling_of(a_scales, b_scales, product);
  if (!request.require(scaling.has_value(), odd_arguments) || !scaling ||
      !request.require_speed(ScaledProduct{product, *scaling})) {
    return {};
  }

  // Only what every version of PyTorch takes.
  request.require(scaling != Scaling::rows || dtype == DType::bfloat16, odd_arguments);
  ScaledMmOptions options;
  if (const nb::handle given = request.argument(4)) {
    const View bias = request.floats(given);
    request.require(is_aligned(bias) && bias.shape == Dims{product.n} && bias.strides == Dims{1} &&
                        bias.dtype == dtype && dtype != DType::float32 &&
                        scaling != Scaling::blocks,
                    odd_arguments);
    options.c = bias;
  }
  if (request.reason() != nullptr) return {};

  const Dims shape{product.m, product.n};
  const nb::handle given = request.keyword("out");
  nb::object result = given ? nb::borrow(given) : request.empty(shape, *dtype);
  const View out = request.floats(result);
  request.require(is_matrix(out, shape, {product.n, 1}) && out.dtype == dtype, odd_arguments);
  request.run(
      [&](const Context& context) { scaled_mm(a, b, a_scales, b_scales, out, options, context); });
  return result;
}

}  // namespace wootz::python::aten
