#pragma once

#include "operators/training_case.h"

namespace wootz::test {

/// In row-major order.
struct TrainingValues {
  std::vector<double> q, k, v, mask, sinks, d_out, d_lse;
};

/// Where a sequence lies.
struct SequenceRows {
  Index entry;
  Index first_query, queries;
  Index first_key, keys;
};

/// With bad offsets and lengths clipped.
std::vector<SequenceRows> sequences_of(const TrainingCase& training);

/// Both passes by their definitions, in float64. The bounds take rounding errors to be independent.
TrainingResults training_reference(const TrainingCase& training, const TrainingValues& values);

}  // namespace wootz::test
