#include "cuda/runtime/nvrtc_search.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <optional>
#include <sstream>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/environment.h"

namespace wootz::detail::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::array majors = {12, 13};
constexpr int highest_minor = 20;

std::string library_name(int major) { return "libnvrtc.so." + std::to_string(major); }

/// A driver runs the cubins of every compiler up to the end of its own major release.
bool driver_runs(int driver_version, int major) {
  return driver_version == 0 || cuda_version(major, 0) <= driver_version;
}

std::optional<NvrtcFiles> nvrtc_in(const fs::path& directory, int major) {
  std::error_code error;
  const fs::path library = fs::absolute(directory / library_name(major), error);
  const std::uintmax_t bytes = fs::file_size(library, error);
  if (error) return std::nullopt;
  // In a wheel, only the name of the builtins has the minor version.
  for (int minor = highest_minor; minor >= 0; --minor) {
    const int version = cuda_version(major, minor);
    const fs::path builtins =
        library.parent_path() / ("libnvrtc-builtins.so." + version_text(version));
    if (fs::exists(builtins, error)) {
      return NvrtcFiles{library, builtins, version,
                        version_text(version) + ", " + std::to_string(bytes) + " bytes"};
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<fs::path> system_nvrtc_directories() {
  std::vector<fs::path> directories;
  std::istringstream loader_path(environment("LD_LIBRARY_PATH"));
  for (std::string directory; std::getline(loader_path, directory, ':');) {
    if (!directory.empty()) directories.emplace_back(directory);
  }
  for (const fs::path toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty())
      directories.insert(directories.end(), {toolkit / "lib64", toolkit / "lib"});
  }
  return directories;
}

std::vector<fs::path> loader_nvrtc_directories() {
  std::vector<fs::path> directories;
  for (const int major : majors) {
    void* const handle = dlopen(library_name(major).c_str(), RTLD_LAZY);
    const link_map* loaded = nullptr;
    if (handle != nullptr && dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0) {
      directories.push_back(fs::path(loaded->l_name).parent_path());
    }
  }
  return directories;
}

NvrtcFiles find_nvrtc(const std::vector<fs::path>& directories, int driver_version) {
  NvrtcFiles newest;
  std::string searched;
  std::string too_new;
  for (const fs::path& directory : directories) {
    searched += directory.string() + ", ";
    for (const int major : majors) {
      const std::optional<NvrtcFiles> found = nvrtc_in(directory, major);
      if (!found) continue;
      if (!driver_runs(driver_version, major)) {
        too_new = found->library.string() + " is too new for this CUDA " +
                  version_text(driver_version) + " driver. ";
      } else if (found->version > newest.version) {
        newest = *found;
      }
    }
  }
  if (newest.version != 0) return newest;
  throw DeviceError("no usable NVRTC, which compiles the GPU kernels. " + too_new + "Run `" +
                    nvrtc_install_command(driver_version) +
                    "`, or set CUDA_HOME to a CUDA toolkit of that major version. Looked for "
                    "libnvrtc with libnvrtc-builtins beside it in " +
                    searched + "the loader's folders");
}

std::string nvrtc_install_command(int driver_version) {
  return driver_runs(driver_version, 13) ? "pip install -U 'nvidia-cuda-nvrtc==13.*'"
                                         : "pip install -U 'nvidia-cuda-nvrtc-cu12==12.*'";
}

}  // namespace wootz::detail::cuda
