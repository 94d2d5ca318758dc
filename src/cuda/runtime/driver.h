#pragma once

#include <string>

#include "cuda/runtime/driver_api.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {

/// NVIDIA's number for a CUDA release: 12080 is 12.8.
constexpr int cuda_version(int major, int minor) { return 1000 * major + 10 * minor; }
std::string version_text(int version);

/// The newest CUDA that the driver supports, or 0 without a usable driver. This does not start
/// the driver, so a child forked afterwards can still use the GPU.
int driver_version();

/// The driver, opened and started at first use. Throws DeviceError, saying what to do, when there
/// is no driver or no device, and in the forked child of a process that had started it.
const api::Functions& driver();

/// `doing` completes "... failed", as in "loading a kernel".
[[noreturn]] void throw_driver_error(api::Result result, const std::string& doing);

inline void check(api::Result result, const char* doing) {
  if (result != api::success) throw_driver_error(result, doing);
}

/// Runs a destructor's driver calls. They throw only in a forked child or once the driver has shut
/// down, and then there is nothing left to release.
template <class Release>
void release_quietly(const Release& release) noexcept {
  try {
    release();
  } catch (const DeviceError&) {
    return;
  }
}

/// While any thread captures a graph, the driver refuses calls that allocate, load or query, and
/// fails the capture. This permits them on this thread, for work that a replay need not repeat.
class RelaxedCapture {
 public:
  RelaxedCapture() : exchange_(driver().cuThreadExchangeStreamCaptureMode) {
    check(exchange_(&mode_), "relaxing the stream capture mode");
  }
  ~RelaxedCapture() { exchange_(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  api::Result (*exchange_)(int*);
  int mode_ = api::capture_mode_relaxed;
};

}  // namespace wootz::detail::cuda
