#include "cuda/runtime/compiler.h"

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/embedded_headers.h"
#include "cuda/runtime/memo.h"
#include "cuda/runtime/nvrtc.h"

namespace wootz::detail::cuda {
namespace {

struct AddedDirectories {
  std::mutex mutex;
  std::vector<std::filesystem::path> paths;
};

AddedDirectories& added_directories() {
  static auto& added = *new AddedDirectories;
  return added;
}

NvrtcFiles search_for_nvrtc() {
  const std::lock_guard lock(added_directories().mutex);
  std::vector<std::filesystem::path> directories = added_directories().paths;
  for (const auto& directory : system_nvrtc_directories()) directories.push_back(directory);
  try {
    return find_nvrtc(directories, driver_version());
  } catch (const DeviceError&) {
    // The loader comes last, because asking it costs more than a cached kernel's whole first call.
    for (const auto& directory : loader_nvrtc_directories()) directories.push_back(directory);
    return find_nvrtc(directories, driver_version());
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

}  // namespace

Compiled compile(const std::string& source, const std::string& architecture) {
  if (!nvrtc().supports(architecture)) {
    throw DeviceError("NVRTC " + version_text(nvrtc_files().version) + " (" +
                      nvrtc_files().library.string() + ") cannot compile for '" + architecture +
                      "'. If the card is newer than it, run `" +
                      nvrtc_install_command(driver_version()) + "`");
  }
  return nvrtc().compile(source, options_for(architecture));
}

const std::string& cached_cubin(const std::string& source, const std::string& architecture) {
  static auto& cubins = *new Memo<std::string, std::string>;
  const std::string key = cache_key(source, architecture);
  return cubins.get(key, [&] {
    if (std::optional<std::string> stored = kernel_cache().load(key)) return *std::move(stored);
    std::string cubin = compile(source, architecture).cubin;
    kernel_cache().store(key, cubin);
    return cubin;
  });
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
