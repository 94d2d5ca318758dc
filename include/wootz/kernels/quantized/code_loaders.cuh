#pragma once

// These fill stages of B with words of codes, as they are stored. They run ahead of the K step, so
// they also bring a tile's scales into L2, where it can wait for them.

#include "wootz/kernels/loops/tma_loader.cuh"
#include "wootz/kernels/quantized/coding.cuh"

namespace wootz::kernels {

template <class Stage, int Bits>
WOOTZ_DEVICE Tile in_words(Tile tile) {
  if constexpr (!Stage::k_major) tile.column = tile.column / 32 * Bits;
  return tile;
}

/// Calls `prefetch(first, bytes)` for aligned runs of the scales and biases of the tile's rows of
/// words. The tiles of a split K run together, and each takes a share of the rows.
template <class Stage, class Format>
WOOTZ_DEVICE void for_each_run_of_terms(const CodedTile& tile, auto prefetch) {
  if constexpr (Stage::k_major && Format::group_rows == 1) {
    const CodedArrays& weights = *tile.weights;
    constexpr float step_groups = Stage::depth * 32.0F / Format::bits / Format::group;
    const int rows = valid_count(weights.rows, tile.column, Stage::extent);
    const float per_step =
        rows * step_groups * ptx::reciprocal(static_cast<uint32>(weights.groups));
    const int first = min(static_cast<int>(tile.k_first * per_step), rows);
    const int end = min(static_cast<int>((tile.k_first + tile.steps) * per_step + 0.5F), rows);
    const auto run = [&](const void* start, uint32 row_bytes) {
      const auto skipped = -static_cast<uint32>(reinterpret_cast<uint64>(start)) % 16;
      const uint32 bytes = (end - first) * row_bytes;
      if (bytes >= 32)
        prefetch(static_cast<const char*>(start) + skipped, (bytes - skipped) / 16 * 16);
    };
    const BatchPosition& at = tile.matrix_at;
    run(weights.scales.at<typename Format::Scale>(at.b, tile.column + first, 0),
        weights.scale_row_bytes);
    if constexpr (Format::has_bias)
      run(weights.biases.at<typename Format::Bias>(at.c, tile.column + first, 0),
          weights.bias_row_bytes);
  }
}

template <class Stage, class Format>
class TmaCodeLoader : public TmaLoader<Stage, tile::Side::b> {
  using Base = TmaLoader<Stage, tile::Side::b>;

 public:
  using Base::Base;

  WOOTZ_DEVICE void start(const CodedTile& tile) {
    Base::start(in_words<Stage, Format::bits>(tile));
    if (threadIdx.x % 128 != 0) return;
    for_each_run_of_terms<Stage, Format>(
        tile, [](const char* first, uint32 bytes) { ptx::prefetch_to_l2(first, bytes); });
  }
};

/// For the portable loop, and any strides.
template <class WordTile, class Format, int Threads>
class CodeLoader {
  static constexpr bool along_k = WordTile::k_major;
  static constexpr int row_vectors = WordTile::columns / 4;
  static constexpr bool has_even_passes =
      Threads % row_vectors == 0 && WordTile::rows * row_vectors % Threads == 0;
  static constexpr int vectors = WordTile::rows * row_vectors;

 public:
  using Params = StridedOperand;
  using Stage = WordTile;
  struct Overhang {};

  WOOTZ_DEVICE CodeLoader(const Params& words, const CodedTile& tile) : words_(words) {
    const int64 first = in_words<Stage, Format::bits>(tile).column;
    origin_ = words.array.at<uint32>(tile.batch.b, first, 0);
    extent_ = valid_count(words.extent, first, Stage::extent);
    whole_blocks_ = has_even_passes && words.aligned && extent_ == Stage::extent
                        ? static_cast<int>(words.depth / Stage::depth)
                        : 0;
    thread_origin_ = origin_ + (first_row() * row_stride() + first_column());
    ptx::pin_register(thread_origin_);
    ptx::pin_register(whole_blocks_);
    for_each_run_of_terms<Stage, Format>(tile, [](const char* run, uint32 bytes) {
#pragma unroll 1
      for (uint32 at = 64 * threadIdx.x; at < bytes; at += 64 * Threads)
        ptx::prefetch_to_l2(run + at);
    });
  }

