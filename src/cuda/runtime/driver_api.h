#pragma once

// The part of cuda.h that Wootz uses, so that the build needs no toolkit. Handles and device
// addresses are void*, and enumerations are int. tests/cpp/runtime compares this with cuda.h.

#include <array>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace wootz::detail::cuda::api {

using Result = int;
inline constexpr Result success = 0;
inline constexpr Result error_not_initialized = 3;
inline constexpr Result error_stub_library = 34;
inline constexpr Result error_no_device = 100;
inline constexpr Result error_not_ready = 600;

inline constexpr int device_multiprocessor_count = 16;
inline constexpr int device_memory_kilohertz = 36;
inline constexpr int device_memory_bus_bits = 37;
inline constexpr int device_l2_cache_size = 38;
inline constexpr int device_compute_capability_major = 75;
inline constexpr int device_compute_capability_minor = 76;
inline constexpr int device_max_shared_memory_per_multiprocessor = 81;
inline constexpr int device_max_shared_memory_per_block_optin = 97;

inline constexpr int function_shared_size_bytes = 1;
inline constexpr int function_max_dynamic_shared_size_bytes = 8;

inline constexpr int launch_cluster_dimension = 4;
inline constexpr int launch_programmatic_stream_serialization = 6;

inline constexpr int capture_mode_relaxed = 2;
inline constexpr unsigned event_disable_timing = 2;

inline constexpr int allocation_type_pinned = 1;
inline constexpr int location_type_device = 1;
inline constexpr int pool_release_threshold = 4;

inline constexpr int tensor_map_uint8 = 0;
inline constexpr int tensor_map_uint16 = 1;
inline constexpr int tensor_map_uint32 = 2;
inline constexpr int tensor_map_tfloat32 = 11;
inline constexpr int tensor_map_interleave_none = 0;
inline constexpr int tensor_map_swizzle_128b = 3;  // Each halving of the width is one less.
inline constexpr int tensor_map_l2_promotion_128b = 2;
inline constexpr int tensor_map_fill_zeros = 0;

struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<unsigned, 16> value = {};
};

struct LaunchConfig {
  std::array<unsigned, 3> grid = {};
  std::array<unsigned, 3> block = {};
  unsigned shared_bytes = 0;
  void* stream = nullptr;
  LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

struct PoolProperties {
  int allocation_type = 0;
  int handle_types = 0;
  int location_type = 0;
  int location_id = 0;
  std::array<std::uint64_t, 9> reserved = {};
};

/// X(exported symbol, parameter types...). Each returns a Result, and exists since CUDA 12.0.
#define WOOTZ_DRIVER_FUNCTIONS(X)                                               \
  X(cuInit, unsigned)                                                           \
  X(cuDriverGetVersion, int*)                                                   \
  X(cuGetErrorName, Result, const char**)                                       \
  X(cuGetErrorString, Result, const char**)                                     \
  X(cuDeviceGetCount, int*)                                                     \
  X(cuDeviceGet, int*, int)                                                     \
  X(cuDeviceGetName, char*, int, int)                                           \
  X(cuDeviceGetAttribute, int*, int, int)                                       \
  X(cuDeviceTotalMem_v2, std::size_t*, int)                                     \
  X(cuDevicePrimaryCtxRetain, void**, int)                                      \
  X(cuCtxGetCurrent, void**)                                                    \
  X(cuCtxPushCurrent_v2, void*)                                                 \
  X(cuCtxPopCurrent_v2, void**)                                                 \
  X(cuThreadExchangeStreamCaptureMode, int*)                                    \
  X(cuModuleLoadData, void**, const void*)                                      \
  X(cuModuleUnload, void*)                                                      \
  X(cuModuleGetFunction, void**, void*, const char*)                            \
  X(cuFuncGetAttribute, int*, int, void*)                                       \
  X(cuFuncSetAttribute, void*, int, int)                                        \
  X(cuLaunchKernelEx, const LaunchConfig*, void*, void**, void**)               \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, void*, int, std::size_t) \
  X(cuOccupancyMaxActiveClusters, int*, void*, const LaunchConfig*)             \
  X(cuMemAlloc_v2, void**, std::size_t)                                         \
  X(cuMemFree_v2, void*)                                                        \
  X(cuMemPoolCreate, void**, const PoolProperties*)                             \
  X(cuMemPoolSetAttribute, void*, int, void*)                                   \
  X(cuMemAllocFromPoolAsync, void**, std::size_t, void*, void*)                 \
  X(cuMemFreeAsync, void*, void*)                                               \
  X(cuEventCreate, void**, unsigned)                                            \
  X(cuEventRecord, void*, void*)                                                \
  X(cuEventQuery, void*)                                                        \
  X(cuEventSynchronize, void*)                                                  \
  X(cuStreamIsCapturing, void*, int*)                                           \
  X(cuEventDestroy_v2, void*)                                                   \
  X(cuStreamWaitEvent, void*, void*, unsigned)                                  \
  X(cuTensorMapEncodeIm2col, void*, int, unsigned, void*, const std::uint64_t*, \
    const std::uint64_t*, const int*, const int*, std::uint32_t, std::uint32_t, \
    const std::uint32_t*, int, int, int, int)                                   \
  X(cuTensorMapEncodeTiled, void*, int, unsigned, void*, const std::uint64_t*,  \
    const std::uint64_t*, const std::uint32_t*, const std::uint32_t*, int, int, int, int)

struct Functions {
#define WOOTZ_DECLARE(name, ...) std::add_pointer_t<Result(__VA_ARGS__)> name = nullptr;
  WOOTZ_DRIVER_FUNCTIONS(WOOTZ_DECLARE)
#undef WOOTZ_DECLARE
};

}  // namespace wootz::detail::cuda::api
