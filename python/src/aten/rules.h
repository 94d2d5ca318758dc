#pragma once

// Which calls PyTorch's own kernels do faster.

#include <cstdint>

#include "wootz/dtype.h"

namespace wootz::python::aten {

/// Why a call stays with PyTorch: a literal for `report()`, or null if it does not.
using Reason = const char*;

/// The CPUs come in the order of their instruction sets.
enum class Processor { other_cpu, avx2, avx512, avx512_bf16, amx, other_gpu, hopper };

/// What every rule may ask about.
struct Setting {
  Processor processor;
  bool is_intel;  ///< PyTorch's BLAS is MKL, which is at its best there.
  bool has_amx_float16;
  int threads;
  DType dtype;
  Precision precision;
};

struct Product : Setting {
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool a_transposed;
  bool b_transposed;  ///< As a linear layer's weight is.
};

struct GroupedProduct : Product {
  bool splits_rows;  ///< Else the groups divide K.
};

/// What shares a scale. Blocks are 1 x 128 in `a`, and 128 x 128 in `b`.
enum class Scaling { tensors, rows, blocks };

struct ScaledProduct : Product {
  Scaling scaling;
};

struct Convolution : Setting {};

struct Attention : Setting {
  std::int64_t heads;  ///< Over the whole batch.
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t head_size;
  bool shares_keys;  ///< Between several heads of queries.
  bool is_cudnn;     ///< Whether that is the kernel that PyTorch chose.
  bool is_backward;
};

Reason why_slower(const Product& product);
Reason why_slower(const GroupedProduct& product);
Reason why_slower(const ScaledProduct& product);
Reason why_slower(const Convolution& convolution);
Reason why_slower(const Attention& attention);

}  // namespace wootz::python::aten
