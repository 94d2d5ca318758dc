#include "cuda/runtime/disk_cache.h"

#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <chrono>
#include <random>
#include <stdexcept>
#include <string_view>
#include <thread>
#include <utility>

#include "cuda/runtime/environment.h"
#include "cuda/runtime/file.h"

namespace wootz::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* entry_extension = ".wootz-kernel";
constexpr const char* partial_extension = ".wootz-partial";

// The hash need not be strong: an entry holds its whole key, and no stranger can write one.
std::string hash(std::string_view text) {
  return std::to_string(std::hash<std::string_view>{}(text));
}

std::string entry_name(const std::string& key) { return hash(key) + entry_extension; }

// An entry is a line with the hash of the rest, a line with the key's length, the key and the
// value.
std::string key_record(const std::string& key) { return std::to_string(key.size()) + "\n" + key; }

std::string encode(const std::string& key, const std::string& value) {
  const std::string body = key_record(key) + value;
  return hash(body) + "\n" + body;
}

/// The key's record and the value, or nothing if they are damaged.
std::string_view body_of(std::string_view entry) {
  const std::size_t line_end = entry.find('\n');
  if (line_end == std::string_view::npos) return {};
  const std::string_view body = entry.substr(line_end + 1);
  return entry.substr(0, line_end) == hash(body) ? body : std::string_view();
}

std::optional<std::string> decode(std::string_view entry, const std::string& key) {
  const std::string_view body = body_of(entry);
  const std::string record = key_record(key);
  if (!body.starts_with(record)) return std::nullopt;
  return std::string(body.substr(record.size()));
}

std::string key_of(std::string_view entry) {
  const std::string_view body = body_of(entry);
  std::size_t length = 0;
  std::from_chars(body.data(), body.data() + body.size(), length);
  return std::string(body.substr(body.find('\n') + 1, length));
}

/// The files that store() could have named, as the folder may hold anything else too.
std::vector<fs::path> entry_files(const fs::path& directory) {
  std::vector<fs::path> files;
  if (!fs::exists(directory)) return files;
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    const bool is_hash =
        file.path().stem().native().find_first_not_of("0123456789") == std::string::npos;
    if (is_hash && file.path().extension() == entry_extension && file.is_regular_file()) {
      files.push_back(file.path());
    }
  }
  return files;
}

/// Entries are code that runs on the GPU, with access to all of this process's device memory.
void require_trusted(const File& file) {
  const struct stat status = file.status();
  if (status.st_uid != geteuid() && status.st_uid != 0) {
    throw std::runtime_error(file.path().string() +
                             " is not trusted, as another user owns it: chown it to you or root");
  }
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw std::runtime_error(file.path().string() +
                             " is not trusted, as other users can write to it: chmod go-w");
  }
}

std::string read_trusted(const fs::path& directory, const std::string& name) {
  const File folder = File::open_directory(directory);
  require_trusted(folder);
  const File entry = folder.open(name);
  require_trusted(entry);
  return entry.read();
}

/// Removes what killed writers left. A live writer holds its partial files for seconds.
void remove_stale_partials(const fs::path& directory) {
  const auto stale = fs::file_time_type::clock::now() - std::chrono::minutes(1);
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    if (file.path().extension() != partial_extension) continue;
    std::error_code already_gone;
    if (file.last_write_time(already_gone) < stale) fs::remove(file, already_gone);
  }
}

File open_for_writing(const fs::path& directory) {
  create_private_directories(directory);
  File folder = File::open_directory(directory);
  require_trusted(folder);
  return folder;
}

/// A process's turn to make an entry. Turns only save work, so one that gets none goes on anyway.
class Turn {
 public:
  Turn(const fs::path& directory, const std::string& key) {
    using namespace std::chrono_literals;
    // The process whose turn it is may be suspended.
    const auto latest = std::chrono::steady_clock::now() + 30s;
    try {
      lock_.emplace(
          open_for_writing(directory).open_or_create_private(hash(key) + partial_extension));
      while (!lock_->try_lock() && std::chrono::steady_clock::now() < latest) {
        std::this_thread::sleep_for(5ms);
      }
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): store() reports it.
    }
  }

  ~Turn() {
    if (!lock_) return;
    unlink(lock_->path().c_str());
    lock_->unlock();  // Closing is not enough if the process has forked since.
  }

 private:
  std::optional<File> lock_;
};

