#pragma once

// What the code that runs everywhere and the code compiled per instruction set agree on.
// The functions here are always inlined, so that no object emits a copy for the others to call.

#include <cstdint>

#include "wootz/activation.h"
#include "wootz/dtype.h"

namespace wootz::detail::cpu {

using Index = std::int64_t;

[[gnu::always_inline]] constexpr Index ceil_div(Index x, Index y) { return (x + y - 1) / y; }
[[gnu::always_inline]] constexpr Index round_up(Index x, Index y) { return ceil_div(x, y) * y; }

inline constexpr Index line_bytes = 64;
inline constexpr Index line_words = line_bytes / sizeof(float);

/// Whether a matrix is better read along an axis with `stride` than along the other.
[[gnu::always_inline]] constexpr bool is_nearer(Index stride, Index other_stride) {
  if (stride == 1 || other_stride == 1) return other_stride != 1;
  return stride != 0 &&
         (stride < 0 ? -stride : stride) < (other_stride < 0 ? -other_stride : other_stride);
}

/// The corner of a matrix. Strides count elements.
struct Block {
  void* data = nullptr;
  DType dtype = DType::float32;
  Index row_stride = 0;
  Index column_stride = 0;

  [[gnu::always_inline]] Index element_bytes() const {
    return formats[static_cast<int>(dtype)].bits >> 3;
  }
  [[gnu::always_inline]] Block moved(Index offset) const {
    return {static_cast<char*>(data) + offset * element_bytes(), dtype, row_stride, column_stride};
  }
  [[gnu::always_inline]] Block at(Index row, Index column) const {
    return moved(row * row_stride + column * column_stride);
  }
  [[gnu::always_inline]] Block transposed() const {
    return {data, dtype, column_stride, row_stride};
  }
};

/// out = activation(alpha * accumulators + beta * c)
struct Epilogue {
  Block out = {};
  Block c = {};  ///< Null data when nothing is added.
  float alpha = 1.0F;
  float beta = 0.0F;
  Activation activation = Activation::none;

  [[gnu::always_inline]] Epilogue at(Index row, Index column) const {
    return {out.at(row, column), c.at(row, column), alpha, beta, activation};
  }
  [[gnu::always_inline]] Epilogue transposed() const {
    return {out.transposed(), c.transposed(), alpha, beta, activation};
  }
};

/// Where one matrix of a stack lies, in elements from the blocks of its tile.
struct Offsets {
  Index a = 0;
  Index c = 0;
  Index out = 0;
  Index a_scales = 0;  ///< If A is coded.
};

/// Matrices that lie anywhere, and count as one with all their rows.
struct Stack {
  const Offsets* matrices = nullptr;  ///< Null when the tile lies in one matrix, at its blocks.
  Index height = 0;                   ///< The rows of each matrix.
  Index first_row = 0;                ///< Where the tile starts in the stack.
  const float* scales = nullptr;      ///< If not null, each matrix's factor of alpha.
};

/// A block that the masks keep: where it starts along an axis of its tile, and its factor.
struct KeptBlock {
  Index first;
  float scale;
};

/// In ascending order.
struct KeptBlocks {
  const KeptBlock* blocks;
  Index count;
};

/// The blocks of a tile that are multiplied. All is null if that is every block, unscaled.
struct TileMask {
  Index block_size = 0;
  /// For the packed and dot loops. The tile's K is these blocks end to end, and counts no others.
  const KeptBlock* along_k = nullptr;
  /// For the stream loop. Each block along K has its own list of columns.
  const KeptBlocks* along_n = nullptr;
  const float* result_scales = nullptr;  ///< With `along_n`, a factor for each block of columns.
};

struct CodedBlock;
struct ConvTile;

/// One thread's task: an m x k by k x n product and what becomes of it.
struct Tile {
  Index m = 0;
  Index n = 0;
  Index k = 0;
  Block a = {};
  Block b = {};
  Epilogue epilogue = {};
  Stack row_stack = {};
  Stack column_stack = {};  ///< The row stack of the transpose. Only the packed loop takes one.
  TileMask mask = {};
  const ConvTile* conv = nullptr;  ///< Only the packed loop takes one, and not transposed.
  /// Codes in place of an operand. Those of A run along K. So do those of B for the dot loop, but
  /// not for the stream loop.
  const CodedBlock* coded_a = nullptr;
  const CodedBlock* coded_b = nullptr;

