#include "wootz/view.h"

#include "wootz/error.h"

namespace wootz {

void Dims::refuse_rank(std::size_t rank) {
  throw ValueError("an array has " + std::to_string(rank) + " axes, and the limit is " +
                   std::to_string(max_rank) + "; merge some batch axes");
}

void Dims::erase(int axis) {
  std::copy(begin() + axis + 1, end(), values_.begin() + axis);
  --size_;
}

std::int64_t element_count(const Dims& shape) {
  constexpr std::int64_t limit = std::int64_t{1} << 60;
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count) || count > limit) {
      throw ValueError("shape " + to_string(shape) + " is past the limit of 2^60 elements");
    }
  }
  return count;
}

Dims row_major_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t stride = 1;  // Unsigned: the other axes of an empty array may overflow it.
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

std::string to_string(const Dims& dims) {
  std::string text = "(";
  for (int axis = 0; axis < dims.size(); ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(dims[axis]);
  }
  return text + (dims.size() == 1 ? ",)" : ")");
}

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

}  // namespace wootz
