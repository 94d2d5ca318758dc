#pragma once

#include "wootz/kernels/loops/register_step.cuh"
#include "wootz/kernels/quantized/term_feed.cuh"

namespace wootz::kernels {

/// The Reader of a RegisterStep for 16-bit types. It decodes a warp's share of a stage of words as
/// they are stored, and transposes each block of 8 x 8 unless they are packed `AlongK`.
template <class MMA, class Format, class T, bool AlongK, bool PairedTerms>
class CodeReader {
  using Decoder = PairDecoder<Format, T>;
  static constexpr int bits = Format::bits;
  static constexpr int width = MMA::Accumulators::columns;
  // Of a slice, as it is stored.
  static constexpr int row_blocks = (AlongK ? width : MMA::slice_depth) / 8;
  static constexpr int length = AlongK ? MMA::slice_depth : width;

 public:
  WOOTZ_DEVICE CodeReader(const MMA& mma, const CodedTile& tile)
      : column_(mma.column()),
        factor_(Format::has_factor ? tile.weights->factor_at(tile.matrix_at) : 1.0F),
        terms_(tile, mma.column()) {}

  WOOTZ_DEVICE void next_stage() { terms_.next_stage(); }

  template <class Stage>
  WOOTZ_DEVICE void fetch(const Stage& stage, int k) {
#pragma unroll
    for (int i = 0; i < row_blocks; ++i) {
#pragma unroll
      for (int first = 0; first < length; first += 32) {
        words_[i][first / 32] =
            lane_words(stage, (AlongK ? 0 : k) + 8 * i, (AlongK ? k : 0) + first);
      }
    }
  }

  template <class Slice, class Stage>
  WOOTZ_DEVICE void make(Slice& slice, const Stage& /*stage*/, int k) {
#pragma unroll
    for (int i = 0; i < row_blocks; ++i) {
      const int row_block = AlongK ? i : k / 8 + i;
      Decoder& decoder = decoders_[AlongK ? i : 0];
#pragma unroll
      for (int first = 0; first < length; first += 16) {
        const int column = AlongK ? k + first : first;
        if (column % Format::group == 0)
          decoder = terms_.decoder(row_block, column / Format::group);
        const Words<4>& words = words_[i][first / 32];
        const int j = first / 8;
        const Words<2> pairs = decoder.decode(words.values[j % 4], words.values[j % 4 + 1],
                                              lane_in_quad(), lane_in_quad());
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if constexpr (AlongK) {
            slice.pairs[i][j + half].bits = pairs.values[half];
          } else {
            slice.pairs[j + half][i].bits = ptx::transpose_block(pairs.values[half]);
          }
        }
      }
    }
  }

  template <class Accumulators>
  WOOTZ_DEVICE void finish(Accumulators& accumulators) const {
    if constexpr (Format::has_factor) {
      accumulators.transform([&](float sum, int /*row*/, int /*column*/) { return sum * factor_; });
    }
  }

 private:
  /// What the decoder takes for the 32 codes from `column` on, in the rows from `down` on.
  template <class Stage>
  WOOTZ_DEVICE Words<4> lane_words(const Stage& stage, int down, int column) const {
    const int row = (AlongK ? column_ : 0) + tile::lane_row();
    Words<4> words;
    if constexpr (!AlongK) {
      const auto word = [&](uint32 index) { return stage(row, index, down); };
#pragma unroll
      for (int j = 0; j < 4 && j < width / 8; ++j) {
        const uint32 code = column_ + column + 8 * j + tile::lane_column();
        words.values[j] = bits % 4 == 0 ? word(code * bits / 32)
                                        : Format::stream_at(code, uint32{Stage::columns}, word);
      }
    } else if constexpr (bits == 4) {
      const uint4 all = reinterpret_cast<const uint4&>(stage(row, 0, down, column / 8));
      words = {{all.x, all.y, all.z, all.w}};
    } else {
      const auto word = [&](int index) {
        return index < bits ? stage(row, 0, down, column / 32 * bits + index) : 0;
      };
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int first = 8 * j * bits / 32;
        const int shift = 8 * j * bits % 32;
        if constexpr (bits == 8) {
          words.values[j] = stage(row, lane_in_quad() / 2, down, column / 4 + first);
        } else {
          const uint32 low = __funnelshift_r(word(first), word(first + 1), shift);
          const uint32 high =
              bits > 4 ? __funnelshift_r(word(first + 1), word(first + 2), shift) : 0;
          words.values[j] = (uint64{high} << 32 | low) >> tile::lane_column() * bits;
        }
      }
    }
    return words;
  }

  uint32 column_;
  float factor_;
  TermFeed<Format, Decoder, width, MMA::depth, AlongK, PairedTerms> terms_;
  Words<4> words_[row_blocks][ceil_div(length, 32)];
  Decoder decoders_[AlongK ? row_blocks : 1];
};

}  // namespace wootz::kernels
