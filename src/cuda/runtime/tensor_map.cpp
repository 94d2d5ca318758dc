#include "cuda/runtime/tensor_map.h"

#include <bit>
#include <string>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/dry_run.h"

namespace wootz::detail::cuda {
namespace {

std::uint64_t spanned_bytes(const TiledLayout& layout) {
  return layout.extents[0] * layout.element_bytes +
         (layout.slides ? 0 : layout.extents[1] - 1) * layout.stride_bytes[0] +
         (layout.extents[2] - 1) * layout.stride_bytes[1];
}

std::string list(const auto& values) {
  std::string text;
  for (const auto value : values) text += (text.empty() ? "(" : ", ") + std::to_string(value);
  return text + ")";
}

// These drivers set a bit that is valid only for arrays of 128 KiB or more. CUTLASS and Triton
// clear it in the same way.
void mend(ptx::TensorMap& map, std::uint64_t bytes) {
  if (driver_version() <= cuda_version(13, 1) && bytes < (128 << 10))
    map.opaque[1] &= ~(1ULL << 21);
}

}  // namespace

ptx::TensorMap encode_tensor_map(const TiledLayout& layout) {
  if (DryRun::current() != nullptr) return {};
  constexpr std::array<std::uint32_t, 3> every_element = {1, 1, 1};
  // TMA otherwise only moves bits, so integer types serve every element of their size.
  int type = layout.element_bytes == 2 ? api::tensor_map_uint16 : api::tensor_map_uint32;
  if (layout.element_bytes == 1) type = api::tensor_map_uint8;
  if (layout.rounds_to_tf32) type = api::tensor_map_tfloat32;
  const int swizzle =
      api::tensor_map_swizzle_128b - 7 + std::countr_zero(layout.box[0] * layout.element_bytes);
  alignas(128) ptx::TensorMap map = {};  // As CUDA 13 declares it.
  const api::Result result = driver().cuTensorMapEncodeTiled(
      &map, type, layout.extents.size(), const_cast<void*>(layout.data), layout.extents.data(),
      layout.stride_bytes.data(), layout.box.data(), every_element.data(),
      api::tensor_map_interleave_none, swizzle, api::tensor_map_l2_promotion_128b,
      api::tensor_map_fill_zeros);
  if (result != api::success) {
    throw_driver_error(result, "encoding a tensor map of extents " + list(layout.extents) +
                                   ", byte strides " + list(layout.stride_bytes) + " and box " +
                                   list(layout.box));
  }
  mend(map, spanned_bytes(layout));
  return map;
}

ptx::TensorMap encode_tensor_map(const Im2colLayout& layout) {
  if (DryRun::current() != nullptr) return {};
  alignas(128) ptx::TensorMap map = {};
  const api::Result result = driver().cuTensorMapEncodeIm2col(
      &map, layout.element_bytes == 2 ? api::tensor_map_uint16 : api::tensor_map_tfloat32,
      layout.rank, const_cast<void*>(layout.data), layout.extents.data(),
      layout.stride_bytes.data(), layout.lower.data(), layout.upper.data(),
      128 / layout.element_bytes, layout.pixels, layout.steps.data(),
      api::tensor_map_interleave_none, api::tensor_map_swizzle_128b,
      api::tensor_map_l2_promotion_128b, api::tensor_map_fill_zeros);
  if (result != api::success) {
    throw_driver_error(result, "encoding an im2col map of extents " + list(layout.extents) +
                                   " and corners " + list(layout.lower) + ", " +
                                   list(layout.upper));
  }
  std::uint64_t bytes = layout.extents[0] * layout.element_bytes;
  for (unsigned axis = 1; axis < layout.rank; ++axis) {
    bytes += (layout.extents[axis] - 1) * layout.stride_bytes[axis - 1];
  }
  mend(map, bytes);
  return map;
}

}  // namespace wootz::detail::cuda
