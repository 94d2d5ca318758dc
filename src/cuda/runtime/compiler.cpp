#include "cuda/runtime/compiler.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/embedded_headers.h"
#include "cuda/runtime/environment.h"
#include "cuda/runtime/memo.h"

namespace wootz::detail::cuda {
namespace {

std::atomic<int> compilations = 0;

struct AddedDirectories {
  std::mutex mutex;
  std::vector<std::filesystem::path> paths;
};

AddedDirectories& added_directories() {
  static auto& added = *new AddedDirectories;
  return added;
}

/// The CUDA version that the code must run on, or 0 for any. A machine that compiles for another
/// cannot ask that one's driver.
int target_version() {
  const std::string major = environment("WOOTZ_CUDA_VERSION");
  if (major.empty()) return driver_version();
  if (major != "12" && major != "13") {
    throw DeviceError("WOOTZ_CUDA_VERSION is '" + major + "': use 12 or 13");
  }
  const int stated = cuda_version(std::stoi(major), 0);
  return driver_version() == 0 ? stated : std::min(stated, driver_version());
}

NvrtcFiles search_for_nvrtc() {
  const int target = target_version();
  const std::lock_guard lock(added_directories().mutex);
  std::vector<std::filesystem::path> directories = added_directories().paths;
  for (const auto& directory : system_nvrtc_directories()) directories.push_back(directory);
  try {
    return find_nvrtc(directories, target);
  } catch (const DeviceError&) {
    // The loader comes last, because asking it costs more than a cached kernel's whole first call.
    for (const auto& directory : loader_nvrtc_directories()) directories.push_back(directory);
    return find_nvrtc(directories, target);
  }
}

// A failed search is repeated, so that installing NVRTC helps a running notebook.
const NvrtcFiles& nvrtc_files() {
  static const auto& files = *new NvrtcFiles(search_for_nvrtc());
  return files;
}

const Nvrtc& nvrtc() {
  static const Nvrtc opened(nvrtc_files());
  return opened;
}

std::vector<std::string> options_for(const std::string& architecture) {
  std::vector<std::string> options = {"--gpu-architecture=" + architecture, "--std=c++20",
                                      "--generate-line-info", "--ptxas-options=--verbose"};
  // NVRTC's own cache starts the driver, which a later fork cannot use, and drops the ptxas report.
  if (nvrtc_files().version >= cuda_version(12, 9)) options.emplace_back("--no-cache");
  return options;
}

/// Everything that decides the cubin. It holds no path, so that a cache can be moved.
std::string cache_key(const std::string& source, const std::string& architecture) {
  std::string key =
      "NVRTC " + nvrtc_files().build + "\nheaders " + embedded_headers().digest + "\n";
  for (const std::string& option : options_for(architecture)) key += option + "\n";
  return key + source;
}

/// The rest of the key's first line that has `label`.
std::string key_field(const std::string& key, const std::string& label) {
  const std::size_t found = key.find(label);
  if (found == std::string::npos) return "";
  const std::size_t begin = found + label.size();
  return key.substr(begin, key.find('\n', begin) - begin);
}

}  // namespace

Compiled compile(const std::string& source, const std::string& architecture) {
  if (architecture == "sm_90a" && nvrtc_files().version < cuda_version(12, 1)) {
    throw DeviceError("NVRTC 12.0 (" + nvrtc_files().library.string() +
                      ") crashes on Hopper's kernels. Run `" +
                      nvrtc_install_command(target_version()) + "`, or set WOOTZ_GPU_ARCH=sm80");
  }
  if (!nvrtc().supports(architecture)) {
    throw DeviceError("NVRTC " + version_text(nvrtc_files().version) + " (" +
                      nvrtc_files().library.string() + ") cannot compile for '" + architecture +
                      "'. If the card is newer than it, run `" +
                      nvrtc_install_command(target_version()) + "`");
  }
  ++compilations;
  return nvrtc().compile(source, options_for(architecture));
}

const std::string& cached_cubin(const std::string& source, const std::string& architecture) {
  static auto& cubins = *new Memo<std::string, std::string>;
  const std::string key = cache_key(source, architecture);
  return cubins.get(key, [&] {
    return kernel_cache().load_or_make(key, [&] { return compile(source, architecture).cubin; });
  });
}

bool precompile(const std::string& source, const std::string& architecture) {
  const std::string key = cache_key(source, architecture);
  bool is_new = false;
  kernel_cache().load_or_make(key, [&] {
    is_new = true;
    return compile(source, architecture).cubin;
  });
  if (is_new && !kernel_cache().load(key)) {
    throw DeviceError("the cache cannot keep a kernel (" + kernel_cache().status().problem +
                      "). WOOTZ_CACHE_DIR chooses another folder");
  }
  return is_new;
}

int compiled_count() { return compilations; }

std::vector<StoredKernel> stored_kernels() {
  std::vector<StoredKernel> kernels;
  for (const auto& [key, bytes] : kernel_cache().entries()) {
    kernels.push_back({.nvrtc = key_field(key, "NVRTC "),
                       .architecture = key_field(key, "--gpu-architecture="),
                       .has_these_headers = key_field(key, "headers ") == embedded_headers().digest,
                       .bytes = bytes});
  }
  return kernels;
}

void add_nvrtc_directory(std::string directory) {
  const std::lock_guard lock(added_directories().mutex);
  added_directories().paths.emplace_back(std::move(directory));
}

NvrtcFiles open_nvrtc() {
  nvrtc();
  return nvrtc_files();
}

}  // namespace wootz::detail::cuda
