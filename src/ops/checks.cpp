#include "ops/checks.h"

#include <cmath>

#include "ops/broadcast.h"
#include "ops/overlap.h"

namespace wootz::detail {

using std::string;

string describe_shape(const Argument& array) {
  return array.name + (" has shape " + to_string(array.view.shape));
}

string describe_shapes(const Argument& first, const Argument& second) {
  return describe_shape(first) + " and " + describe_shape(second);
}

void Checks::refuse_shape(const Argument& array, const string& advice) const {
  fail(describe_shape(array) + "; " + advice);
}

void Checks::axes(const Argument& array, int rank, const char* names) const {
  if (array.view.shape.size() == rank) return;
  refuse_shape(array, "it needs " + std::to_string(rank) + " axes, " + names);
}

void Checks::shape(const Argument& array, const Dims& wanted, const char* why) const {
  if (array.view.shape == wanted) return;
  refuse_shape(array, "it must have shape " + to_string(wanted) + ", " + why);
}

void Checks::type(const Argument& array, bool is_taken, std::string_view taken) const {
  if (is_taken) return;
  fail<TypeError>(string(array.name) + " has type " + to_string(array.view.dtype) +
                  "; cast it to " + string(taken));
}

void Checks::float_arrays(std::initializer_list<Argument> arrays) const {
  for (const Argument& array : arrays) {
    type(array, is_operand(array.view.dtype), operand_names);
    well_formed(array);
    same_device(*arrays.begin(), array);
  }
}

void Checks::integer_array(const Argument& array, const Argument& input) const {
  type(array, is_integer(array.view.dtype), "an integer type, such as int32");
  any_array(array, input);
}

void Checks::any_array(const Argument& array, const Argument& input) const {
  well_formed(array);
  same_device(input, array);
}

void Checks::size(const char* name, const Dims& shape) const {
  try {
    element_count(shape);
  } catch (const ValueError& error) {
    fail(string(name) + " is too large: " + error.what());
  }
}

void Checks::output(const ConstView& out, const Dims& shape, const Argument& input,
                    const char* name) const {
  float_arrays({{name, out}});
  same_device(input, {name, out});
  any_output(out, shape, name);
}

void Checks::any_output(const ConstView& out, const Dims& shape, const char* name) const {
  if (out.shape != shape) {
    fail(describe_shape({name, out}) + ", but the result has shape " + to_string(shape));
  }
  if (overlaps_itself(out)) {
    fail(string(name) + ", with shape " + to_string(out.shape) + " and strides " +
         to_string(out.strides) + ", overlaps itself; give every element an address of its own");
  }
}

void Checks::apart(const ConstView& out, const Argument& input, const char* name) const {
  if (share_memory(out, input.view)) {
    fail(string(name) + " overlaps " + input.name + " in memory; pass a separate array as " + name);
  }
}

void Checks::apart_or_same(const ConstView& out, const Argument& input) const {
  const ConstView& view = input.view;
  const bool same = view.data == out.data && view.dtype == out.dtype &&
                    broadcast_strides(strides_of(view), out.shape.size()) == strides_of(out);
  if (!same && share_memory(out, view)) {
    fail("out overlaps " + string(input.name) + " in memory; pass exactly " + input.name +
         " or a separate array as out");
  }
}

void Checks::option(Activation activation) const {
  if (activation < Activation::none || activation > Activation::silu) {
    fail("activation is " + std::to_string(static_cast<int>(activation)) +
         "; use none, relu, gelu, gelu_tanh or silu");
  }
}

void Checks::option(Precision precision) const {
  if (precision != Precision::float32 && precision != Precision::tf32) {
    fail("precision is " + std::to_string(static_cast<int>(precision)) + "; use float32 or tf32");
  }
}

void Checks::well_formed(const Argument& array) const {
  const auto& [name, view] = array;
  if (std::any_of(view.shape.begin(), view.shape.end(), [](auto extent) { return extent < 0; })) {
    refuse_shape(array, "extents must not be negative");
  }
  if (!view.strides.empty() && view.strides.size() != view.shape.size()) {
    fail(describe_shape(array) + " and strides " + to_string(view.strides) +
         "; give one stride per axis, or none for row-major");
  }
  size(name, view.shape);
  if (element_count(view.shape) == 0) return;
  if (view.data == nullptr) {
    fail(describe_shape(array) + " but a null data pointer");
  }
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    fail(string(name) + " is not aligned to its " + std::to_string(size_of(view.dtype)) +
         "-byte elements; pass an aligned copy");
  }
  // No address space is this large, and below it all offset arithmetic fits in 64 bits.
  const Dims strides = strides_of(view);
  double span = 0;
  for (int axis = 0; axis < strides.size(); ++axis) {
    span += std::abs(static_cast<double>(strides[axis])) * static_cast<double>(view.shape[axis]);
  }
  if (span > 0x1p57) {
    fail(describe_shape(array) + " and strides " + to_string(strides) +
         ", which span more than the limit of 2^57 elements");
  }
}

void Checks::same_device(const Argument& first, const Argument& other) const {
  if (other.view.device == first.view.device) return;
  fail(string(first.name) + " is on " + to_string(first.view.device) + " but " + other.name +
       " is on " + to_string(other.view.device) + "; move them to one device");
}

TakenMemory::TakenMemory(const Checks& checks, std::span<const Argument> inputs) : checks_(checks) {
  taken_.reserve(inputs.size() + 3);  // Most calls have no more outputs.
  for (const Argument& input : inputs) taken_.emplace_back(input.name, input.view);
}

void TakenMemory::take(const Argument& output) {
  for (const auto& [name, view] : taken_) checks_.apart(output.view, {name, view}, output.name);
  taken_.emplace_back(output.name, output.view);
}

}  // namespace wootz::detail
