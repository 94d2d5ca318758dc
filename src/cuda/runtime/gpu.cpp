#include "cuda/runtime/gpu.h"

#include <algorithm>
#include <array>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/dry_run.h"
#include "cuda/runtime/memo.h"

namespace wootz::detail::cuda {
namespace {

constexpr int oldest_compute_capability = 80;

struct Gpu {
  int handle = 0;
  GpuProperties card;
  GpuProperties properties;  ///< On the chosen path.
};

Gpu query_gpu(int device) {
  int handle = 0;
  check(driver().cuDeviceGet(&handle, device), "opening a GPU");
  const auto attribute = [&](int which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, handle), "querying a GPU");
    return value;
  };
  const int capability = 10 * attribute(api::device_compute_capability_major) +
                         attribute(api::device_compute_capability_minor);
  // Some integrated cards report neither.
  const double bus_bytes = std::max(attribute(api::device_memory_bus_bits), 64) / 8.0;
  const double transfers_per_microsecond =
      std::max(attribute(api::device_memory_kilohertz), 1'000'000) / 500.0;
  const GpuProperties card = recognised(
      {.compute_capability = capability,
       .multiprocessors = attribute(api::device_multiprocessor_count),
       .l2_bytes = attribute(api::device_l2_cache_size),
       .shared_bytes = attribute(api::device_max_shared_memory_per_block_optin),
       .hopper = capability == 90,
       .multiprocessor_shared_bytes = attribute(api::device_max_shared_memory_per_multiprocessor),
       .memory_bytes_per_microsecond = bus_bytes * transfers_per_microsecond});
  return {handle, card, on_chosen_path(card)};
}

int count_gpus() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "counting GPUs");
  return count;
}

std::vector<Gpu> query_gpus() {
  std::vector<Gpu> all(count_gpus());
  for (int device = 0; device < std::ssize(all); ++device) all[device] = query_gpu(device);
  return all;
}

const std::vector<Gpu>& gpus() {
  driver();  // Throws in a forked child, which inherits the list.
  static const auto& all = *new std::vector<Gpu>(query_gpus());
  return all;
}

const Gpu& usable_gpu(int device) {
  const std::vector<Gpu>& all = gpus();
  if (device < 0 || device >= std::ssize(all)) {
    throw DeviceError("there is no device cuda:" + std::to_string(device) +
                      ": the number of visible GPUs is " + std::to_string(all.size()));
  }
  const Gpu& gpu = all[device];
  if (gpu.properties.compute_capability < oldest_compute_capability) {
    throw DeviceError("cuda:" + std::to_string(device) + " is an " + gpu.properties.architecture() +
                      " card: Wootz needs sm_80 (A100, RTX 30 series) or newer");
  }
  return gpu;
}

/// The context that the CUDA runtime uses too. It is never released, as kernels live in it.
void* primary_context(int device) {
  const int handle = usable_gpu(device).handle;
  static auto& contexts = *new Memo<int, void*>;
  return contexts.get(device, [&] {
    void* context = nullptr;
    check(driver().cuDevicePrimaryCtxRetain(&context, handle), "creating the GPU's context");
    return context;
  });
}

const char* code_path(const GpuProperties& gpu) {
  if (gpu.compute_capability < oldest_compute_capability) return "unsupported";
  return gpu.hopper ? "hopper" : "portable";
}

}  // namespace

int device_count() noexcept {
  try {
    return count_gpus();
  } catch (const DeviceError&) {
    return 0;
  }
}

std::vector<GpuInfo> describe_gpus() {
  portable_path_forced();  // A misspelt value is reported on machines without a GPU too.
  std::vector<GpuInfo> described;
  for (const auto& [handle, card, properties] : gpus()) {
    std::array<char, 256> name = {};
    std::size_t memory_bytes = 0;
    check(driver().cuDeviceGetName(name.data(), name.size() - 1, handle), "querying a GPU");
    check(driver().cuDeviceTotalMem_v2(&memory_bytes, handle), "querying a GPU");
    described.push_back({.name = name.data(),
                         .compute_capability = properties.compute_capability,
                         .multiprocessors = properties.multiprocessors,
                         .memory_bytes = static_cast<std::int64_t>(memory_bytes),
                         .l2_bytes = properties.l2_bytes,
                         .code_path = code_path(properties)});
  }
  return described;
}

const GpuProperties& gpu_properties(int device) {
  const DryRun* const dry_run = DryRun::current();
  return dry_run != nullptr ? dry_run->gpu() : usable_gpu(device).properties;
}

std::string card_name(int device) { return card_name(usable_gpu(device).card); }

DeviceScope::DeviceScope(int device) {
  if (DryRun::current() != nullptr) return;
  void* const wanted = primary_context(device);
  void* current = nullptr;
  check(driver().cuCtxGetCurrent(&current), "querying the current context");
  if (current == wanted) return;
  check(driver().cuCtxPushCurrent_v2(wanted), "selecting a GPU");
  pushed_ = true;
}

DeviceScope::~DeviceScope() {
  if (!pushed_) return;
  void* popped = nullptr;
  release_quietly([&] { driver().cuCtxPopCurrent_v2(&popped); });
}

}  // namespace wootz::detail::cuda
