#pragma once

// The two products of the portable attention loop, for one warp and one chunk of columns.

#include "wootz/tile/block_mma.cuh"

namespace wootz::kernels {

/// `Config::width` columns of a block of K or V, and of the tile's Q.
template <class Config>
struct Chunks {
  using T = typename Config::Element;
  using Queries = tile::OperandTile<T, Config::rows, tile::Major::k, Config::width>;
  using Keys = tile::OperandTile<T, Config::keys, tile::Major::k, Config::width>;
  using Values = tile::OperandTile<T, Config::width, tile::Major::mn, Config::keys>;
  static constexpr int warp_rows = Config::rows * Config::sides / Config::warps;
  using Scores = tile::MMATile<float, warp_rows, Config::keys>;
  using Accumulators = tile::MMATile<float, warp_rows, Config::value_depth>;
};

/// The weights stay in registers. Of several sides, each has a share of every 64 of the depth, and
/// its own columns of the values.
template <class Config>
class HalfProducts {
  using C = Chunks<Config>;
  using T = typename Config::Element;
  static constexpr int side_depth = 64 / Config::sides;

 public:
  struct Room {};

  WOOTZ_DEVICE HalfProducts(uint32 warp, Room& /*room*/)
      : row_(warp / Config::sides * C::warp_rows), side_(warp % Config::sides) {}

  WOOTZ_DEVICE void add_scores(typename C::Scores& scores, const typename C::Queries& q,
                               const typename C::Keys& k, int depth) const {
#pragma unroll
    for (int first = 0; first < Config::width; first += 16) {
      if (first >= depth) break;
      if (first % 64 >= side_depth) continue;
      tile::MMATile<T, C::warp_rows, 16> queries;
      tile::MMATile<T, Config::keys, 16> keys;
      queries.template load<tile::Side::a>(q, row_, first | side_ * side_depth);
      keys.template load<tile::Side::b>(k, 0, first | side_ * side_depth);
      tile::mma(scores, queries, keys);
    }
  }

  WOOTZ_DEVICE void set_weights(const typename C::Scores& weights) {
    weights_ = weights.template cast<T>();
  }

  /// Into the accumulators from the constant `column` on.
  WOOTZ_DEVICE void add_values(typename C::Accumulators& accumulators, int column,
                               const typename C::Values& v) const {
#pragma unroll
    for (int key = 0; key < Config::keys; key += 16) {
#pragma unroll
      for (int first = 0; first < Config::width; first += 16) {
        if (column + first >= Config::value_depth) break;
        tile::MMATile<T, 16, 16> values;
        values.template load<tile::Side::b>(v, side_ * Config::value_depth, key, first);
        auto part = accumulators.template part<C::warp_rows, 16>(0, column + first);
        tile::mma(part, weights_.template part<C::warp_rows, 16>(0, key), values);
        accumulators.set_part(0, column + first, part);
      }
    }
  }

 private:
  int row_;
  int side_;
  tile::MMATile<T, C::warp_rows, Config::keys> weights_;
};

/// The weights pass through shared memory, so that BlockMMA can multiply them by any of its
/// methods.
template <class Config>
class FloatAttentionProducts {
  using C = Chunks<Config>;

 public:
  using Room = tile::OperandTile<float, C::warp_rows, tile::Major::k, Config::keys>;

  WOOTZ_DEVICE FloatAttentionProducts(int warp, Room& room)
      : score_mma_(warp), value_mma_(0), weights_(room) {}

  WOOTZ_DEVICE void add_scores(typename C::Scores& scores, const typename C::Queries& q,
                               const typename C::Keys& k, int depth) const {
    score_mma_.multiply(scores, q, k, true, depth);
  }

  WOOTZ_DEVICE void set_weights(const typename C::Scores& weights) { weights.store(weights_); }

  WOOTZ_DEVICE void add_values(typename C::Accumulators& accumulators, int column,
                               const typename C::Values& v) const {
    auto part = accumulators.template part<C::warp_rows, Config::width>(0, column);
    value_mma_.multiply(part, weights_, v, true);
    accumulators.set_part(0, column, part);
  }

 private:
  tile::BlockMMA<typename C::Queries, typename C::Keys, Config::warps, 1, Config::products>
      score_mma_;
  tile::BlockMMA<Room, typename C::Values, 1, 1, Config::products> value_mma_;
  Room& weights_;
};

}  // namespace wootz::kernels
