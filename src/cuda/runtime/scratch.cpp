#include "cuda/runtime/scratch.h"

#include <cstdint>
#include <string>
#include <utility>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/dry_run.h"
#include "cuda/runtime/memo.h"

namespace wootz::detail::cuda {
namespace {

constexpr std::uintptr_t dry_run_address = 256;

/// A pool of our own, so that the settings of the device's default pool stay the application's.
void* create_pool(int device) {
  const api::PoolProperties properties = {.allocation_type = api::allocation_type_pinned,
                                          .location_type = api::location_type_device,
                                          .location_id = device};
  void* pool = nullptr;
  check(driver().cuMemPoolCreate(&pool, &properties), "creating the scratch pool");
  // By default a pool gives all its memory back at each synchronisation, and maps it anew.
  std::uint64_t kept_bytes = 1 << 30;
  check(driver().cuMemPoolSetAttribute(pool, api::pool_release_threshold, &kept_bytes),
        "creating the scratch pool");
  return pool;
}

void* allocate_from_pool(std::size_t bytes, int device, void* stream) {
  const RelaxedCapture relaxed;
  static auto& pools = *new Memo<int, void*>;
  void* const pool = pools.get(device, [&] { return create_pool(device); });
  void* block = nullptr;
  const api::Result result = driver().cuMemAllocFromPoolAsync(&block, bytes, pool, stream);
  if (result != api::success) {
    throw_driver_error(result, "allocating " + std::to_string(bytes) + " bytes of scratch memory");
  }
  return block;
}

}  // namespace

Scratch::Scratch(std::size_t bytes, Device device, const Context& context)
    : device_(device), context_(context) {
  if (bytes == 0) return;
  if (DryRun::current() != nullptr) {
    data_ = reinterpret_cast<std::byte*>(dry_run_address);
    return;
  }
  data_ = static_cast<std::byte*>(context.allocator != nullptr
                                      ? context.allocator->allocate(bytes, device, context.stream)
                                      : allocate_from_pool(bytes, device.index, context.stream));
}

Scratch::~Scratch() {
  if (data_ == nullptr || DryRun::current() != nullptr) return;
  if (context_.allocator != nullptr) {
    context_.allocator->release(data_, device_, context_.stream);
    return;
  }
  release_quietly([&] {
    const RelaxedCapture relaxed;
    driver().cuMemFreeAsync(data_, context_.stream);
  });
}

void* ReservedScratch::allocate(std::size_t bytes, Device /*device*/, void* /*stream*/) {
  if (bytes > bytes_ - used_)
    throw DeviceError("a step needs more scratch memory than it reserved");
  return block_.data() + std::exchange(used_, used_ + room_for(bytes));
}

}  // namespace wootz::detail::cuda
