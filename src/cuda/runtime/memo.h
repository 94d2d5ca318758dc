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
  /// `key` is anything that compares with a Key and converts to one, so a hit need not allocate.
  template <class KeyView, class Make>
  const Value& get(const KeyView& key, const Make& make) {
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

  template <class KeyView>
  Slot& slot_of(const KeyView& key) {
    const std::lock_guard lock(mutex_);
    const auto found = slots_.find(key);
    return found != slots_.end() ? found->second : slots_[Key(key)];
  }

  std::mutex mutex_;
  std::map<Key, Slot, std::less<>> slots_;
};

}  // namespace wootz::detail::cuda
