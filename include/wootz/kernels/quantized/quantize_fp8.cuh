#pragma once

#include "wootz/kernels/quantized/minifloat.cuh"
#include "wootz/kernels/quantized/params.h"
#include "wootz/ptx/grid.cuh"
#include "wootz/tile/shared_tile.cuh"
#include "wootz/tile/vector.cuh"

namespace wootz::kernels {

/// A team of threads finds the largest magnitude of a cell, and encodes it. Each thread holds
/// `Config::held` runs at a time, and reads them again only if the cell has more.
template <class Config>
class QuantizeFp8 {
  using T = typename Config::Plain;
  using Vector = tile::Vector<T>;
  static constexpr int held = Config::held;
  static constexpr Fp8Pass pass = Config::pass;

  struct Run {
    Vector vectors[fp8_run / Vector::size];
    int64 row;
    int64 column;
    int valid;

    /// Infinities become NaN, which a maximum passes over.
    WOOTZ_DEVICE float operator[](int i) const {
      const float x = ptx::to_float(vectors[i / Vector::size].values[i % Vector::size]);
      return fmaf(x, 0.0F, x);
    }
  };

 public:
  using Params = Fp8Params;
  static constexpr int threads = coding_threads;

  struct Shared {
    float maxima[threads / 32];
  };

  WOOTZ_DEVICE static void run(const Params& params) { QuantizeFp8(params).run(); }

 private:
  WOOTZ_DEVICE explicit QuantizeFp8(const Params& params)
      : params_(params),
        team_(1U << params.team_bits),
        member_(threadIdx.x & (team_ - 1)),
        cell_(blockIdx.x * (threads >> params.team_bits) + (threadIdx.x >> params.team_bits)),
        across_(min(cell_, params.cells - 1)),
        down_(params.row_cells.divide(across_)),
        matrix_(params.column_cells.divide(down_)),
        at_(params.batch.locate(matrix_)) {}

  WOOTZ_DEVICE void run() {
    ptx::wait_for_prior_grids();
    const uint32 runs = params_.cell_rows * params_.row_runs.value;
    float most = 0;
    if constexpr (pass == Fp8Pass::after_maxima) {
      const uint32 count = params_.row_cells.value * params_.column_cells.value;
      for (uint32 i = member_; i < count; i += team_)
        most = fmaxf(most, params_.maxima[matrix_ * count + i]);
    } else {
#pragma unroll 1
      for (uint32 first = 0; first < runs; first += held * team_) {
        load(first);
#pragma unroll
        for (int i = 0; i < held * fp8_run; ++i)
          most = fmaxf(most, fabsf(runs_[i / fp8_run][i % fp8_run]));
      }
    }
    most = team_maximum(most);
    if (cell_ >= params_.cells) return;
    if constexpr (pass == Fp8Pass::maxima) {
      if (member_ == 0) params_.maxima[cell_] = most;
    } else {
      const float scale = most == 0 ? 1 : fmaxf(most / 448, 0x1p-126F);
      const bool owns_scale = pass == Fp8Pass::only || (down_ == 0 && across_ == 0);
      if (member_ == 0 && owns_scale) *params_.scales.at<float>(at_.c, down_, across_) = scale;
#pragma unroll 1
      for (uint32 first = 0; first < runs; first += held * team_) {
        if (pass == Fp8Pass::after_maxima || runs > held * team_) load(first);
#pragma unroll
        for (const Run& run : runs_) store(run, 1 / scale);
      }
    }
  }

  WOOTZ_DEVICE void load(uint32 first) {
#pragma unroll
    for (int i = 0; i < held; ++i) {
      Run& run = runs_[i];
      uint32 along = first + i * team_ + member_;
      const uint32 row = params_.row_runs.divide(along);
      run.row = int64{down_} * params_.cell_rows + row;
      run.column = (int64{across_} * params_.row_runs.value + along) * fp8_run;
      run.valid = row < params_.cell_rows && run.row < params_.rows
                      ? valid_count(params_.columns, run.column, fp8_run)
                      : 0;
      const T* from = params_.x.at<T>(at_.a, run.row, run.column);
      const int64 stride = params_.x.column_stride;
#pragma unroll
      for (int j = 0; j < fp8_run; j += Vector::size) {
        if constexpr (Config::aligned) {
          run.vectors[j / Vector::size] = run.valid > 0 ? Vector::load(from + j) : Vector{};
        } else {
          run.vectors[j / Vector::size] = Vector::gather(from + j * stride, stride, run.valid - j);
        }
      }
    }
  }

  WOOTZ_DEVICE float team_maximum(float most) const {
#pragma unroll
    for (uint32 lanes = 1; lanes < 32; lanes *= 2) {
      if (lanes < team_) most = fmaxf(most, __shfl_xor_sync(~0U, most, lanes));
    }
    if (team_ <= 32) return most;
    float* maxima = tile::dynamic_shared<Shared>().maxima;
    if (ptx::lane_index() == 0) maxima[threadIdx.x / 32] = most;
    __syncthreads();
    for (uint32 other = 32; other < team_; other += 32)
      most = fmaxf(most, maxima[(threadIdx.x ^ other) / 32]);
    return most;
  }

  WOOTZ_DEVICE void store(const Run& run, float factor) const {
    uint32 words[4] = {};
#pragma unroll
    for (int i = 0; i < fp8_run; i += 2) {
      words[i / 4] |= nearest_e4m3_pair(run[i] * factor, run[i + 1] * factor) << i % 4 * 8;
    }
    auto* to = params_.codes.at<unsigned char>(at_.b, run.row, run.column);
    if constexpr (Config::aligned) {
      if (run.valid > 0) ptx::store_global(to, {words[0], words[1], words[2], words[3]});
    } else {
#pragma unroll
      for (int i = 0; i < fp8_run; ++i) {
        if (i < run.valid) to[i * params_.codes.column_stride] = words[i / 4] >> i % 4 * 8;
      }
    }
  }

  const Params& params_;
  uint32 team_;
  uint32 member_;
  uint32 cell_;
  uint32 across_;
  uint32 down_;
  uint32 matrix_;
  BatchPosition at_;
  Run runs_[held];
};

}  // namespace wootz::kernels
