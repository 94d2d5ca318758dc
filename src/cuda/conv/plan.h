#pragma once

#include "cuda/gemm/plan.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cuda {

/// A convolution's tile as a box of pixels, whose input waits in shared memory.
struct Patching {
  int groups = 0;               ///< That lie side by side in a tile. 0 without patches.
  int channels = 0;             ///< Of a group.
  std::array<int, 4> box = {};  ///< Images, and outputs along each axis.
  int bytes = 0;
  bool gathers = false;  ///< Whether channels are loaded one by one, at any stride.
};

/// Loop::own is kernels::Depthwise.
struct ConvPlan : GemmPlan {
  int joined = 1;              ///< Groups that run as one, with zeros in the filters between them.
  int piece_bytes = 16;        ///< Of the portable loader's copies.
  bool has_masks = true;       ///< Whether that loader can keep masks of taps and 32-bit offsets.
  int folded_axes = 3;         ///< See Phases.
  bool turns_filters = false;  ///< Whether TMA reads a weight whose filters are adjacent, in place.
  bool has_lines = false;      ///< See Lines.
  bool is_stem = false;        ///< The rest is then a plan for the problem of its Stem.
  Patching patching = {};
  int run = 0;   ///< Depthwise: the outputs of a thread along a row,
  int walk = 1;  ///< and its rows.

  bool has_patches() const { return patching.groups > 0; }
};

}  // namespace wootz::detail::cuda
