#pragma once

// The contract of float32 products, checked beside a loop of fused multiply-adds on hard values.

#include <string>
#include <vector>

#include "operators/gemm_case.h"

namespace wootz::test {

/// The ways to multiply two operands, with their names.
using GemmRunners = std::vector<std::pair<std::string, GemmRunner>>;
using FindRunners =
    std::function<GemmRunners(const ConstView& a, const ConstView& b, const View& out)>;

void check_short_and_long_float32_sums(const FindRunners& find);
void check_widely_spread_float32_magnitudes(const FindRunners& find);
void check_float32_infinities_nans_and_extremes(const FindRunners& find);

}  // namespace wootz::test
