#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace wootz::detail::cuda {

/// Throws std::system_error for errno, with `what` before the reason, unless the call succeeded.
void check_errno(bool succeeded, const std::string& what);

/// An open file or folder. What is checked through it cannot be swapped before it is used, as it
/// can behind a path. Every failure throws std::system_error.
class File {
 public:
  static File open_directory(const std::filesystem::path& path);
  ~File();
  File(File&& other) noexcept;

  const std::filesystem::path& path() const { return path_; }
  struct stat status() const;
  std::string read() const;
  void write(std::string_view contents) const;
  /// An advisory lock, which also ends with the process. False while another opening holds it.
  bool try_lock() const;
  void unlock() const;

  // These take names inside this folder.
  File open(const std::string& name) const;
  File create_private(const std::string& name) const;
  File open_or_create_private(const std::string& name) const;
  void rename(const std::string& from, const std::string& to) const;

 private:
  File(int directory, const std::string& name, int flags, std::filesystem::path path);

  std::filesystem::path path_;
  int descriptor_;
};

/// Creates what is missing of `path`, open to its owner alone whatever the umask.
void create_private_directories(const std::filesystem::path& path);

}  // namespace wootz::detail::cuda
