#pragma once

#include <array>
#include <vector>

#include "cpu/conv_blocks.h"
#include "cpu/conv_kernels.h"
#include "cpu/conv_operands.h"
#include "cpu/machine.h"

namespace wootz::detail::cpu {

/// 0 if a group does not fit a vector.
Index groups_per_vector(const ConvProblem& problem, const Kernels& kernels);

bool fits_vectors(const ConvProblem& problem, const Kernels& kernels);

/// Whether vectors can be loaded along the channels where they lie.
bool reads_in_place(const ConvProblem& problem);

/// The filters of every group, `repeats` times over.
Axes all_filters(const ConvProblem& problem, Index repeats = 1);

/// Cuts the outputs of a phase into boxes, and its groups into slices of whole vectors.
class DepthwiseTiles {
 public:
  DepthwiseTiles(const ConvProblem& problem, const Kernels& kernels, bool in_place,
                 const Machine& machine);
  /// Cuts a problem with the same outputs as `model` does.
  DepthwiseTiles(const ConvProblem& problem, const DepthwiseTiles& model);
  DepthwiseTiles(const DepthwiseTiles&) = delete;

  const DepthwiseLayout& layout() const { return layout_; }
  int workers() const { return workers_; }
  Index count() const { return p_.batch * grid_[0] * grid_[1] * grid_[2]; }
  Index vectors() const { return ceil_div(p_.groups, groups_); }
  bool is_in_place() const { return is_in_place_; }
  Index slice_vectors() const { return slice_vectors_; }
  Index slices() const { return ceil_div(vectors(), slice_vectors_); }
  Index first_filter(Index vector) const { return vector * groups_ * p_.filters; }
  Index filters_in(Index vector) const { return groups_in(vector) * p_.filters; }
  Index filter_words() const { return p_.taps() * p_.channels / kernels_.word_depth; }
  Index staged_words() const;

  /// It has no packed filters yet.
  DepthwiseTile tile(Index position, Index slice) const;

 private:
  using Box = std::array<Index, 3>;

  Index groups_in(Index vector) const { return std::min(groups_, p_.groups - vector * groups_); }
  double slot_words() const;
  void choose_tile(Index most_bytes);
  void lay_out_tile();
  void add_runs(Index length);

  ConvProblem p_;
  const Kernels& kernels_;
  Index groups_;  ///< Of a vector.
  bool is_in_place_ = false;
  Index slice_vectors_ = 1;
  Block input_ = input_of(p_);
  Epilogue epilogue_ = epilogue_of(p_);
  int workers_ = 1;
  Box extents_ = {};
  Box grid_ = {1, 1, 1};
  std::array<std::vector<Index>, 3> positions_;
  std::vector<TapRun> runs_;
  DepthwiseLayout layout_ = {};
};

}  // namespace wootz::detail::cpu
