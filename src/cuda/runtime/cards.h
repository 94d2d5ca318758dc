#pragma once

// What planners know of cards, and their names, so that kernels can be compiled for an absent one.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace wootz::detail::cuda {

/// What a block may have on a consumer card. The portable kernels keep to it on every card, so that
/// what is tested is what those run.
inline constexpr int consumer_shared_bytes = 99 << 10;

struct GpuProperties {
  int compute_capability = 90;
  int multiprocessors = 132;
  std::int64_t l2_bytes = 50 << 20;
  int shared_bytes = 227 << 10;  ///< The most that a block may have; 99 KB when sm80 is forced.
  bool hopper = true;            ///< An sm_90 card, and WOOTZ_GPU_ARCH does not force sm80.

  int multiprocessor_shared_bytes = 228 << 10;
  double memory_bytes_per_microsecond = 3.35e6;

  // A multiprocessor's speed beside an H100's, from the data sheets.
  double mma_speed() const { return compute_capability == 80 ? 0.7 : is_consumer() ? 0.3 : 1; }
  double fma_speed() const { return compute_capability == 80 ? 0.4 : 1; }
  bool is_consumer() const {
    return (compute_capability > 80 && compute_capability < 90) || compute_capability >= 120;
  }

  /// How many blocks a multiprocessor runs at once, if its registers allow the `most`.
  int blocks_fitting(int block_shared_bytes, int most) const {
    return std::clamp(multiprocessor_shared_bytes / (block_shared_bytes + 1024), 1, most);
  }

  /// NVRTC's name of the target: "sm_90a" on the Hopper path, else the card's own, as "sm_89".
  std::string architecture() const;

  bool operator==(const GpuProperties&) const = default;
};

/// The card as WOOTZ_GPU_ARCH lets planners see it. Throws ValueError for an unknown value.
GpuProperties on_chosen_path(GpuProperties card);

/// Throws ValueError for an unknown WOOTZ_GPU_ARCH.
bool portable_path_forced();

std::vector<std::string> card_names();

/// Takes a name, or a description from card_name(). Throws ValueError for anything else.
GpuProperties card_named(const std::string& name);

/// The card's name if it has one, and else a description that holds all of its numbers.
std::string card_name(const GpuProperties& gpu);

/// The named card that a driver's report is close to, or else that report. Clocks and bus widths
/// vary a little with the board and the driver, and a plan must not, or a warmed cache would miss.
GpuProperties recognised(const GpuProperties& reported);

}  // namespace wootz::detail::cuda
