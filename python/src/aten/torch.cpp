#include "aten/torch.h"

#include "cpu/scratch.h"
#include "cuda/runtime/gpu.h"
#include "wootz/error.h"

namespace wootz::python::aten {

const Torch& Torch::get() {
  // The GIL guards it. It is never destroyed, because the interpreter would have gone by then.
  static const Torch* torch = nullptr;
  if (torch == nullptr) torch = new Torch;
  return *torch;
}

Torch::Torch() {
  if (api_ == nullptr) throw nb::attribute_error("tensors have no __dlpack_c_exchange_api__");
  for (const DType dtype : all_dtypes) {
    dtypes_[static_cast<int>(dtype)] = module.attr(to_string(dtype));
  }
}

bool Torch::has_names(nb::handle tensor) const {
  return !has_names_.is_none() && has_names_(tensor).is(Py_True);
}

std::optional<View> Torch::borrow(nb::handle tensor) const { return dlpack::borrow(*api_, tensor); }

nb::object Torch::empty(const Dims& shape, const Dims& strides, DType type, Device device) const {
  const auto allocate = [&](const nb::object& empty) {
    return empty(to_tuple(shape), to_tuple(strides), dtype(type));
  };
  if (device.kind == Device::Kind::cpu) {
    nb::object result = allocate(empty_on_cpu_);
    const std::int64_t bytes = element_count(shape) * size_of(type);
    const auto view = bytes >= detail::cpu::always_fresh_bytes ? borrow(result) : std::nullopt;
    if (view) detail::cpu::prefer_huge_pages(view->data, bytes);
    return result;
  }
  static const bool has_one_gpu = detail::cuda::device_count() == 1;
  if (has_one_gpu) return allocate(empty_on_gpu_);
  const nb::object previous = enter_gpu_(device.index);
  if (nb::cast<int>(previous) == device.index) return allocate(empty_on_gpu_);
  try {
    nb::object result = allocate(empty_on_gpu_);
    leave_gpu_(previous);
    return result;
  } catch (const nb::python_error&) {
    leave_gpu_(previous);
    throw;
  }
}

std::int64_t Torch::convolution_settings() const {
  auto settings = nb::cast<std::int64_t>(get_num_threads());
  for (const nb::object& flag : convolution_flags_)
    settings = 2 * settings + (flag().is(Py_True) ? 1 : 0);
  return settings;
}

void* Torch::current_stream(int gpu) const { return dlpack::current_stream(*api_, gpu); }

}  // namespace wootz::python::aten