  // Zeros fill every stage.
  WOOTZ_DEVICE int extent() const { return Stage::extent; }
  WOOTZ_DEVICE int depth_of(int /*k_block*/) const { return Stage::depth; }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    const StridedArray& array = words_.array;
    const int64 k = int64{k_block} * Stage::depth;
    if (k_block < whole_blocks_)
      return load_whole(stage, thread_origin_ + (along_k ? k : k * row_stride()));
    const uint32* origin = origin_ + k * array.column_stride;
    const int depth = valid_count(words_.depth, k, Stage::depth);
    const int rows = along_k ? extent_ : depth;
    const int columns = along_k ? depth : extent_;
    if (words_.aligned && columns % 4 == 0) {
#pragma unroll
      for (int first = 0; first < vectors; first += Threads) {
        const int row = (first + threadIdx.x % Threads) / row_vectors;
        const int column = (first + threadIdx.x % Threads) % row_vectors * 4;
        if (vectors % Threads != 0 && row >= Stage::rows) break;
        ptx::copy_async_or_zero<16>(&stage(row, column), origin + (row * row_stride() + column),
                                    row < rows && column < columns);
      }
      return;
    }
    const int64 column_stride = along_k ? array.column_stride : array.row_stride;
#pragma unroll 2
    for (uint32 index = threadIdx.x; index < 4 * vectors; index += Threads) {
      const int row = index / Stage::columns;
      const int column = index % Stage::columns;
      ptx::copy_async_or_zero<4>(&stage(row, column),
                                 origin + (row * row_stride() + column * column_stride),
                                 row < rows && column < columns);
    }
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  WOOTZ_DEVICE static int first_row() { return threadIdx.x % Threads / row_vectors; }
  WOOTZ_DEVICE static int first_column() { return threadIdx.x % row_vectors * 4; }

  WOOTZ_DEVICE int64 row_stride() const {
    return along_k ? words_.array.row_stride : words_.array.column_stride;
  }

  WOOTZ_DEVICE void load_whole(Stage& stage, const uint32* from) const {
    constexpr int pass_rows = Threads / row_vectors;
#pragma unroll
    for (int down = 0; has_even_passes && down < Stage::rows; down += pass_rows) {
      ptx::copy_async(&stage(first_row(), first_column(), down), from + down * row_stride());
    }
  }

  const Params& words_;
  const uint32* origin_;
  const uint32* thread_origin_;
  int whole_blocks_;  ///< That need no checks.
  int extent_;
};

/// The same for an array of 8-bit codes that is not whole words.
template <class WordTile, int Threads>
class ByteLoader {
  static constexpr bool along_k = WordTile::k_major;

 public:
  using Params = StridedOperand;
  using Stage = WordTile;
  struct Overhang {};

  WOOTZ_DEVICE ByteLoader(const Params& bytes, const Tile& tile) : bytes_(bytes), tile_(tile) {}

  WOOTZ_DEVICE int extent() const { return Stage::extent; }
  WOOTZ_DEVICE int depth_of(int /*k_block*/) const { return Stage::depth; }

  WOOTZ_DEVICE void load(Stage& stage, Overhang& /*overhang*/, int k_block) const {
    const int64 first_k = int64{k_block} * Stage::depth * (along_k ? 4 : 1);
#pragma unroll 4
    for (uint32 index = threadIdx.x; index < Stage::rows * Stage::columns; index += Threads) {
      const int row = index / Stage::columns;
      const int column = index % Stage::columns;
      uint32 word = 0;
#pragma unroll
      for (int byte = 0; byte < 4; ++byte) {
        const int64 n = tile_.column + (along_k ? row : 4 * column + byte);
        const int64 k = first_k + (along_k ? 4 * column + byte : row);
        if (n < bytes_.extent && k < bytes_.depth)
          word |= uint32{*bytes_.array.at<unsigned char>(tile_.batch.b, n, k)} << 8 * byte;
      }
      stage(row, column) = word;
    }
  }

  WOOTZ_DEVICE void landed(Stage& /*stage*/, const Overhang& /*overhang*/) const {}

 private:
  const Params& bytes_;
  const Tile& tile_;
};

}  // namespace wootz::kernels
