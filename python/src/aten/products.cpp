#include "aten/operators.h"
#include "wootz/gather_mm.h"
#include "wootz/matmul.h"

namespace wootz::python::aten {
namespace {

using namespace nb::literals;

std::int64_t from_end(const Dims& dims, int place) { return dims[dims.size() - place]; }

Product describe(Request& request, const View& a, const View& b) {
  const bool is_vector = b.shape.size() == 1;
  const auto is_transposed = [](const View& x) { return from_end(x.strides, 1) != 1; };
  return {request.setting(a.dtype, "matmul"),
          /*batch=*/b.shape.size() == 3 ? b.shape[0] : 1,
          /*m=*/from_end(a.shape, 2),
          /*n=*/is_vector ? 1 : from_end(b.shape, 1),
          /*k=*/from_end(a.shape, 1),
          /*a_transposed=*/is_transposed(a),
          /*b_transposed=*/is_vector || is_transposed(b)};
}

bool multiplies(const View& a, const View& b, ProductForm form) {
  return a.dtype == b.dtype && a.shape.size() == form.a_rank && b.shape.size() == form.b_rank &&
         (form.a_rank == 2 ? a.shape[1] == b.shape[0] : a.shape[0] == b.shape[0]);
}

// Only a GPU has the overloads with a type, and they only widen.
DType result_type(Request& request, nb::handle out_dtype, DType operands) {
  if (!out_dtype) return operands;
  const bool widens = out_dtype.is(Torch::get().dtype(DType::float32));
  request.require(request.on_gpu() && (widens || out_dtype.is(Torch::get().dtype(operands))),
                  odd_arguments);
  return widens ? DType::float32 : operands;
}

Activation fused_activation(const Request& request) {
  if (!request.keyword("use_gelu").is(Py_True)) return Activation::relu;
  return request.on_gpu() ? Activation::gelu_tanh : Activation::gelu;
}

// `_grouped_mm` asks this of its operands, and pads the rows of its result to it.
bool has_aligned_lines(const View& x) {
  const std::int64_t rows = from_end(x.strides, 2);
  const std::int64_t columns = from_end(x.strides, 1);
  const bool has_lines = (columns == 1 && rows >= from_end(x.shape, 1)) ||
                         (rows == 1 && columns >= from_end(x.shape, 2));
  const std::int64_t unit = 16 / size_of(x.dtype);
  return has_lines && rows * columns % unit == 0 &&
         (x.shape.size() == 2 || x.strides[0] % unit == 0) &&
         reinterpret_cast<std::uintptr_t>(x.data) % 16 == 0;
}

// (M, K) as M matrices of one row.
View as_rows(View x) {
  x.shape = {x.shape[0], 1, x.shape[1]};
  x.strides = {x.strides[0], x.strides[0], x.strides[1]};
  return x;
}

// Each row's group, or -1 past the last one.
nb::object groups_of_rows(nb::handle ends, std::int64_t groups, std::int64_t rows) {
  const nb::module_& torch = Torch::get().module;
  const nb::object positions =
      torch.attr("arange")(rows, "dtype"_a = ends.attr("dtype"), "device"_a = ends.attr("device"));
  const nb::object found =
      torch.attr("searchsorted")(ends, positions, "right"_a = true, "out_int32"_a = true);
  return found.attr("masked_fill_")(found.attr("eq")(groups), -1);
}

}  // namespace

nb::object product(Request& request, ProductForm form) {
  const std::size_t first = form.adds ? 1 : 0;
  const View a = request.floats(request.argument(first));
  const View b = request.floats(request.argument(first + 1));
  if (!request.require(multiplies(a, b, form), odd_arguments)) return {};
  const Product problem = describe(request, a, b);
  // To copy a weight would take as long as a product of a few rows.
  if (!request.require_speed(problem) ||
      !request.require(is_aligned(a) && is_aligned(b),
                       "a misaligned weight, which accelerate would copy")) {
    return {};
  }

  const DType dtype = result_type(request, request.argument(first + 2), a.dtype);
  const Dims shape = matmul_shape(a, b);
  const View c = form.adds ? request.aligned_floats(request.argument(0)) : a;
  const AddmmOptions options{
      .alpha = request.number(request.keyword("alpha"), 1),
      .beta = request.number(request.keyword("beta"), 1),
      .activation = form.activates ? fused_activation(request) : Activation::none,
      .precision = problem.precision};
  // With an alpha of 0, a BLAS does not read the operands.
  if (!request.require(c.dtype == a.dtype && options.alpha != 0, odd_arguments)) return {};

  const nb::handle given = form.in_place ? request.argument(0) : request.keyword("out");
  nb::object result = given ? nb::borrow(given) : request.empty(shape, dtype);
  const View out = request.floats(result);
  request.require(out.shape == shape && out.dtype == dtype, odd_arguments);
  request.run([&](const Context& context) {
    if (form.adds) return addmm(c, a, b, out, options, context);
    matmul(a, b, out, {.precision = options.precision}, context);
  });
  return result;
}

nb::object grouped_product(Request& request) {
  const View a = request.floats(request.argument(0));
  const View b = request.floats(request.argument(1));
  const nb::handle ends = request.argument(2);
  const nb::handle out_dtype = request.argument(4);
  const bool splits_rows = b.shape.size() == 3;
  if (!request.require(a.shape.size() == 2, "grouped columns or batches, which Wootz lacks"))
    return {};
  const View offsets = request.view(ends);
  if (!request.require(
          (splits_rows || b.shape.size() == 2) && a.dtype == b.dtype && !request.argument(3) &&
              (!out_dtype || out_dtype.is(Torch::get().dtype(a.dtype))) &&
              offsets.dtype == DType::int32 && offsets.strides == Dims{1} &&
              offsets.device == a.device && (!splits_rows || offsets.shape[0] == b.shape[0]) &&
              a.shape[1] == from_end(b.shape, 2) && has_aligned_lines(a) && has_aligned_lines(b) &&
              from_end(b.shape, 1) * size_of(a.dtype) % 16 == 0,
          odd_arguments)) {
    return {};
  }
  const std::int64_t groups = offsets.shape[0];
  const Product whole = describe(request, a, b);
  if (!request.require_speed(GroupedProduct{whole, splits_rows})) return {};

  nb::object result =
      request.empty(splits_rows ? Dims{whole.m, whole.n} : Dims{groups, whole.m, whole.n}, a.dtype);
  const View out = request.floats(result);
  if (splits_rows) {
    const nb::object indices = groups_of_rows(ends, groups, whole.m);
    const GatherMmOptions options{
        .rhs_indices = request.view(indices), .sorted_indices = true, .precision = whole.precision};
    request.run(
        [&](const Context& context) { gather_mm(as_rows(a), b, as_rows(out), options, context); });
  } else {
    const nb::object bounds =
        Torch::get().module.attr("constant_pad_nd")(ends, nb::make_tuple(1, 0));
    const ConstView segments{
        request.view(bounds).data, DType::int32, {groups, 2}, {1, 1}, a.device};
    request.run([&](const Context& context) {
      segmented_mm(a, b, segments, out, {.precision = whole.precision}, context);
    });
  }
  return result;
}

}  // namespace wootz::python::aten
