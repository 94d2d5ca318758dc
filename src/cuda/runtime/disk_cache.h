#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace wootz::detail::cuda {

/// Values by key, one file each, in a folder that threads and processes share.
/// Trouble with the disk is never an error: it makes a miss, and status() tells of it.
class DiskCache {
 public:
  struct Status {
    std::int64_t entries = 0;
    std::int64_t bytes = 0;
    std::string problem;  ///< Why entries are not read or not written, if so.
  };

  struct Entry {
    std::string key;  ///< Empty if the entry is damaged, unreadable or not trusted.
    std::int64_t bytes = 0;
  };

  /// The first store() creates the folder. An empty path means that there is no place for one.
  explicit DiskCache(std::filesystem::path directory);

  const std::filesystem::path& directory() const { return directory_; }

  /// Misses if the entry is damaged, or if anyone but this user and root could have written it.
  std::optional<std::string> load(const std::string& key) const;

  void store(const std::string& key, const std::string& value);

  /// Stores what it had to make. While another process makes the same entry, it waits for that.
  std::string load_or_make(const std::string& key, const std::function<std::string()>& make);

  /// Changes nothing on disk.
  Status status() const;

  /// These two throw std::system_error for trouble with the disk. A missing folder is empty.
  std::vector<Entry> entries() const;
  /// Removes the entries, and nothing else that the folder holds. Returns how many.
  std::int64_t clear() const;

 private:
  std::filesystem::path directory_;
  mutable std::mutex mutex_;
  std::string last_store_problem_;
};

/// WOOTZ_CACHE_DIR, else $XDG_CACHE_HOME/wootz, else ~/.cache/wootz, else empty.
std::filesystem::path default_cache_directory();

/// The cache in the default folder, as the environment names it at first use.
DiskCache& kernel_cache();

}  // namespace wootz::detail::cuda
