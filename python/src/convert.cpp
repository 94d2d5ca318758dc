#include "convert.h"

#include "wootz/error.h"

namespace wootz::python {
namespace {

Dims element_strides(const Dims& byte_strides, const Dims& shape, std::int64_t size) {
  const bool is_empty = std::ranges::count(shape, 0) > 0;
  Dims strides;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (byte_strides[axis] % size != 0 && shape[axis] > 1 && !is_empty) {
      throw ValueError("has strides of " + to_string(byte_strides) +
                       " bytes, which are not aligned to its " + std::to_string(size) +
                       "-byte elements; pass an aligned copy");
    }
    strides.push_back(byte_strides[axis] / size);
  }
  return strides;
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType dtype : all_dtypes) {
    if (name == to_string(dtype)) return dtype;
  }
  return std::nullopt;
}

void refuse_dtype(const std::string& name) {
  throw TypeError("has type " + name + "; cast it to " + detail::operand_names);
}

std::string shown(nb::handle value) {
  return nb::str(nb::module_::import_("builtins").attr("ascii")(value)).c_str();
}

void check_rank(std::size_t rank) {
  if (rank <= max_rank) return;
  throw ValueError("has " + std::to_string(rank) + " axes, and the limit is " +
                   std::to_string(max_rank) + "; merge some batch axes");
}

Dims to_dims(nb::handle tuple) {
  check_rank(nb::len(tuple));
  Dims dims;
  for (const nb::handle value : nb::cast<nb::tuple>(tuple)) {
    dims.push_back(nb::cast<std::int64_t>(value));
  }
  return dims;
}

nb::tuple to_tuple(const Dims& dims) {
  nb::tuple_builder values(dims.size());
  for (const std::int64_t value : dims) values.put(value);
  return values.commit();
}

Device to_device(nb::handle gpu) {
  return gpu.is_none() ? Device::cpu() : Device::cuda(nb::cast<int>(gpu));
}

nb::object to_gpu_index(Device device) {
  return device.kind == Device::Kind::cpu ? nb::none() : nb::cast(device.index);
}

View described_view(nb::handle description) {
  const nb::str dtype_name(description.attr("dtype"));
  const std::optional<DType> dtype = dtype_named(dtype_name.c_str());
  if (!dtype) refuse_dtype(dtype_name.c_str());
  const Dims shape = to_dims(description.attr("shape"));
  return {.data = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(description.attr("address"))),
          .dtype = *dtype,
          .shape = shape,
          .strides = element_strides(to_dims(description.attr("strides")), shape, size_of(*dtype)),
          .device = to_device(description.attr("gpu"))};
}

}  // namespace wootz::python
