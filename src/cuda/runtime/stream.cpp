#include "cuda/runtime/stream.h"

#include <string>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"

namespace wootz::detail::cuda {

Event::Event(int device, void* stream) : device_(device) {
  const DeviceScope scope(device);
  void* event = nullptr;
  check(driver().cuEventCreate(&event, api::event_disable_timing), "creating an event");
  event_.reset(event);
  check(driver().cuEventRecord(event, stream), "recording an event");
}

bool Event::done() const {
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  const api::Result result = driver().cuEventQuery(event_.get());
  if (result == api::error_not_ready) return false;
  check(result, "querying an event");
  return true;
}

void Event::wait() const {
  const DeviceScope scope(device_);
  const RelaxedCapture relaxed;
  check(driver().cuEventSynchronize(event_.get()), "waiting for an event");
}

void Event::make_wait(void* stream) const {
  const DeviceScope scope(device_);
  check(driver().cuStreamWaitEvent(stream, event_.get(), 0), "ordering two streams");
}

void Event::Destroy::operator()(void* event) const noexcept {
  release_quietly([&] { driver().cuEventDestroy_v2(event); });
}

// Not from the stream-ordered pool: freeing into it safely takes a synchronisation of the context,
// which would break any graph capture that is under way.
DeviceBuffer::DeviceBuffer(std::size_t bytes, int device, void* /*stream*/)
    : data_(nullptr, Free{device}) {
  if (bytes == 0) return;
  const DeviceScope scope(device);
  const RelaxedCapture relaxed;
  void* data = nullptr;
  if (const api::Result result = driver().cuMemAlloc_v2(&data, bytes); result != api::success) {
    throw_driver_error(result, "allocating " + std::to_string(bytes) + " bytes for a result");
  }
  data_.reset(data);
}

void DeviceBuffer::Free::operator()(void* data) const noexcept {
  release_quietly([&] {
    const DeviceScope scope(device);
    const RelaxedCapture relaxed;
    // The driver need not wait for a consumer's work, and to wait for the whole context would break
    // any capture. So would the default stream, while this query fails.
    if (int status = 0; driver().cuStreamIsCapturing(nullptr, &status) == api::success) {
      Event(device, nullptr).wait();
    }
    driver().cuMemFree_v2(data);
  });
}

}  // namespace wootz::detail::cuda
