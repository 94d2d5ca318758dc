#include "fake_driver.h"

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <sstream>
#include <utility>

namespace {

FakeDriver state;
thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Handle>
Handle handle(std::uintptr_t number) {
  return reinterpret_cast<Handle>(number);
}

CUresult give(auto* result, auto value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult record(const auto&... words) {
  if (contexts.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  std::ostringstream line;
  ((line << ' ' << words), ...);
  state.calls += line.str().substr(1) + ";";
  return CUDA_SUCCESS;
}

CUresult record_unsafe(const auto&... words) {
  return capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ? record(words...)
                                                        : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult allocate(CUdeviceptr* block, std::size_t bytes) {
  return bytes >> 40 != 0 ? CUDA_ERROR_OUT_OF_MEMORY : give(block, 4096);
}

std::string describe(const CUlaunchConfig& config) {
  std::ostringstream text;
  text << config.gridDimX * config.gridDimY * config.gridDimZ << 'x'
       << config.blockDimX * config.blockDimY * config.blockDimZ << '+' << config.sharedMemBytes;
  for (unsigned i = 0; i < config.numAttrs; ++i) {
    const CUlaunchAttributeValue& value = config.attrs[i].value;
    if (config.attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) {
      text << " cluster " << value.clusterDim.x << value.clusterDim.y << value.clusterDim.z;
    } else if (config.attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
      text << " overlap " << value.programmaticStreamSerializationAllowed;
    }
  }
  return text.str();
}

}  // namespace

FakeDriver* fake_driver() { return &state; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h names them its own way.
CUresult cuInit(unsigned) { return static_cast<CUresult>(state.init_result); }
CUresult cuDriverGetVersion(int* version) {
  return state.version == 0 ? CUDA_ERROR_STUB_LIBRARY : give(version, state.version);
}
CUresult cuGetErrorName(CUresult, const char** name) { return give(name, "NAME"); }
CUresult cuGetErrorString(CUresult error, const char** text) {
  return give(text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused");
}

CUresult cuDeviceGetCount(int* count) { return give(count, state.compute_capabilities.size()); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::strncpy(name, "Fake", size);
  return CUDA_SUCCESS;
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return give(bytes, 80ULL << 30); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const int capability = state.compute_capabilities.at(device);
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return give(value, capability / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return give(value, capability % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return give(value, 100);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return give(value, 5000);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return give(value, 200000);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return give(value, 0);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return give(context, handle<CUcontext>(device + 1));
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, contexts.empty() ? nullptr : contexts.back());
}
CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return record("push", context);
}
CUresult cuCtxPopCurrent(CUcontext*) {
  const CUresult result = record("pop");
  contexts.pop_back();
  return result;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return give(mode, std::exchange(capture_mode, *mode));
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  *module = handle<CUmodule>(1);
  return record_unsafe("load", std::string(static_cast<const char*>(image) + 1, 3));
}
CUresult cuModuleUnload(CUmodule) { return record_unsafe("unload"); }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return std::strcmp(name, "absent") == 0 ? CUDA_ERROR_NOT_FOUND
                                          : give(function, handle<CUfunction>(1));
}
CUresult cuFuncGetAttribute(int* bytes, CUfunction_attribute, CUfunction) {
  return give(bytes, 16);
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int bytes) {
  return record("allow", bytes);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void** arguments, void**) {
  return record("launch", describe(*config), "on", config->hStream, "with",
                *static_cast<int*>(arguments[0]));
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* count, CUfunction, int threads, size_t) {
  *count = 2;
  return record("blocks", threads);
}
CUresult cuOccupancyMaxActiveClusters(int* count, CUfunction, const CUlaunchConfig* config) {
  *count = 45;
  return record("clusters", describe(*config));
}

CUresult cuMemAlloc(CUdeviceptr* block, size_t bytes) {
  return std::max(record_unsafe("alloc", bytes), allocate(block, bytes));
}
CUresult cuMemFree(CUdeviceptr) { return record_unsafe("free"); }
CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  *pool = handle<CUmemoryPool>(1);
  return record_unsafe("pool", properties->location.id);
}
CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void* bytes) {
  return record_unsafe("keep", *static_cast<cuuint64_t*>(bytes));
}
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* block, size_t bytes, CUmemoryPool, CUstream stream) {
  return std::max(record_unsafe("alloc", bytes, "on", stream), allocate(block, bytes));
}
CUresult cuMemFreeAsync(CUdeviceptr, CUstream stream) { return record_unsafe("free on", stream); }

CUresult cuEventCreate(CUevent* event, unsigned) { return give(event, handle<CUevent>(1)); }
CUresult cuEventRecord(CUevent, CUstream stream) { return record("record on", stream); }
CUresult cuEventQuery(CUevent) { return std::max(record_unsafe("query"), CUDA_ERROR_NOT_READY); }
CUresult cuEventSynchronize(CUevent) { return record_unsafe("wait"); }
CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuEventDestroy(CUevent) { return record("destroy"); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) { return record("wait on", stream); }

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void*,
                                const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill) {
  map->opaque[1] = 7 << 20;
  if (strides[0] % 16 != 0) return CUDA_ERROR_INVALID_VALUE;
  return record("map", type, rank, extents[0], strides[0], box[0], swizzle, promotion);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void*,
                                 const cuuint64_t*, const cuuint64_t*, const int* lower,
                                 const int* upper, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t*, CUtensorMapInterleave, CUtensorMapSwizzle,
                                 CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  map->opaque[1] = 7 << 20;
  return record("im2col", type, rank, lower[0], upper[0], channels, pixels);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
