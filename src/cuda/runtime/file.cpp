#include "cuda/runtime/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

namespace wootz::detail::cuda {

namespace fs = std::filesystem;

void check_errno(bool succeeded, const std::string& what) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), what);
}

File::File(int directory, const std::string& name, int flags, fs::path path)
    : path_(std::move(path)),
      descriptor_(openat(directory, name.c_str(), flags | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  check_errno(descriptor_ >= 0, path_.native());
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::open_directory(const fs::path& path) {
  return {AT_FDCWD, path, O_RDONLY | O_DIRECTORY, path};
}

File File::open(const std::string& name) const {
  // Without O_NONBLOCK, a named pipe in the file's place would hang the caller.
  return {descriptor_, name, O_RDONLY | O_NONBLOCK, path_ / name};
}

File File::create_private(const std::string& name) const {
  return {descriptor_, name, O_WRONLY | O_CREAT | O_EXCL, path_ / name};
}

File File::open_or_create_private(const std::string& name) const {
  return {descriptor_, name, O_RDWR | O_CREAT | O_NOFOLLOW, path_ / name};
}

void File::rename(const std::string& from, const std::string& to) const {
  const fs::path target = path_ / to;
  check_errno(renameat(descriptor_, from.c_str(), descriptor_, to.c_str()) == 0, target.native());
}

struct stat File::status() const {
  struct stat status = {};
  check_errno(fstat(descriptor_, &status) == 0, path_.native());
  return status;
}

std::string File::read() const {
  std::string contents(status().st_size, '\0');
  const ssize_t bytes = ::read(descriptor_, contents.data(), contents.size());
  check_errno(bytes >= 0, path_.native());
  contents.resize(bytes);
  return contents;
}

void File::write(std::string_view contents) const {
  while (!contents.empty()) {
    const ssize_t bytes = ::write(descriptor_, contents.data(), contents.size());
    check_errno(bytes >= 0, path_.native());
    contents.remove_prefix(bytes);
  }
}

bool File::try_lock() const {
  const bool is_locked = flock(descriptor_, LOCK_EX | LOCK_NB) == 0;
  check_errno(is_locked || errno == EWOULDBLOCK, path_.native());
  return is_locked;
}

void File::unlock() const { flock(descriptor_, LOCK_UN); }

void create_private_directories(const fs::path& path) {
  fs::path partial;
  for (const fs::path& part : path) {
    partial /= part;
    if (fs::is_directory(partial)) continue;
    check_errno(mkdir(partial.c_str(), S_IRWXU) == 0 || errno == EEXIST, partial.native());
  }
}

}  // namespace wootz::detail::cuda
