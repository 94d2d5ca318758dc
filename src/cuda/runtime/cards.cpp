#include "cuda/runtime/cards.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include "cuda/runtime/environment.h"
#include "wootz/error.h"

namespace wootz::detail::cuda {
namespace {

/// All that tells cards apart: compute capability, multiprocessors, KiB of L2, KiB of shared memory
/// for a block and for a multiprocessor, and MB/s of memory bandwidth.
using Numbers = std::array<std::int64_t, 6>;

constexpr std::int64_t bandwidth(std::int64_t megahertz, int bus_bits) {
  return 2 * megahertz * bus_bits / 8;
}

struct Card {
  const char* name;
  Numbers numbers;
};

constexpr std::array cards = {
    Card{"h100", {90, 132, 50 << 10, 227, 228, bandwidth(2619, 5120)}},
    Card{"h100-pcie", {90, 114, 50 << 10, 227, 228, bandwidth(1593, 5120)}},
    Card{"h200", {90, 132, 60 << 10, 227, 228, bandwidth(3201, 6016)}},
    Card{"a100", {80, 108, 40 << 10, 163, 164, bandwidth(1593, 5120)}},
    Card{"a100-40gb", {80, 108, 40 << 10, 163, 164, bandwidth(1215, 5120)}},
    Card{"a10", {86, 72, 6 << 10, 99, 100, bandwidth(6251, 384)}},
    Card{"l4", {89, 58, 48 << 10, 99, 100, bandwidth(6251, 192)}},
    Card{"l40s", {89, 142, 96 << 10, 99, 100, bandwidth(9001, 384)}},
    Card{"rtx3090", {86, 82, 6 << 10, 99, 100, bandwidth(9751, 384)}},
    Card{"rtx4090", {89, 128, 72 << 10, 99, 100, bandwidth(10501, 384)}},
    Card{"rtx5090", {120, 170, 96 << 10, 99, 100, bandwidth(14001, 512)}}};

// Of a description. Planners assume the shared memory that every card since sm_80 has.
constexpr Numbers least = {80, 1, 1, 99, 100, 1000};
constexpr Numbers most = {999, 4096, 1 << 24, 4096, 4096, 1'000'000'000};

GpuProperties properties_of(const Numbers& numbers) {
  const auto [capability, multiprocessors, l2, shared, multiprocessor_shared, speed] = numbers;
  return {.compute_capability = static_cast<int>(capability),
          .multiprocessors = static_cast<int>(multiprocessors),
          .l2_bytes = l2 << 10,
          .shared_bytes = static_cast<int>(shared << 10),
          .hopper = capability == 90,
          .multiprocessor_shared_bytes = static_cast<int>(multiprocessor_shared << 10),
          .memory_bytes_per_microsecond = static_cast<double>(speed)};
}

Numbers numbers_of(const GpuProperties& gpu) {
  return {gpu.compute_capability,
          gpu.multiprocessors,
          gpu.l2_bytes >> 10,
          gpu.shared_bytes >> 10,
          gpu.multiprocessor_shared_bytes >> 10,
          std::llround(gpu.memory_bytes_per_microsecond)};
}

std::string description(const Numbers& numbers) {
  std::string text;
  for (const std::int64_t number : numbers) text.append(":").append(std::to_string(number));
  return text.substr(1);
}

[[noreturn]] void refuse(const std::string& name) {
  std::string names;
  for (const Card& card : cards) names += std::string(card.name) + ", ";
  throw ValueError("there is no card '" + name + "': use " + names +
                   "or what `wootz cache` shows as the card on the machine that has it");
}

}  // namespace

bool portable_path_forced() {
  const std::string value = environment("WOOTZ_GPU_ARCH");
  if (value.empty() || value == "sm90") return false;
  if (value == "sm80") return true;
  throw ValueError("WOOTZ_GPU_ARCH is '" + value +
                   "': use sm80 to force the portable kernels, or sm90 for the default");
}

std::string GpuProperties::architecture() const {
  return hopper ? "sm_90a" : "sm_" + std::to_string(compute_capability);
}

GpuProperties on_chosen_path(GpuProperties card) {
  if (portable_path_forced()) {
    card.hopper = false;
    card.shared_bytes = std::min(card.shared_bytes, consumer_shared_bytes);
  }
  return card;
}

std::vector<std::string> card_names() {
  std::vector<std::string> names(cards.size());
  std::ranges::transform(cards, names.begin(), &Card::name);
  return names;
}

GpuProperties card_named(const std::string& name) {
  for (const Card& card : cards) {
    if (name == card.name) return properties_of(card.numbers);
  }
  Numbers numbers = {};
  std::istringstream text(name);
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    (text >> numbers[i]).ignore();
    if (numbers[i] < least[i] || numbers[i] > most[i]) refuse(name);
  }
  if (description(numbers) != name) refuse(name);
  return properties_of(numbers);
}

std::string card_name(const GpuProperties& gpu) {
  const auto* card = std::ranges::find(cards, numbers_of(gpu), &Card::numbers);
  return card != cards.end() ? card->name : description(numbers_of(gpu));
}

GpuProperties recognised(const GpuProperties& reported) {
  for (const Card& card : cards) {
    const GpuProperties named = properties_of(card.numbers);
    const double speed = reported.memory_bytes_per_microsecond / named.memory_bytes_per_microsecond;
    if (reported.compute_capability == named.compute_capability &&
        reported.multiprocessors == named.multiprocessors &&
        reported.shared_bytes == named.shared_bytes && std::abs(speed - 1) < 0.1) {
      return named;
    }
  }
  // As a description holds it.
  GpuProperties rounded = reported;
  rounded.memory_bytes_per_microsecond = std::round(reported.memory_bytes_per_microsecond);
  return rounded;
}

}  // namespace wootz::detail::cuda
