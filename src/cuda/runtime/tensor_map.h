#pragma once

#include <array>
#include <cstdint>

#include "wootz/ptx/tensor_map.h"

namespace wootz::detail::cuda {

/// A three-axis array as TMA sees it, innermost axis first. Boxes land with the 128-byte swizzle,
/// and loads fill what lies outside the extents with zeros.
struct TiledLayout {
  const void* data = nullptr;
  int element_bytes = 2;  ///< 2 or 4
  std::array<std::uint64_t, 3> extents = {};
  std::array<std::uint64_t, 2> stride_bytes = {};  ///< Of the two outer axes.
  std::array<std::uint32_t, 3> box = {};
  bool rounds_to_tf32 = false;  ///< Loads round float32, where wgmma would truncate it.
  bool slides = false;  ///< The two outer axes walk the same rows, which the outermost one counts.
};

ptx::TensorMap encode_tensor_map(const TiledLayout& layout);

}  // namespace wootz::detail::cuda
