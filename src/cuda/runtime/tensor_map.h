#pragma once

#include <array>
#include <cstdint>

#include "wootz/ptx/tensor_map.h"

namespace wootz::detail::cuda {

/// A three-axis array as TMA sees it, innermost axis first. Boxes are 16, 32, 64 or 128 bytes
/// wide, and land with the swizzle of that width. Loads fill what lies outside the extents with
/// zeros.
struct TiledLayout {
  const void* data = nullptr;
  int element_bytes = 2;  ///< 1, 2 or 4
  std::array<std::uint64_t, 3> extents = {};
  std::array<std::uint64_t, 2> stride_bytes = {};  ///< Of the two outer axes.
  std::array<std::uint32_t, 3> box = {};
  bool rounds_to_tf32 = false;  ///< Loads round float32, where wgmma would truncate it.
  bool slides = false;  ///< The two outer axes walk the same rows, which the outermost one counts.
};

/// Images as TMA's im2col mode sees them: channels, then the spatial axes from the innermost, then
/// the batch. A load takes 128 bytes of channels from each of `pixels` windows.
struct Im2colLayout {
  const void* data = nullptr;
  int element_bytes = 2;  ///< float32 is rounded to TF32.
  unsigned rank = 0;
  std::array<std::uint64_t, 5> extents = {};
  std::array<std::uint64_t, 4> stride_bytes = {};
  std::array<std::uint32_t, 5> steps = {1, 1, 1, 1, 1};  ///< From one window to the next.
  // On each spatial axis, how far the first window starts after the first sample, and the last
  // window after the last.
  std::array<int, 3> lower = {};
  std::array<int, 3> upper = {};
  std::uint32_t pixels = 0;
};

ptx::TensorMap encode_tensor_map(const TiledLayout& layout);
ptx::TensorMap encode_tensor_map(const Im2colLayout& layout);

}  // namespace wootz::detail::cuda
