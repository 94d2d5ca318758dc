#include "operators/device_memory.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "check.h"
#include "wootz/info.h"

namespace wootz::test {
namespace {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string reason_to_skip(Device device) {
  if (device.kind == Device::Kind::cuda) {
    const CudaInfo info = cuda_info();
    return info.devices.empty() ? "there is no GPU. " + info.driver_problem : "";
  }
  const std::string isa = environment("WOOTZ_CPU_ISA");
  return isa.empty() || isa == cpu_info().isa ? "" : "this processor lacks " + isa;
}

/// Returns the status of a driver function. Device addresses are passed as pointers.
template <class... Arguments>
int call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : -1;
}

template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  const int status = call_driver(name, arguments...);
  if (status != 0) fail(std::string(name) + " returned " + std::to_string(status));
}

void enter_primary_context() {
  static void* const context = [] {
    int device = 0;
    void* primary = nullptr;
    driver("cuInit", 0U);
    driver("cuDeviceGet", &device, 0);
    driver("cuDevicePrimaryCtxRetain", &primary, device);
    return primary;
  }();
  driver("cuCtxSetCurrent", context);
}

}  // namespace

Device test_device() {
  static const Device device =
      environment("WOOTZ_TEST_DEVICE") == "cuda" ? Device::cuda() : Device::cpu();
  static const std::string reason = reason_to_skip(device);
  if (!reason.empty()) throw Skip(reason);
  return device;
}

DeviceMemory::DeviceMemory(std::size_t bytes) {
  if (on_gpu()) {
    enter_primary_context();
    // compute-sanitizer counts a cp.async of part of an aligned vector as reading all of it.
    driver("cuMemAlloc_v2", &data_, (bytes + 15) / 16 * 16);
    return;
  }
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t usable = (bytes + page - 1) / page * page;
  mapped_bytes_ = usable + page;
  mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(mapping_ != MAP_FAILED);
  data_ = static_cast<char*>(mapping_) + usable - bytes;
  CHECK(mprotect(data_ + bytes, page, PROT_NONE) == 0);
}

DeviceMemory::~DeviceMemory() {
  if (mapping_ != nullptr) {
    munmap(mapping_, mapped_bytes_);
  } else {
    call_driver("cuMemFree_v2", data_);
  }
}

void DeviceMemory::write(std::size_t offset, const void* source, std::size_t bytes) {
  if (mapping_ == nullptr) return driver("cuMemcpyHtoD_v2", data_ + offset, source, bytes);
  std::memcpy(data_ + offset, source, bytes);
}

void DeviceMemory::read(std::size_t offset, void* target, std::size_t bytes) const {
  if (mapping_ == nullptr) return driver("cuMemcpyDtoH_v2", target, data_ + offset, bytes);
  std::memcpy(target, data_ + offset, bytes);
}

}  // namespace wootz::test
