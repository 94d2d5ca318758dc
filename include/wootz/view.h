#pragma once

#include <string>

#include "wootz/dims.h"
#include "wootz/dtype.h"

namespace wootz {

/// Where an array's memory lives. The default is the CPU.
struct Device {
  enum class Kind { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  friend bool operator==(const Device&, const Device&) = default;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);

/// A read-only array that the caller owns.
struct ConstView {
  const void* data = nullptr;  ///< The element whose indices are all zero.
  DType dtype = DType::float32;
  Dims shape = {};
  Dims strides = {};  ///< In elements, of any sign. Empty means row-major.
  Device device = {};
};

/// A writable array that the caller owns. The fields are those of ConstView.
struct View {
  void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape = {};
  Dims strides = {};
  Device device = {};

  operator ConstView() const { return {data, dtype, shape, strides, device}; }
};

}  // namespace wootz
