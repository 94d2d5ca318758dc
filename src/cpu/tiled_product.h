#pragma once

#include <optional>

#include "cpu/conv_kernels.h"
#include "cpu/plan.h"

namespace wootz::detail::cpu {

/// What a convolution adds to a product, for ConvTile to point at.
struct ConvParts {
  std::optional<Windows> a = {};
  std::optional<Windows> b = {};
  bool sums_pixels = false;
  std::optional<Nest> rows = {};
  std::optional<Nest> columns = {};
  bool broadcasts_a = false;  ///< Then it may not be transposed.

  ConvParts transposed() const { return {b, a, sums_pixels, columns, rows}; }
};

/// The tasks of a planned product, which lies as its plan wants. It refers to its arguments.
class TiledProduct {
 public:
  /// A task takes the same tile of `bundle` neighbouring matrices, which must divide the batch.
  TiledProduct(const GemmProblem& problem, const Plan& plan, const ConvParts* conv = nullptr,
               const CodedOperand* coded = nullptr, Index bundle = 1)
      : problem_(problem),
        plan_(plan),
        conv_(conv),
        coded_(coded),
        bundle_(bundle),
        scheduler_(problem, plan.tile) {}

  Index tasks() const { return scheduler_.tasks() / bundle_; }

  /// If K is split, a float32 matrix for each batch index and part.
  Index partial_words() const {
    return scheduler_.parts() > 1
               ? problem_.batch_count() * scheduler_.parts() * problem_.m * stride_
               : 0;
  }

  void multiply(Index task, float* partial, const Workspace& space) const;

  /// A task of a product with neither windows nor codes.
  Tile plain_tile(Index task, float* partial) const;

  /// Follows all tasks. Parts are added in a fixed order, whichever thread came first.
  void join(float* partial) const;

 private:
  void multiply(const TilePlace& place, float* partial, const Workspace& space) const;
  Accumulators sums_at(float* partial, const TilePlace& place) const;
  Epilogue partial_epilogue(float* partial, const TilePlace& place) const;
  void attach(ConvTile& conv, Tile& tile, const TilePlace& place) const;

  const GemmProblem& problem_;
  const Plan& plan_;
  const ConvParts* conv_;
  const CodedOperand* coded_;
  Index bundle_;
  DenseScheduler scheduler_;
  Index stride_ = round_up(problem_.n, line_words);
};

}  // namespace wootz::detail::cpu
