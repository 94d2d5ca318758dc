#pragma once

#include "wootz/kernels/quantized/minifloat.cuh"
#include "wootz/kernels/quantized/params.h"
#include "wootz/tile/mma_tile.cuh"
#include "wootz/tile/shared_tile.cuh"

namespace wootz::kernels {

/// Neighbours in a row, whose codes are one vector.
template <class T, bool Aligned>
class Fp8Run {
  using Vector = tile::Vector<T>;
  static constexpr int vectors = fp8_run / Vector::size;

 public:
  WOOTZ_DEVICE void load(const T* from, int64 stride, int valid) {
#pragma unroll
    for (int i = 0; i < vectors; ++i) {
      const int first = i * Vector::size;
      uint4 words{};
      if (Aligned && valid > 0) words = *reinterpret_cast<const uint4*>(from + first);
      if constexpr (!Aligned) {
        const Vector vector = Vector::gather(from + first * stride, stride, valid - first);
        words = reinterpret_cast<const uint4&>(vector);
      }
      reinterpret_cast<uint4*>(pairs_)[i] = words;
    }
  }

  /// Infinities are left out.
  WOOTZ_DEVICE float largest(float most) const {
#pragma unroll
    for (const tile::Pair<T>& pair : pairs_) {
      if constexpr (sizeof(T) == 2) {
        const tile::Pair<T> sizes{ptx::fma_pairs<T>(pair.bits, 0, pair.bits)};
        most = fmaxf(most, fmaxf(fabsf(sizes.first()), fabsf(sizes.second())));
      } else {
        most = fmaxf(most, fmaxf(fabsf(finite_or_nan(pair.x)), fabsf(finite_or_nan(pair.y))));
      }
    }
    return most;
  }

  WOOTZ_DEVICE void store(unsigned char* to, int64 stride, int valid, float factor) const {
    uint32 words[4] = {};
#pragma unroll
    for (int i = 0; i < fp8_run / 2; ++i) {
      words[i / 2] |= nearest_e4m3_pair(finite_or_nan(pairs_[i].first() * factor),
                                        finite_or_nan(pairs_[i].second() * factor))
                      << i % 2 * 16;
    }
    if (Aligned && valid > 0) ptx::store_global(to, {words[0], words[1], words[2], words[3]});
#pragma unroll
    for (int i = 0; !Aligned && i < fp8_run; ++i) {
      if (i < valid) to[i * stride] = words[i / 4] >> i % 4 * 8;
    }
  }

 private:
  WOOTZ_DEVICE static float finite_or_nan(float x) { return fmaf(x, 0.0F, x); }

  alignas(16) tile::Pair<T> pairs_[fp8_run / 2];
};

/// A team of threads finds the largest magnitude of a cell, and encodes it. A thread holds
/// `Config::held` runs, which lie along a row if the cell `is_wide`. Unless it `fits` in those, the
/// team goes over it twice.
template <class Config>
class QuantizeFp8 {
  using T = typename Config::Plain;
  static constexpr int held = Config::held;
  static constexpr Fp8Pass pass = Config::pass;

 public:
  using Params = Fp8Params;
  static constexpr int threads = coding_threads;

  struct Shared {
    float maxima[threads / 32];
  };

