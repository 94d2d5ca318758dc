#pragma once

#include <cstddef>
#include <memory>

// What bindings need to share arrays with other libraries. None of it needs a DeviceScope, and
// all of it may be destroyed on any thread, in a forked child, and while the process exits.

namespace wootz::detail::cuda {

/// The work that a stream held when this was made.
class Event {
 public:
  Event(int device, void* stream);

  /// Whether that work has ended. Never waits.
  bool done() const;

  void wait() const;

  /// Makes later work on `stream`, a stream of the same device, wait for that work.
  void make_wait(void* stream) const;

 private:
  struct Destroy {
    void operator()(void* event) const noexcept;
  };

  int device_;
  std::unique_ptr<void, Destroy> event_;
};

/// Device memory for a result, valid on every stream. Freeing it waits for the default stream, and
/// for all others that are not non-blocking. Zero bytes allocate nothing.
class DeviceBuffer {
 public:
  DeviceBuffer(std::size_t bytes, int device, void* stream);

  void* data() const { return data_.get(); }

 private:
  struct Free {
    int device;
    void operator()(void* data) const noexcept;
  };

  std::unique_ptr<void, Free> data_;
};

}  // namespace wootz::detail::cuda