/// Readers see the old file or the whole new one. After a power cut the hash finds the damage, so
/// nothing is flushed.
void replace_file(const File& folder, const std::string& name, const std::string& contents) {
  const std::string partial =
      name + "." + std::to_string(std::random_device{}()) + partial_extension;
  try {
    folder.create_private(partial).write(contents);
    folder.rename(partial, name);
  } catch (const std::system_error&) {
    std::error_code never_created;
    fs::remove(folder.path() / partial, never_created);
    throw;
  }
}

/// Counts the usable entries, and notes a problem with any other.
void survey(const fs::path& directory, DiskCache::Status& status) {
  const File folder = File::open_directory(directory);
  require_trusted(folder);
  for (const fs::directory_entry& file : fs::directory_iterator(directory)) {
    if (file.path().extension() != entry_extension) continue;
    try {
      const File entry = folder.open(file.path().filename());
      require_trusted(entry);
      status.bytes += entry.status().st_size;
      ++status.entries;
    } catch (const std::runtime_error& error) {
      status.problem = error.what();
    }
  }
}

void require_room_to_write(fs::path directory) {
  while (!fs::exists(directory)) directory = directory.parent_path();
  const std::string what = "new kernels stay in memory: cannot write to " + directory.string();
  check_errno(eaccess((directory / ".").c_str(), W_OK) == 0, what);
  if (fs::space(directory).available == 0) throw std::runtime_error(what + ": the disk is full");
}

}  // namespace

DiskCache::DiskCache(fs::path directory) : directory_(std::move(directory)) {
  // A later change of the working folder must not move the cache.
  std::error_code leaves_it_empty;
  directory_ = fs::absolute(directory_, leaves_it_empty);
}

std::optional<std::string> DiskCache::load(const std::string& key) const {
  try {
    return decode(read_trusted(directory_, entry_name(key)), key);
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void DiskCache::store(const std::string& key, const std::string& value) {
  std::string problem;
  try {
    const File folder = open_for_writing(directory_);
    remove_stale_partials(directory_);
    replace_file(folder, entry_name(key), encode(key, value));
  } catch (const std::runtime_error& error) {
    problem = "the last kernel was not stored: " + std::string(error.what());
  }
  const std::lock_guard lock(mutex_);
  last_store_problem_ = problem;
}

std::string DiskCache::load_or_make(const std::string& key,
                                    const std::function<std::string()>& make) {
  if (std::optional<std::string> stored = load(key)) return *std::move(stored);
  const Turn turn(directory_, key);
  if (std::optional<std::string> stored = load(key)) return *std::move(stored);
  std::string value = make();
  store(key, value);
  return value;
}

DiskCache::Status DiskCache::status() const {
  if (directory_.empty()) {
    return {.problem = "kernels stay in memory, as there is no home folder: set WOOTZ_CACHE_DIR"};
  }
  Status status;
  try {
    if (fs::exists(directory_)) survey(directory_, status);
    if (status.problem.empty()) require_room_to_write(directory_);
  } catch (const std::runtime_error& error) {
    status.problem = error.what();
  }
  const std::lock_guard lock(mutex_);
  if (status.problem.empty()) status.problem = last_store_problem_;
  return status;
}

std::vector<DiskCache::Entry> DiskCache::entries() const {
  std::vector<Entry> entries;
  for (const fs::path& file : entry_files(directory_)) {
    const auto bytes = static_cast<std::int64_t>(fs::file_size(file));
    try {
      entries.push_back({key_of(read_trusted(directory_, file.filename())), bytes});
    } catch (const std::runtime_error&) {
      entries.push_back({"", bytes});
    }
  }
  return entries;
}

std::int64_t DiskCache::clear() const {
  std::int64_t removed = 0;
  for (const fs::path& file : entry_files(directory_)) {
    check_errno(unlink(file.c_str()) == 0 || errno == ENOENT, "cannot remove " + file.string());
    ++removed;
  }
  if (fs::exists(directory_)) remove_stale_partials(directory_);
  return removed;
}

fs::path default_cache_directory() {
  if (fs::path chosen = environment("WOOTZ_CACHE_DIR"); !chosen.empty()) return chosen;
  // The XDG specification says to ignore a relative path.
  if (const fs::path xdg = environment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "wootz";
  const fs::path home = environment("HOME");
  std::error_code unreadable;
  return fs::is_directory(home, unreadable) ? home / ".cache" / "wootz" : fs::path();
}

DiskCache& kernel_cache() {
  static auto& cache = *new DiskCache(default_cache_directory());
  return cache;
}

}  // namespace wootz::detail::cuda
