#include "xla/call.h"

#include <memory>

#include "wootz/error.h"

namespace wootz::python::xla {
namespace {

constexpr std::size_t scratch_alignment = 256;

void destroy(const api::Functions& functions, api::Error* error) {
  api::DestroyError request{.error = error};
  if (error != nullptr) functions.destroy_error(&request);
}

}  // namespace

Call::Call(const api::Frame& frame, Device::Kind kind)
    : frame_(frame), attributes_(frame.attributes) {
  if (kind == Device::Kind::cpu) return;
  api::GetDevice device{.context = frame.context};
  check(frame.functions->get_device(&device), "name the device");
  device_ = Device::cuda(device.ordinal);
  api::GetStream stream{.context = frame.context};
  check(frame.functions->get_stream(&stream), "name the stream");
  stream_ = stream.stream;
}

// XLA's allocator reuses memory in the order of its stream, so the work need not have ended.
Call::~Call() {
  for (api::Free& block : scratch_) destroy(*frame_.functions, frame_.functions->free(&block));
}

ConstView Call::input(Attribute array) const {
  return view_of(frame_.operands, expected(array["operand"].integer()), "operand_axes");
}

View Call::next_result() { return view_of(frame_.results, results_taken_++, "result_axes"); }

Context Call::context() {
  if (results_taken_ != frame_.results.count) refuse_program();
  return {.stream = stream_,
          .allocator = this,
          .batch_invariant = expected(attributes_["batch_invariant"].flag())};
}

// A buffer is row-major. The array is its transpose, if the attribute `orders` has axes for it.
View Call::view_of(const api::Buffers& buffers, std::int64_t index, const char* orders) const {
  if (index < 0 || index >= buffers.count) refuse_program();
  const api::Buffer& buffer = *buffers.buffers[index];
  const Dims extents(std::span(buffer.extents, static_cast<std::size_t>(buffer.rank)));
  const Dims strides = row_major_strides(extents);
  View view{buffer.data, to_dtype(buffer.element_type), extents, strides, device_};
  const Attribute axes = attributes_[orders].item(index);
  for (int axis = 0; !axes.is_none() && axis < extents.size(); ++axis) {
    const auto stored = static_cast<int>(expected(axes.item(axis).integer()));
    if (stored < 0 || stored >= extents.size()) refuse_program();
    view.shape[axis] = extents[stored];
    view.strides[axis] = strides[stored];
  }
  return view;
}

void Call::check(api::Error* error, const std::string& doing) const {
  if (error == nullptr) return;
  api::DescribeError description{.error = error};
  frame_.functions->describe_error(&description);
  const std::string message = std::string(expected(attributes_["operator"].text())) +
                              ": XLA could not " + doing + ": " + description.message;
  destroy(*frame_.functions, error);
  throw DeviceError(message);
}

// XLA refuses to promise so large an alignment, so the block has room to be aligned here.
void* Call::allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) {
  api::Allocate block{.context = frame_.context, .bytes = bytes + scratch_alignment};
  check(frame_.functions->allocate(&block),
        "allocate " + std::to_string(bytes) + " bytes of scratch memory");
  scratch_.push_back({.context = frame_.context, .bytes = block.bytes, .data = block.data});
  return std::align(scratch_alignment, bytes, block.data, block.bytes);
}

// Blocks go back when the call ends.
void Call::release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept {}

}  // namespace wootz::python::xla
