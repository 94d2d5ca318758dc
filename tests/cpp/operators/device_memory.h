#pragma once

#include <cstddef>

#include "wootz/view.h"

namespace wootz::test {

/// cuda:0 if WOOTZ_TEST_DEVICE is "cuda", and otherwise the CPU. Throws Skip if this machine has no
/// GPU, or not the instruction set that WOOTZ_CPU_ISA names.
Device test_device();

inline bool on_gpu() { return test_device().kind == Device::Kind::cuda; }

/// Memory on the test device. On the CPU, an access past its end faults.
class DeviceMemory {
 public:
  explicit DeviceMemory(std::size_t bytes);
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  char* data() const { return data_; }
  void write(std::size_t offset, const void* source, std::size_t bytes);
  /// Waits for the work on the default stream.
  void read(std::size_t offset, void* target, std::size_t bytes) const;

 private:
  char* data_ = nullptr;
  void* mapping_ = nullptr;  ///< Null on a GPU.
  std::size_t mapped_bytes_ = 0;
};

}  // namespace wootz::test
