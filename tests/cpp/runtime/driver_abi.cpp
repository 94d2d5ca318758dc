// Compiles only if our declarations of the driver agree with NVIDIA's.

#include <cuda.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cuda/runtime/driver_api.h"

using namespace wootz::detail::cuda::api;

static_assert(success == CUDA_SUCCESS);
static_assert(error_not_initialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(error_stub_library == CUDA_ERROR_STUB_LIBRARY);
static_assert(error_no_device == CUDA_ERROR_NO_DEVICE);
static_assert(error_not_ready == CUDA_ERROR_NOT_READY);
static_assert(device_multiprocessor_count == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(device_memory_kilohertz == CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
static_assert(device_memory_bus_bits == CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
static_assert(device_max_shared_memory_per_multiprocessor ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
static_assert(device_l2_cache_size == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
static_assert(device_compute_capability_major == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(device_compute_capability_minor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(device_max_shared_memory_per_block_optin ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(function_shared_size_bytes == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
static_assert(function_max_dynamic_shared_size_bytes ==
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(launch_cluster_dimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(launch_programmatic_stream_serialization ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(capture_mode_relaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(event_disable_timing == CU_EVENT_DISABLE_TIMING);
static_assert(allocation_type_pinned == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(location_type_device == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(pool_release_threshold == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
static_assert(tensor_map_uint8 == CU_TENSOR_MAP_DATA_TYPE_UINT8);
static_assert(tensor_map_uint16 == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(tensor_map_uint32 == CU_TENSOR_MAP_DATA_TYPE_UINT32);
static_assert(tensor_map_tfloat32 == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
static_assert(tensor_map_interleave_none == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(tensor_map_swizzle_128b == CU_TENSOR_MAP_SWIZZLE_128B &&
              tensor_map_swizzle_128b - 1 == CU_TENSOR_MAP_SWIZZLE_64B &&
              tensor_map_swizzle_128b - 2 == CU_TENSOR_MAP_SWIZZLE_32B &&
              tensor_map_swizzle_128b - 3 == CU_TENSOR_MAP_SWIZZLE_NONE);
static_assert(tensor_map_l2_promotion_128b == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(tensor_map_fill_zeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);

static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(sizeof(PoolProperties) == sizeof(CUmemPoolProps));
static_assert(offsetof(PoolProperties, location_type) == offsetof(CUmemPoolProps, location.type));
static_assert(offsetof(PoolProperties, location_id) == offsetof(CUmemPoolProps, location.id));

namespace {

// NOLINTBEGIN(bugprone-sizeof-expression): handles are pointers.
template <class Ours, class Theirs>
constexpr bool same_size() {
  if constexpr (std::is_pointer_v<Ours> && !std::is_void_v<std::remove_pointer_t<Ours>>) {
    return sizeof(std::remove_pointer_t<Ours>) == sizeof(std::remove_pointer_t<Theirs>);
  } else {
    return sizeof(Ours) == sizeof(Theirs);
  }
}
// NOLINTEND(bugprone-sizeof-expression)

template <class... Ours, class... Theirs>
constexpr bool same_parameters(Result (*)(Ours...), CUresult (*)(Theirs...)) {
  return (same_size<Ours, Theirs>() && ...);
}

}  // namespace

// A name that cuda.h redefines, say to add _v2, is that of an outdated function.
#define QUOTE(name) #name
#define CHECK_FUNCTION(name, ...)                        \
  static_assert(std::string_view(#name) == QUOTE(name)); \
  static_assert(same_parameters(Functions().name, name));
WOOTZ_DRIVER_FUNCTIONS(CHECK_FUNCTION)
