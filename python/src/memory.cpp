// Memory for results that no array library allocates, and the events that order its use.

#include <nanobind/stl/string_view.h>

#include <memory>
#include <new>
#include <vector>

#include "convert.h"
#include "cuda/runtime/stream.h"
#include "dlpack.h"
#include "gil.h"
#include "library.h"

namespace wootz::python {
namespace {

using detail::cuda::DeviceBuffer;
using detail::cuda::Event;

/// What DLPack asks for. JAX copies memory that is less aligned.
constexpr std::align_val_t alignment{256};

struct Block {
  void* data;
  nb::capsule owner;
};

Block allocate_on_cpu(std::size_t bytes) {
  void* data = ::operator new(bytes, alignment);
  return {data,
          nb::capsule(data, [](void* block) noexcept { ::operator delete(block, alignment); })};
}

Block allocate_on_gpu(std::size_t bytes, int gpu, Stream stream) {
  auto* buffer = new DeviceBuffer(bytes, gpu, reinterpret_cast<void*>(stream));
  return {buffer->data(), nb::capsule(buffer, [](void* owned) noexcept {
            const WithoutGil release;  // Freeing waits for queued work.
            delete static_cast<DeviceBuffer*>(owned);
          })};
}

nb::ndarray<nb::array_api> allocate(nb::handle shape_tuple, std::string_view dtype_name,
                                    nb::handle gpu, Stream stream) {
  const Dims shape = to_dims(shape_tuple);
  const std::optional<DType> dtype = dtype_named(dtype_name);
  if (!dtype) refuse_dtype(std::string(dtype_name));
  const Device device = to_device(gpu);
  const bool on_gpu = device.kind == Device::Kind::cuda;
  // Consumers look a pointer up to find its device, so an empty array needs a real one too.
  const std::size_t bytes = std::max<std::int64_t>(element_count(shape), 1) * size_of(*dtype);
  const Block block =
      on_gpu ? allocate_on_gpu(bytes, device.index, stream) : allocate_on_cpu(bytes);
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  return {block.data,
          extents.size(),
          extents.data(),
          block.owner,
          /*strides=*/nullptr,
          dlpack::element_type(*dtype),
          on_gpu ? nb::device::cuda::value : nb::device::cpu::value,
          device.index};
}

}  // namespace

void bind_memory(nb::module_& module) {
  define(module, "allocate", allocate);
  nb::dict sizes;
  nb::list operands;
  for (const DType dtype : all_dtypes) {
    sizes[to_string(dtype)] = size_of(dtype);
    if (detail::is_operand(dtype)) operands.append(to_string(dtype));
  }
  module.attr("element_bytes") = sizes;
  module.attr("operand_types") = operands;
  nb::class_<Event>(module, "Event")
      .def("__init__",
           [](Event* event, int gpu, Stream stream) {
             new (event) Event(gpu, reinterpret_cast<void*>(stream));
           })
      .def("done", &Event::done, nb::call_guard<WithoutGil>())
      .def("make_wait", [](const Event& event, Stream stream) {
        event.make_wait(reinterpret_cast<void*>(stream));
      });
}

}  // namespace wootz::python
