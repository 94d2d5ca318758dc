#include "tile/variant.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <sstream>

#include "cuda/runtime/gpu.h"

namespace wootz::test {
namespace {

using namespace detail::cuda;

void skip_without_gpu() {
  if (!on_gpu()) throw Skip("WOOTZ_TEST_DEVICE is not cuda");
}

/// NVRTC knows only the library's headers, so those of this folder are pasted in.
std::string with_test_headers(const std::string& path) {
  std::istringstream lines(repository_file("tests/cpp/" + path));
  std::string text;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("#include \"tile/")) {
      const std::size_t start = line.find('"') + 1;
      text += with_test_headers(line.substr(start, line.rfind('"') - start));
    } else if (line != "#pragma once") {
      text += line + '\n';
    }
  }
  return text;
}

std::vector<std::string> split_list(std::string list) {
  std::ranges::replace(list, ',', ' ');
  std::istringstream words(list);
  std::vector<std::string> items;
  for (std::string word; words >> word;) items.push_back(word);
  return items;
}

}  // namespace

std::string repository_file(const std::string& path) {
  const std::ifstream file(path);
  if (!file) fail(path + " does not open: run this program from the root of the repository");
  return (std::ostringstream() << file.rdbuf()).str();
}

void launch(const KernelSource& source, LaunchShape shape, const void* parameters) {
  skip_without_gpu();
  std::cout.flush();  // Earlier failures must show even if this kernel hangs.
  const DeviceScope scope(0);
  shape.shared_bytes = gpu_properties(0).shared_bytes;
  Kernel::load(0, source).launch(shape, nullptr, parameters);
}

DType Variant::dtype(int parameter) const {
  const std::string& name = parameters.at(parameter);
  if (name == "float") return DType::float32;
  if (name == "float8_e4m3fn") return DType::float8_e4m3fn;
  CHECK(name == "float16" || name == "bfloat16");
  return name == "float16" ? DType::float16 : DType::bfloat16;
}

void Variant::run(int threads, const Arguments& arguments, int blocks) const {
  const auto cluster = static_cast<unsigned>(blocks);
  launch(source,
         {.blocks = cluster, .threads = static_cast<unsigned>(threads), .cluster_blocks = cluster},
         &arguments);
}

std::vector<Variant> variants(const std::string& file, const std::string& body) {
  const std::string text = with_test_headers("tile/" + file);
  const std::string start = "KERNEL(" + body + ",";
  std::istringstream lines(text);
  std::vector<Variant> found;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    if (!line.starts_with(start)) continue;
    found.push_back({{"line_" + std::to_string(number), text},
                     line,
                     split_list(line.substr(start.size(), line.rfind(')') - start.size()))});
  }
  CHECK(!found.empty());
  skip_without_gpu();
  return found;
}

Strided strided(const View& view) {
  const int rank = view.strides.size();
  return {view.data, rank == 3 ? view.strides[0] : 0, view.strides[rank - 2],
          view.strides[rank - 1]};
}

}  // namespace wootz::test
