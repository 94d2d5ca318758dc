#pragma once

// The portable backward kernels take heads in chunks of `Config::width` columns, with the forward
// loop's products. With `Config::vectors`, all four operands are of the tiles' type, and their rows
// are whole aligned vectors. Without, they may have any strides and types.

#include "wootz/kernels/attention/products.cuh"
#include "wootz/kernels/attention/score_gradients.cuh"
#include "wootz/tile/block_loader.cuh"

namespace wootz::kernels {

template <class Config>
struct GradientChunks {
  using T = typename Config::Element;
  static constexpr int threads = Config::rows > 64 ? 2 * Config::rows : 128;
  static constexpr int widest =
      Config::depth > Config::value_depth ? Config::depth : Config::value_depth;
  static constexpr int count = ceil_div(widest, Config::width);

  /// In the forward loop's terms, the owned rows are queries, and a gradient's chunk is the values.
  struct Forward : Config {
    static constexpr int keys = Config::streamed;
    static constexpr int warps = Config::rows / 16;
    static constexpr int sides = 1;
    static constexpr int value_depth = sizeof(T) == 2 && count == 1 ? widest : Config::width;
  };
  using Products = Choose<sizeof(T) == 2, HalfProducts<Forward>, FloatAttentionProducts<Forward>>;
  using Own = Operands<typename Chunks<Forward>::Queries>;
  using Streamed = Operands<typename Chunks<Forward>::Keys>;
  using Scores = typename Chunks<Forward>::Scores;
  using Sums = typename Chunks<Forward>::Accumulators;

  /// Starts loading a chunk of some keys or queries, from `begin` on.
  template <bool OfKeys, class Tile>
  WOOTZ_DEVICE static void load(Operands<Tile>& to, const Operands<HeadArray>& from,
                                const GradientRules& rules, const GradientPlace& place, int head,
                                int begin, int chunk) {
    const Sequence& sequence = place.sequence;
    const Corner corner{place.batch, head,
                        (OfKeys ? sequence.first_key : sequence.first_query) + begin,
                        chunk * Config::width};
    const int rows = (OfKeys ? sequence.keys : sequence.queries) - begin;
    load_one<Choose<OfKeys, typename Config::K, typename Config::Q>>(to.scoring, from.scoring,
                                                                     corner, rows, rules.depth);
    load_one<Choose<OfKeys, typename Config::V, typename Config::DOut>>(
        to.weighing, from.weighing, corner, rows, rules.value_depth);
  }

  /// Adds a chunk to S and to dP.
  WOOTZ_DEVICE static void multiply(const Products& products, Scores& scores, Scores& d_weights,
                                    const Own& own, const Streamed& streamed, int chunk) {
    const int column = chunk * Config::width;
    if (column < Config::depth) {
      products.add_scores(scores, own.scoring, streamed.scoring, Config::depth - column);
    }
    if (Config::finds_scoring && column < Config::value_depth) {
      products.add_scores(d_weights, own.weighing, streamed.weighing, Config::value_depth - column);
    }
  }

  /// sums += scores @ streamed
  WOOTZ_DEVICE static void add_product(Products& products, Sums& sums, const Scores& scores,
                                       const typename Chunks<Forward>::Keys& streamed) {
    // Weights of float32 pass through the warp's shared memory.
    if constexpr (sizeof(T) == 4) __syncwarp();
    products.set_weights(scores);
    if constexpr (sizeof(T) == 4) __syncwarp();
    products.add_values(sums, 0,
                        reinterpret_cast<const typename Chunks<Forward>::Values&>(streamed));
  }

 private:
  struct Corner {
    int batch, head, row, column;
  };

  template <class Source, class Tile>
  WOOTZ_DEVICE static void load_one(Tile& to, const HeadArray& array, Corner at, int rows,
                                    int columns) {
    const int64 stride = Config::vectors ? 1 : array.column_stride;
    const tile::BlockLoader<Tile, threads, Source> loader(
        {array.at<Source>(at.batch, at.head, at.row) + at.column * stride, array.row_stride, 0,
         stride});
    if constexpr (Config::vectors) {
      loader.load_vectors(to, rows, columns - at.column);
    } else {
      loader.load_elements(to, rows, columns - at.column);
    }
  }
};

}  // namespace wootz::kernels