  WOOTZ_DEVICE static void run(const Params& params) {
    const uint32 team = 1U << params.team_bits;
    const uint32 member = threadIdx.x & (team - 1);
    const uint32 cell =
        blockIdx.x * (threads >> params.team_bits) + (threadIdx.x >> params.team_bits);
    uint32 across = min(cell, params.cells - 1);
    uint32 down = params.row_cells.divide(across);
    const uint32 matrix = params.column_cells.divide(down);
    const BatchPosition at = params.batch.locate(matrix);
    const int64 top = int64{down} * params.cell_rows;
    const int64 left = int64{across} * params.cell_columns;
    const Cell own{params, valid_count(params.rows, top, params.cell_rows),
                   valid_count(params.columns, left, params.cell_columns)};
    const StridedArray x = Config::aligned ? params.x.contiguous() : params.x;
    const StridedArray codes = Config::aligned ? params.codes.contiguous() : params.codes;
    const T* from = x.at<T>(at.a, top, left);
    auto* to = codes.at<unsigned char>(at.b, top, left);
    Fp8Run<T, Config::aligned> runs[held];
    const auto load = [&](int i, int row, int column, int valid) {
      runs[i].load(from + (row * x.row_stride + column * x.column_stride), x.column_stride, valid);
    };
    ptx::wait_for_prior_grids();

    float most = 0;
    if constexpr (pass == Fp8Pass::after_maxima) {
      const uint32 count = params.row_cells.value * params.column_cells.value;
      for (uint32 i = member; i < count; i += team)
        most = fmaxf(most, params.maxima[matrix * count + i]);
    } else {
      own.visit(load, [&](int i, int /*row*/, int /*column*/, int /*valid*/) {
        most = runs[i].largest(most);
      });
    }
    most = team_maximum(most, team);
    if (cell >= params.cells) return;
    if constexpr (pass == Fp8Pass::maxima) {
      if (member == 0) params.maxima[cell] = most;
    } else {
      const float scale = most == 0 ? 1 : fmaxf(most / 448, 0x1p-126F);
      const float factor = 1 / scale;
      const bool owns_scale = pass == Fp8Pass::only || (down == 0 && across == 0);
      if (member == 0 && owns_scale) *params.scales.at<float>(at.c, down, across) = scale;
      own.visit(
          [&](int i, int row, int column, int valid) {
            if (pass == Fp8Pass::after_maxima || !Config::fits) load(i, row, column, valid);
          },
          [&](int i, int row, int column, int valid) {
            runs[i].store(to + (row * codes.row_stride + column * codes.column_stride),
                          codes.column_stride, valid, factor);
          });
    }
  }

 private:
  struct Cell {
    const Params& params;
    int rows;
    int columns;

    /// Calls `first`, and then `second`, for each set of this thread's runs.
    template <class First, class Second>
    WOOTZ_DEVICE void visit(First first, Second second) const {
      const uint32 member = threadIdx.x & ((1U << params.team_bits) - 1);
      const int row_step = 1 << (params.team_bits - params.across_bits);
      const int column_step = fp8_run << params.across_bits;
      int row = member >> params.across_bits;
#pragma unroll 1
      do {
        int column = member * fp8_run & (column_step - 1);
#pragma unroll 1
        do {
#pragma unroll
          for (int turn = 0; turn < 2 * held; ++turn) {
            const int i = turn % held;
            const int y = row + (Config::is_wide ? 0 : i * row_step);
            const int x = column + (Config::is_wide ? i * column_step : 0);
            const int valid = y < rows ? columns - x : 0;
            turn < held ? first(i, y, x, valid) : second(i, y, x, valid);
          }
          column += column_step * (Config::is_wide ? held : 1);
        } while (!Config::fits && column < columns);
        row += row_step * (Config::is_wide ? 1 : held);
      } while (!Config::fits && row < rows);
    }
  };

  WOOTZ_DEVICE static float team_maximum(float most, uint32 team) {
#pragma unroll
    for (uint32 lanes = 1; lanes < 32; lanes *= 2) {
      if (lanes < team) most = fmaxf(most, __shfl_xor_sync(~0U, most, lanes));
    }
    if (team <= 32) return most;
    float* maxima = tile::dynamic_shared<Shared>().maxima;
    if (ptx::lane_index() == 0) maxima[threadIdx.x / 32] = most;
    __syncthreads();
#pragma unroll 1
    for (uint32 other = 32; other < team; other += 32)
      most = fmaxf(most, maxima[(threadIdx.x ^ other) / 32]);
    return most;
  }
};

}  // namespace wootz::kernels
