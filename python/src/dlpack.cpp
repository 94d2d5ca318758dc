#include "dlpack.h"

#include "convert.h"
#include "wootz/error.h"

namespace wootz::python::dlpack {
namespace {

using Code = nb::dlpack::dtype_code;

template <class T>
const T* contents(nb::handle capsule, const char* name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  return static_cast<const T*>(PyCapsule_GetPointer(capsule.ptr(), name));
}

DType to_dtype(nb::dlpack::dtype type) {
  for (const DType dtype : all_dtypes) {
    if (element_type(dtype) == type) return dtype;
  }
  const std::string bits = std::to_string(type.bits);
  if (static_cast<Code>(type.code) == Code::Complex) refuse_dtype("complex" + bits);
  const std::string lanes = type.lanes != 1 ? std::to_string(type.lanes) + " lanes of " : "";
  refuse_dtype("DLPack code " + std::to_string(type.code) + " (" + lanes + bits + " bits)");
}

Device to_device(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(device.device_id);
    default:
      throw ValueError("is on a device of DLPack type " + std::to_string(device.device_type) +
                       "; move it to the CPU or to an NVIDIA GPU");
  }
}

}  // namespace

const ExchangeApi* exchange_api(nb::handle array) {
  const nb::object capsule = nb::getattr(array.type(), "__dlpack_c_exchange_api__", nb::none());
  const auto* api = contents<ExchangeApi>(capsule, "dlpack_exchange_api");
  while (api != nullptr && api->version.major != 1) api = api->older;
  return api != nullptr && api->borrow != nullptr ? api : nullptr;
}

std::optional<View> borrow(const ExchangeApi& api, nb::handle array) {
  Tensor tensor;
  if (api.borrow(array.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  try {
    return to_view(tensor);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void* current_stream(const ExchangeApi& api, int gpu) {
  void* stream = nullptr;
  if (api.current_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

nb::dlpack::dtype element_type(DType dtype) {
  const detail::Format& format = detail::format_of(dtype);
  return {static_cast<std::uint8_t>(format.encoding), static_cast<std::uint8_t>(format.bits), 1};
}

View to_view(const Tensor& tensor) {
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  check_rank(rank);
  return {.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
          .dtype = to_dtype(tensor.dtype),
          .shape = Dims(std::span(tensor.shape, rank)),
          .strides = Dims(std::span(tensor.strides, tensor.strides != nullptr ? rank : 0)),
          .device = to_device(tensor.device)};
}

View capsule_view(nb::handle capsule) {
  if (const auto* legacy = contents<Tensor>(capsule, "dltensor")) return to_view(*legacy);
  const auto* versioned = contents<VersionedTensor>(capsule, "dltensor_versioned");
  if (versioned == nullptr || versioned->version.major != 1) {
    throw TypeError("has a __dlpack__ that did not return a fresh capsule of version 0 or 1");
  }
  return to_view(versioned->tensor);
}

bool is_writable(nb::handle capsule) {
  const auto* versioned = contents<VersionedTensor>(capsule, "dltensor_versioned");
  return versioned == nullptr ||
         (versioned->flags & (VersionedTensor::read_only | VersionedTensor::copied)) == 0;
}

}  // namespace wootz::python::dlpack
