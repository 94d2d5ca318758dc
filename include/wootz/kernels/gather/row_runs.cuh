#pragma once

// What the passes of an expert layer share: runs of a row in registers, and the routes.

#include "wootz/kernels/gather/expert_params.h"
#include "wootz/kernels/loops/gating.cuh"
#include "wootz/tile/mma_tile.cuh"

namespace wootz::kernels {

using RunValues = float[run_length];

/// Of a row with any stride. It moves in whole vectors where those are aligned, and is unpacked
/// only when it is used, so that several loads can be under way.
template <class T>
struct alignas(16) RowRun {
  static constexpr int vectors = run_length * sizeof(T) / 16;
  tile::Pair<T> pairs[run_length / 2];

  WOOTZ_DEVICE static RowRun load_whole(const T* from) {
    RowRun run;
#pragma unroll
    for (int i = 0; i < vectors; ++i)
      reinterpret_cast<uint4*>(&run)[i] = reinterpret_cast<const uint4*>(from)[i];
    return run;
  }

  /// Zeros from the column `end` on.
  WOOTZ_DEVICE static RowRun load(const StridedArray& array, uint32 row, int column, int end) {
    const T* from = array.at<T>(0, row, column);
    if (is_whole(array, from, end - column)) return load_whole(from);
    RunValues values;
#pragma unroll
    for (int i = 0; i < run_length; ++i)
      values[i] = column + i < end ? ptx::to_float(from[i * array.column_stride]) : 0.0F;
    return rounded(values);
  }

  WOOTZ_DEVICE static void store(const RunValues& values, const StridedArray& array, uint32 row,
                                 int column, int end) {
    T* to = array.at<T>(0, row, column);
    if (is_whole(array, to, end - column)) {
      const RowRun run = rounded(values);
#pragma unroll
      for (int i = 0; i < vectors; ++i)
        ptx::store_global(reinterpret_cast<uint4*>(to) + i,
                          reinterpret_cast<const uint4*>(&run)[i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      if (column + i < end) to[i * array.column_stride] = ptx::round_to<T>(values[i]);
    }
  }

  WOOTZ_DEVICE float operator[](int i) const {
    return i % 2 == 0 ? pairs[i / 2].first() : pairs[i / 2].second();
  }

 private:
  WOOTZ_DEVICE static RowRun rounded(const RunValues& values) {
    RowRun run;
#pragma unroll
    for (int i = 0; i < run_length; i += 2)
      run.pairs[i / 2] = tile::Pair<T>::round(values[i], values[i + 1]);
    return run;
  }

  WOOTZ_DEVICE static bool is_whole(const StridedArray& array, const T* at, int valid) {
    return array.column_stride == 1 && valid >= run_length &&
           reinterpret_cast<uint64>(at) % 16 == 0;
  }
};

/// The gates and the values that a run of results comes from.
template <class T, GateLayout Layout>
class GatedRun {
  static constexpr bool is_interleaved = Layout == GateLayout::interleaved;
  static constexpr int count = is_interleaved || Layout == GateLayout::halves ? 2 : 1;

 public:
  WOOTZ_DEVICE GatedRun(const StridedArray& sums, uint32 row, int column, int width)
      : row_(row), column_(column), width_(width) {
#pragma unroll
    for (int i = 0; i < count; ++i) runs_[i] = RowRun<T>::load(sums, row, first(i), end(i));
  }

  WOOTZ_DEVICE float gate(int i) const { return runs_[run_of(i, 0)][place_of(i, 0)]; }
  WOOTZ_DEVICE float value(int i) const { return runs_[run_of(i, 1)][place_of(i, 1)]; }

  /// In the same places of another array. Those of one element are added.
  WOOTZ_DEVICE void store_gradients(const RunValues& gates, const RunValues& values,
                                    const StridedArray& to) const {
    RunValues runs[count];
#pragma unroll
    for (int i = 0; i < run_length; ++i) {
      runs[run_of(i, 1)][place_of(i, 1)] = values[i];
      runs[run_of(i, 0)][place_of(i, 0)] = count == 2 ? gates[i] : gates[i] + values[i];
    }
#pragma unroll
    for (int i = 0; i < count; ++i) RowRun<T>::store(runs[i], to, row_, first(i), end(i));
  }

 private:
  WOOTZ_DEVICE int first(int i) const {
    return is_interleaved ? 2 * column_ + i * run_length : column_ + i * width_;
  }
  WOOTZ_DEVICE int end(int i) const { return (is_interleaved ? 2 : i + 1) * width_; }

  // Side 0 is the gate.
  WOOTZ_DEVICE static int run_of(int i, int side) {
    return is_interleaved ? 2 * i / run_length : side % count;
  }
  WOOTZ_DEVICE static int place_of(int i, int side) {
    return is_interleaved ? (2 * i + side) % run_length : i;
  }

  RowRun<T> runs_[count];
  uint32 row_;
  int column_, width_;
};

/// Where a thread's run lies, if each row has that many warps.
struct RunPlace {
  WOOTZ_DEVICE explicit RunPlace(FastDivisor row_warps) {
    uint32 warp = blockIdx.x * (pass_threads / 32) + threadIdx.x / 32;
    row = row_warps.divide(warp);
    column = (32 * static_cast<int>(warp) + ptx::lane_index()) * run_length;
  }

  uint32 row;
  int column;
};

template <class Id>
WOOTZ_DEVICE int64 expert_of(const TokenRoutes& routes, uint32 token, uint32 choice) {
  const Id id = *routes.ids.at<Id>(0, token, choice);
  return is_same<Id, uint64> && static_cast<int64>(id) < 0 ? routes.experts
                                                           : static_cast<int64>(id);
}

}  // namespace wootz::kernels