  [[gnu::always_inline]] Tile transposed() const {
    return {n,
            m,
            k,
            b.transposed(),
            a.transposed(),
            epilogue.transposed(),
            column_stack,
            row_stack,
            mask,
            nullptr,
            coded_b,
            coded_a};
  }
};

/// Evenly spaced matrices, of which a tile is the first, with the elements from each to the next.
struct Series {
  Index count;
  Index a, b, c, out;
};

/// Float32 accumulators in scratch memory. Rows are padded to whole vectors.
struct Accumulators {
  float* data = nullptr;
  Index stride = 0;

  [[gnu::always_inline]] Accumulators at(Index row, Index column) const {
    return {data + row * stride + column, stride};
  }
};

/// One thread's scratch memory. Packed operands are 32-bit words: a float32, or two bfloat16 that
/// follow each other along K.
struct Workspace {
  float* a = nullptr;
  float* b = nullptr;
  Accumulators accumulators = {};
  Index block_words = 0;  ///< How far along K one round of packing goes.
  /// The packed loop takes only the blocks that start in this part of K. The accumulators hold the
  /// earlier ones.
  Index first_k = 0;
  Index end_k = INT64_MAX;
};

/// A transposition moves up to this many rows at a time: whole vectors and whole register tiles.
inline constexpr Index strip_rows = 48;
/// The longest row of packed A. The stride is a constant so that one register addresses all rows,
/// and is padded so that they fall into different cache sets.
inline constexpr Index max_block_words = 256;
inline constexpr Index packed_a_stride = max_block_words + line_words;
/// AMX stands still while it stores and reloads its accumulators, so it goes further between two
/// stores.
inline constexpr Index max_amx_block_words = 512;

/// AMX takes float32 words in steps of so many. Those of 32 rows or columns make pieces of this
/// size.
inline constexpr Index piece_step = 32;
inline constexpr Index piece_step_words = 32 * piece_step * 3 / 2;

/// The rows of B that the stream loop reads at a time. Rows a power of two apart share a cache set,
/// so no more are open than L1 has ways.
inline constexpr int stream_k = 8;

using MainLoop = void (*)(const Tile&, const Workspace&);
using SeriesLoop = void (*)(const Tile&, const Series&, const Workspace&);

struct AttentionKernels;
struct BandKernels;
struct CodingKernels;
struct DepthwiseKernels;
struct ExpertKernels;

/// What multiplies the words. AMX takes pairs of bfloat16 as they are, and float32 in pieces.
enum class Engine { vectors, amx, pieces };

/// All that one instruction set's object exports. AMX has only what packs its operands.
struct Kernels {
  Index lanes;         ///< Words in a vector.
  Index word_depth;    ///< Elements in a word.
  Index tile_rows;     ///< Of the register tile.
  Index tile_columns;  ///< Of the register tile, and of a panel of packed B.
  MainLoop packed_loop;
  MainLoop dot_loop = nullptr;
  MainLoop stream_loop = nullptr;
  void (*finish)(const Epilogue&, Accumulators, Index rows, Index columns);
  void (*finish_rows)(const Tile&, Index first_row, Index rows, Accumulators) = nullptr;
  void (*apply_slopes)(const Epilogue&, const float* sums, Index count) = nullptr;
  const AttentionKernels* attention = nullptr;
  const DepthwiseKernels* depthwise = nullptr;
  const CodingKernels* coding = nullptr;
  const ExpertKernels* experts = nullptr;
  /// For at most `strip_rows` rows, and one block along K that is not empty.
  SeriesLoop series_loop = nullptr;
  const BandKernels* bands = nullptr;  ///< For AMX, and for float32 with AVX-512.
  /// Each part of its workspace holds a vector for each element of a matrix, and a square more.
  /// Only for float32 words.
  SeriesLoop lanes_loop = nullptr;
  Engine engine = Engine::vectors;
};

}  // namespace wootz::detail::cpu
