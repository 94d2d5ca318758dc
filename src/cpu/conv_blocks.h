#pragma once

// A convolution's arrays at pixel 0, with rows along the innermost axis and columns of channels.

#include <algorithm>

#include "cpu/kernels.h"
#include "ops/conv_problem.h"

namespace wootz::detail::cpu {

/// Rows are a stride apart.
inline Block input_of(const ConvProblem& problem) {
  const ConvAxis& axis = problem.axes[2];
  return {problem.input.data, problem.input.dtype,
          std::min(axis.stride, axis.input) * axis.input_stride, problem.input.channel_stride};
}

inline Epilogue epilogue_of(const ConvProblem& problem) {
  const ConvArray& out = problem.out;
  const ConvArray& bias = problem.bias;
  return {.out = {out.data, out.dtype, problem.axes[2].out_stride, out.channel_stride},
          .c = {bias.data, bias.dtype, 0, bias.channel_stride},
          .beta = 1.0F,
          .activation = problem.activation};
}

}  // namespace wootz::detail::cpu
