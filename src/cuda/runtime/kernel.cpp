#include "cuda/runtime/kernel.h"

#include <array>
#include <atomic>
#include <memory>
#include <tuple>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/dry_run.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/memo.h"

namespace wootz::detail::cuda {
namespace {

std::atomic<int> loaded_functions = 0;

/// A LaunchShape as the driver takes it.
class Launch {
 public:
  Launch(const LaunchShape& shape, void* stream)
      : config_{.grid = {shape.blocks, 1, 1},
                .block = {shape.threads, 1, 1},
                .shared_bytes = shape.shared_bytes,
                .stream = stream,
                .attributes = attributes_.data()} {
    if (shape.cluster_blocks > 1)
      add({api::launch_cluster_dimension, {shape.cluster_blocks, 1, 1}});
    if (shape.overlaps_prior) add({api::launch_programmatic_stream_serialization, {1}});
  }
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;

  const api::LaunchConfig* config() const { return &config_; }

 private:
  void add(const api::LaunchAttribute& attribute) {
    attributes_[config_.attribute_count++] = attribute;
  }

  std::array<api::LaunchAttribute, 2> attributes_;
  api::LaunchConfig config_;
};

void* load_function(int device, const KernelSource& source) {
  const GpuProperties& gpu = gpu_properties(device);
  const std::string& cubin = cached_cubin(source.text, gpu.architecture());
  const std::string doing = "loading kernel " + source.name;

  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  void* module = nullptr;
  check(driver().cuModuleLoadData(&module, cubin.data()), doing.c_str());
  std::unique_ptr<void, api::Result (*)(void*)> unload_on_error(module, driver().cuModuleUnload);

  void* function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, source.name.c_str()), doing.c_str());
  int static_bytes = 0;
  check(driver().cuFuncGetAttribute(&static_bytes, api::function_shared_size_bytes, function),
        doing.c_str());
  check(driver().cuFuncSetAttribute(function, api::function_max_dynamic_shared_size_bytes,
                                    gpu.shared_bytes - static_bytes),
        doing.c_str());
  std::ignore = unload_on_error.release();
  ++loaded_functions;
  return function;
}

int count_resident_clusters(int device, void* function, const LaunchShape& shape) {
  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  int count = 0;
  if (shape.cluster_blocks == 1) {
    // Cards before sm_90 cannot answer the question about clusters.
    check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(
              &count, function, static_cast<int>(shape.threads), shape.shared_bytes),
          "counting resident blocks");
    return count * gpu_properties(device).multiprocessors;
  }
  const Launch one_cluster({.blocks = shape.cluster_blocks,
                            .threads = shape.threads,
                            .cluster_blocks = shape.cluster_blocks,
                            .shared_bytes = shape.shared_bytes},
                           nullptr);
  check(driver().cuOccupancyMaxActiveClusters(&count, function, one_cluster.config()),
        "counting resident clusters");
  return count;
}

}  // namespace

struct Kernel::Loaded {
  Loaded(int device, const KernelSource& source)
      : device(device), name(source.name), function(load_function(device, source)) {}

  int device;
  std::string name;
  void* function;
  mutable Memo<std::array<unsigned, 3>, int> resident_clusters;
};

Kernel Kernel::load(int device, const KernelSource& source) {
  if (DryRun* const dry_run = DryRun::current()) {
    dry_run->note(source);
    return Kernel(nullptr);
  }
  driver();  // Throws in a forked child, which inherits the kernels.
  static auto& kernels = *new Memo<std::string, std::unique_ptr<Loaded>>;
  const std::string key = std::to_string(device) + " " + source.name + " " + source.text;
  return Kernel(kernels.get(key, [&] { return std::make_unique<Loaded>(device, source); }).get());
}

int Kernel::loaded_count() { return loaded_functions; }

void Kernel::launch(const LaunchShape& shape, void* stream, const void* parameters) const {
  if (loaded_ == nullptr) return;
  const Launch launch(shape, stream);
  void* argument = const_cast<void*>(parameters);
  const api::Result result =
      driver().cuLaunchKernelEx(launch.config(), loaded_->function, &argument, nullptr);
  if (result == api::success) return;
  throw_driver_error(result, "launching kernel " + loaded_->name + " (" +
                                 std::to_string(shape.blocks) + " blocks of " +
                                 std::to_string(shape.threads) + " threads and " +
                                 std::to_string(shape.shared_bytes) + " shared bytes)");
}

int Kernel::resident_clusters(const LaunchShape& shape) const {
  if (loaded_ == nullptr) return 1;
  const std::array key = {shape.threads, shape.cluster_blocks, shape.shared_bytes};
  return loaded_->resident_clusters.get(
      key, [&] { return count_resident_clusters(loaded_->device, loaded_->function, shape); });
}

}  // namespace wootz::detail::cuda
