#include "cuda/runtime/driver.h"

#include <pthread.h>

#include "cuda/runtime/shared_library.h"

namespace wootz::detail::cuda {
namespace {

constexpr const char* install_advice =
    ". GPU calls need an NVIDIA GPU and its driver, release 525 (CUDA 12.0) or newer: install it "
    "from https://www.nvidia.com/drivers, and start containers with --gpus all";
constexpr const char* fork_advice =
    "the GPU cannot be used in a process that was forked after its parent used it: fork first, or "
    "start workers with the 'spawn' method";

// Written only in a new child, which has one thread.
bool forked_after_start = false;

struct Library {
  api::Functions functions;
  int version = 0;
  std::string problem;
};

Library open_library() {
  try {
    const SharedLibrary file("libcuda.so.1");
    Library library;
    // The version comes first, because an old driver lacks some of the other functions.
    file.bind(library.functions.cuDriverGetVersion, "cuDriverGetVersion");
    if (library.functions.cuDriverGetVersion(&library.version) == api::error_stub_library) {
      throw DeviceError("libcuda.so.1 is the CUDA toolkit's stub");
    }
    if (library.version < cuda_version(12, 0)) {
      throw DeviceError("the installed one stops at CUDA " + version_text(library.version));
    }
#define WOOTZ_BIND(name, ...) file.bind(library.functions.name, #name);
    WOOTZ_DRIVER_FUNCTIONS(WOOTZ_BIND)
#undef WOOTZ_BIND
    return library;
  } catch (const DeviceError& error) {
    return {{}, 0, "no usable NVIDIA driver (" + std::string(error.what()) + ")" + install_advice};
  }
}

const Library& library() {
  static const Library& opened = *new Library(open_library());
  return opened;
}

std::string describe(api::Result result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  library().functions.cuGetErrorName(result, &name);
  library().functions.cuGetErrorString(result, &meaning);
  if (name == nullptr || meaning == nullptr) return "CUDA error " + std::to_string(result);
  return std::string(meaning) + " (" + name + ")";
}

/// Returns what went wrong, if anything.
std::string start_driver() {
  if (!library().problem.empty()) return library().problem;
  pthread_atfork(nullptr, nullptr, [] { forked_after_start = true; });
  const api::Result result = library().functions.cuInit(0);
  if (result == api::success) return "";
  if (result == api::error_no_device) {
    return "the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES, and start "
           "containers with --gpus all";
  }
  const std::string failure = "the NVIDIA driver did not start: " + describe(result);
  // This is the driver's answer when another library started it before a fork.
  if (result == api::error_not_initialized) return failure + ". Note that " + fork_advice;
  return failure + install_advice;
}

}  // namespace

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

int driver_version() { return library().version; }

const api::Functions& driver() {
  // Before any lock, which a thread that the fork left behind may hold.
  if (forked_after_start) throw DeviceError(fork_advice);
  static const std::string& problem = *new std::string(start_driver());
  if (!problem.empty()) throw DeviceError(problem);
  return library().functions;
}

void throw_driver_error(api::Result result, const std::string& doing) {
  throw DeviceError(doing + " failed: " + describe(result));
}

}  // namespace wootz::detail::cuda
