#pragma once

#include <string>
#include <vector>

#include "cuda/runtime/gpu.h"

// Cards by name, so that kernels can be compiled for one that is not here.

namespace wootz::detail::cuda {

std::vector<std::string> card_names();

/// Takes a name, or a description from card_name(). Throws ValueError for anything else.
GpuProperties card_named(const std::string& name);

/// The card's name if it has one, and else a description that holds all of its numbers.
std::string card_name(const GpuProperties& gpu);

/// The named card that a driver's report is close to, or else that report. Clocks and bus widths
/// vary a little with the board and the driver, and a plan must not, or a warmed cache would miss.
GpuProperties recognised(const GpuProperties& reported);

}  // namespace wootz::detail::cuda
