#pragma once

// The steps of an expert layer that are no operators of their own. A route is a token with one of
// its experts. Arrays of routes have a row for each, in the order of `ids`.

#include "ops/gather_problem.h"
#include "wootz/gate.h"

namespace wootz::detail {

/// There is at least one.
struct TokenRoutes {
  std::int64_t tokens = 0;
  std::int64_t top_k = 0;
  std::int64_t experts = 0;
  Integers ids = {};     ///< With the strides of a token and of a choice.
  Matrices shares = {};  ///< Null data stands for ones.

  std::int64_t count() const { return tokens * top_k; }
  bool operator==(const TokenRoutes&) const = default;
};

/// Both arrays have one type.
struct GatingProblem {
  Device device = {};
  Gate gate = {};
  std::int64_t rows = 0;
  std::int64_t width = 0;  ///< Of `out`.
  Matrices sums = {};
  Matrices out = {};

  bool operator==(const GatingProblem&) const = default;
};

/// Leaves out the routes that have no expert, but for a share's gradient of 0.
struct GateGradientProblem {
  /// Its `out` comes with its own gradient for a share of 1, and gets its values times the share.
  GatingProblem forward = {};
  TokenRoutes routes = {};
  Matrices d_sums = {};
  Matrices d_shares = {};  ///< It may have null data.
  Matrices one = {};       ///< Gets that value, for the product that sums a bias's gradient.
  // The gradient of the layer's result and the last bias, if there is one, and their columns.
  Matrices d_out = {};
  Matrices bias = {};
  std::int64_t columns = 0;

  bool operator==(const GateGradientProblem&) const = default;
};

/// out[token] = the sum over its routes of share * (parts[route] + bias[expert]).
struct RouteSumProblem {
  Device device = {};
  TokenRoutes routes = {};
  std::int64_t columns = 0;
  Matrices parts = {};  ///< Its rows are aligned, and padded to multiples of 8.
  Matrices bias = {};   ///< It may have null data.
  Matrices out = {};
  bool poisons = false;  ///< Whether an id out of range gives NaN, and not nothing.

  bool operator==(const RouteSumProblem&) const = default;
};

/// Both products of ordinary weights, with a gate that halves the columns between them.
struct GatedProductsProblem {
  GatherProblem up = {};  ///< Its `n` counts gates and values, but its `out` gets what they give.
  GatherProblem down = {};
  Gate gate = {};
  Matrices bias = {};  ///< Of `up`, with a row for each expert. It may have null data.
  Matrices sums = {};  ///< Unless its data is null, it keeps those, with the strides of `up.out`.

  bool operator==(const GatedProductsProblem&) const = default;
};

}  // namespace wootz::detail
