#include "call.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "cpu/scratch.h"
#include "dlpack.h"
#include "invariance.h"
#include "options.h"
#include "wootz/error.h"

namespace wootz::python {
namespace {

constexpr const char* streams_module = "wootz._arrays.streams";
constexpr Stream per_thread_stream = 2;

}  // namespace

Call::Call(const char* op, nb::handle stream)
    : op_(op), requested_stream_(parse_stream({{op, "stream"}, stream})) {
  operands_.reserve(6);
}

ConstView Call::input(const char* name, nb::handle array) {
  const Operand& operand = add(Role::input, name, array);
  if (operands_.size() == 1 && on_gpu()) {
    if (requested_stream_ == per_thread_stream) {
      operand.library->adapter().attr("check_per_thread_stream")(op_);
    }
    stream_ =
        requested_stream_ ? *requested_stream_ : operand.library->current_stream(device().index);
  }
  track_gradient(operand);
  return operand.memory.view;
}

View Call::output(const Dims& shape, DType dtype, nb::handle out, nb::handle out_dtype) {
  const std::optional<DType> chosen = parse_out_dtype({{op_, "out_dtype"}, out_dtype});
  if (!out.is_none()) return given_output(out, chosen);
  check_carries_gradients(*first().library, out);
  const View result =
      add(Role::new_output, "the result", empty(shape, chosen.value_or(dtype))).memory.view;
  const std::int64_t bytes = on_gpu() ? 0 : element_count(shape) * size_of(result.dtype);
  if (bytes >= detail::cpu::always_fresh_bytes) detail::cpu::prefer_huge_pages(result.data, bytes);
  return result;
}

const Call::Operand& Call::add(Role role, const char* name, nb::handle array) {
  const Library& library = Library::of(array, {op_, name});
  const std::optional<Stream> stream =
      library.has_streams() ? requested_stream_ : requested_stream_.value_or(stream_);
  operands_.push_back({role,
                       {op_, name},
                       nb::borrow(array),
                       &library,
                       library.export_array(array, {op_, name}, stream)});
  return operands_.back();
}

void Call::track_gradient(const Operand& operand) {
  if (operand.library->needs_gradient(operand.array, operand.name)) {
    needing_gradients_[operand.name.argument] = operand.array;
  }
}

void Call::check_carries_gradients(const Library& library, nb::handle out) const {
  if (needing_gradients_.empty()) return;
  library.adapter().attr("check_carries_gradients")(op_, needing_gradients_, out);
}

View Call::given_output(nb::handle out, std::optional<DType> dtype) {
  const Name name{op_, "out"};
  Library::of(out, name).adapter().attr("check_writable")(out, name.text());
  const Operand& operand = add(Role::given_output, name.argument, out);
  const auto& [view, owner] = operand.memory;
  if (owner && !dlpack::is_writable(owner)) {
    throw ValueError(name.text() + " is read-only; pass a writable array");
  }
  if (dtype && *dtype != view.dtype) {
    throw TypeError(name.text() + " has type " + to_string(view.dtype) + " but out_dtype is " +
                    to_string(*dtype) + "; make them agree, or omit out_dtype");
  }
  track_gradient(operand);  // Its history no longer describes what it will hold.
  check_carries_gradients(*operand.library, out);
  return view;
}

nb::object Call::empty(const Dims& shape, DType dtype) const {
  return first().library->empty(first().array, shape, dtype, device(),
                                on_gpu() ? requested_stream_ : std::nullopt);
}

Context Call::begin() {
  for (const Stream other : other_streams()) {
    package_function(streams_module, "order")(device().index, other, stream_);
  }
  return {.stream = reinterpret_cast<void*>(stream_),
          .allocator = first().library->has_streams() ? this : nullptr,
          .batch_invariant = thread_is_batch_invariant};
}

nb::object Call::finish() const {
  protect_operands();
  const auto is_input = [](const Operand& operand) { return operand.role == Role::input; };
  if (std::all_of(operands_.begin(), operands_.end() - 1, is_input))
    return deliver(operands_.back());
  nb::list outputs;
  for (const Operand& operand : operands_) {
    if (!is_input(operand)) outputs.append(deliver(operand));
  }
  return nb::tuple(outputs);
}

// From their libraries, which do not know of the queued work.
void Call::protect_operands() const {
  for (const Stream other : other_streams()) {
    package_function(streams_module, "order")(device().index, stream_, other);
  }
  hold_foreign_arrays();
}

// The current streams of the other libraries in a mixed call. The work waits for them, and they
// wait for it, so each library may go on to change or free its operands.
std::vector<Stream> Call::other_streams() const {
  std::vector<Stream> streams;
  if (!on_gpu() || requested_stream_) return streams;
  for (const Operand& operand : operands_) {
    if (operand.library == first().library || !operand.library->has_streams() ||
        operand.memory.view.device != device()) {
      continue;
    }
    const Stream stream = operand.library->current_stream(device().index);
    if (stream != stream_ && std::ranges::count(streams, stream) == 0) streams.push_back(stream);
  }
  return streams;
}

// A library whose streams are unknown could reuse an array's memory as soon as it is dropped.
void Call::hold_foreign_arrays() const {
  const auto is_foreign = [](const Operand& operand) { return !operand.library->has_streams(); };
  if (!on_gpu() || std::ranges::none_of(operands_, is_foreign)) return;
  nb::list owners;
  for (const Operand& operand : operands_) {
    if (is_foreign(operand)) owners.append(nb::make_tuple(operand.array, operand.memory.owner));
  }
  package_function(streams_module, "hold")(device().index, stream_, owners);
}

nb::object Call::deliver(const Operand& output) const {
  nb::object result = output.array;
  if (output.role == Role::new_output) {
    result = first().library->publish(result, first().array, stream_);
  } else {
    output.library->adapter().attr("mark_written")(result, stream_);
  }
  if (needing_gradients_.empty()) return result;
  return output.library->adapter().attr("attach_gradients")(op_, needing_gradients_, result);
}

void* Call::allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) {
  const WithGil acquire(thread_);
  scratch_.push_back(empty({static_cast<std::int64_t>(bytes)}, DType::uint8));
  return first().library->export_array(scratch_.back(), {op_, "scratch"}, std::nullopt).view.data;
}

// Blocks go back to their library when the call ends, which needs the GIL.
void Call::release(void* /*block*/, Device /*device*/, void* /*stream*/) noexcept {}

}  // namespace wootz::python
