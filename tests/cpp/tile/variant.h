#pragma once

// Finds and launches the kernels of this folder's .cu files.

#include <string>
#include <vector>

#include "check.h"
#include "cuda/runtime/kernel.h"
#include "operators/array.h"
#include "tile/arguments.h"

namespace wootz::test {

/// A file of the repository, whose root must be the current directory.
std::string repository_file(const std::string& path);

/// Runs a kernel with all the shared memory that a block may have. Throws Skip without a GPU.
void launch(const detail::cuda::KernelSource& source, detail::cuda::LaunchShape shape,
            const void* parameters);

/// One KERNEL line.
struct Variant {
  detail::cuda::KernelSource source;
  std::string line;
  std::vector<std::string> parameters;  ///< Of the body's template.

  int number(int parameter) const { return std::stoi(parameters.at(parameter)); }
  DType dtype(int parameter) const;

  /// The blocks form one cluster.
  void run(int threads, const Arguments& arguments, int blocks = 1) const;
};

/// The KERNEL lines of a file that name `body`, at least one. Throws Skip without a GPU.
std::vector<Variant> variants(const std::string& file, const std::string& body);

/// For an array of two or three axes.
Strided strided(const View& view);

}  // namespace wootz::test
