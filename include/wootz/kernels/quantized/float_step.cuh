#pragma once

// With float32, each weight is decoded as a BlockMMA reads it, so its arithmetic stays the same.

#include "wootz/kernels/loops/parts.cuh"
#include "wootz/kernels/quantized/coding.cuh"
#include "wootz/tile/block_mma.cuh"

namespace wootz::kernels {

inline constexpr int float_depth = 32;

/// Stands for an OperandTile: the part of a stage of words that starts at `k`.
template <class Format, class Stage, int Columns>
struct DecodedTile {
  using Element = float;
  static constexpr int extent = Columns;
  static constexpr int depth = float_depth;
  static constexpr bool k_major = false;  // It has no vectors to load.

  const Stage& stage;
  const CodedTile& tile;
  uint32 stage_k;
  uint32 k;

  WOOTZ_DEVICE float at(uint32 mn, uint32 lane_k, uint32 mn_step, uint32 k_step) const {
    const uint32 n = mn + mn_step;
    const uint32 row = Stage::k_major ? n : k + k_step + lane_k;
    const uint32 stream =
        Stage::k_major
            ? Format::stream_at(
                  k_step + lane_k, uint32{Format::bits},
                  [&](uint32 index) { return stage(mn, k / 32 * Format::bits + index, mn_step); })
            : Format::stream_at(n, uint32{Stage::columns},
                                [&](uint32 index) { return stage(k + lane_k, index, k_step); });
    // Stated so, the compiler can see which loads are the same.
    constexpr int least = Format::group < float_depth ? Format::group : float_depth;
    const auto first_n = static_cast<uint32>(tile.column);
    const uint32 column =
        Stage::k_major ? stage_k + k + k_step / least * least : first_n + n / least * least;
    const CodedArrays& weights = *tile.weights;
    return Format::value(
        stream,
        Format::terms_at(weights, tile.matrix_at,
                         min((Stage::k_major ? first_n : stage_k) + row, uint32(weights.rows - 1)),
                         min(column / Format::group, uint32(weights.groups - 1))));
  }
};

template <class TileA, class TileB, class Format, int Columns, tile::FloatProducts Products>
using DecodingMMA = tile::BlockMMA<tile::OperandTile<float, TileA::extent, tile::Major::k>,
                                   DecodedTile<Format, TileB, Columns>, 1, 4, Products>;

template <class MMA, class Format>
class DecodingFloatStep : public StepDefaults {
 public:
  using Product = MMA;
  using Accumulators = typename MMA::Accumulators;

  WOOTZ_DEVICE DecodingFloatStep(const MMA& mma, const CodedTile& tile) : mma_(mma), tile_(tile) {
    accumulators_.fill(0.0F);
  }

  template <class TileA, class TileB>
  WOOTZ_DEVICE void multiply(const TileA& a, const TileB& b, int step, int /*depth*/,
                             int /*columns*/) {
    using Panel = tile::OperandTile<float, TileA::extent, tile::Major::k>;
    const uint32 stage_k = tile_.k_step(step) * TileA::depth;
#pragma unroll 1
    for (uint32 panel = 0; panel < TileA::panels; ++panel) {
      mma_.multiply(accumulators_, reinterpret_cast<const Panel&>(a.panel[panel]),
                    {b, tile_, stage_k, panel * float_depth}, true);
    }
  }

  WOOTZ_DEVICE Accumulators& finish() {
    if constexpr (Format::has_factor) {
      const float factor = tile_.weights->factor_at(tile_.matrix_at);
      accumulators_.transform([=](float sum, int /*row*/, int /*column*/) { return sum * factor; });
    }
    return accumulators_;
  }

 private:
  MMA mma_;
  const CodedTile& tile_;
  Accumulators accumulators_;
};

}  // namespace wootz::kernels
