#pragma once

#include "cpu/scheduler.h"

namespace wootz::detail::cpu {

/// The sizes of one worker's Workspace, in words. Each is a whole number of cache lines.
struct WorkspaceLayout {
  Index a_words = 0;
  Index b_words = 0;
  Index accumulators_rows = 0;
  Index accumulators_stride = 0;
  Index block_words = 0;

  Index words() const { return a_words + b_words + accumulators_rows * accumulators_stride; }
  Workspace at(float* memory, int worker) const {
    float* const a = memory + worker * words();
    return {a, a + a_words, {a + a_words + b_words, accumulators_stride}, block_words};
  }
};

struct Plan {
  const Kernels* kernels = nullptr;
  MainLoop main_loop = nullptr;
  bool transposes = false;  ///< Whether the rest describes out^T = b^T @ a^T.
  Extents tile = {};
  int workers = 1;
  WorkspaceLayout workspace = {};
  double cycles = 0;  ///< The estimated time.
};

/// Which operands are a convolution's windows.
struct Unfolds {
  bool a = false;
  bool b = false;
  bool broadcasts_a = false;  ///< From where it lies, which B could not be.
};

}  // namespace wootz::detail::cpu
