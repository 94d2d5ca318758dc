#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace wootz::detail::cuda {

/// An installed NVRTC. Opening one takes up to 0.4 s when its 100 MB are not in the page cache, so
/// all this is read from the names and sizes of its files.
struct NvrtcFiles {
  std::filesystem::path library;
  std::filesystem::path builtins;
  int version = 0;    ///< As cuda_version() counts.
  std::string build;  ///< Tells patch releases apart, and is the same wherever the files are moved.
};

/// The library folders named by LD_LIBRARY_PATH, CUDA_HOME and CUDA_PATH, then /usr/local/cuda's.
std::vector<std::filesystem::path> system_nvrtc_directories();

/// Where the dynamic loader finds NVRTC. Asking it opens the library.
std::vector<std::filesystem::path> loader_nvrtc_directories();

/// The newest NVRTC 12 or 13 whose code the driver runs, as the newest knows the most cards. Among
/// equals, the first. A driver version of 0 takes any. Throws DeviceError with what to install.
NvrtcFiles find_nvrtc(const std::vector<std::filesystem::path>& directories, int driver_version);

/// The pip command that installs the newest NVRTC for this driver.
std::string nvrtc_install_command(int driver_version);

}  // namespace wootz::detail::cuda
