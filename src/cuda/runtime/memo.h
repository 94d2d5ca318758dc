#pragma once

#include <map>
#include <mutex>
#include <optional>

namespace wootz::detail::cuda {

/// Values that are made once per key, and then keep their address. Threads make the values of
/// different keys in parallel. When making one throws, the next caller tries again.
///
/// One that lasts as long as the process is made with `new`, as threads may outlive static objects.
template <class Key, class Value>
class Memo {
 public:
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    Slot& slot = slot_of(key);
    const std::lock_guard lock(slot.mutex);
    if (!slot.value) slot.value.emplace(make());
    return *slot.value;
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::optional<Value> value;
  };

  Slot& slot_of(const Key& key) {
    const std::lock_guard lock(mutex_);
    return slots_[key];
  }

  std::mutex mutex_;
  std::map<Key, Slot> slots_;
};

}  // namespace wootz::detail::cuda
