#include "cuda/planning/tile_counter.h"

namespace wootz::detail::cuda {

bool is_worth_a_counter(double rounds, double least_microseconds) {
  return rounds > 1 && least_microseconds >= 70;
}

uint32* cleared_counter(Queue& queue) {
  auto* const counter = reinterpret_cast<uint32*>(queue.scratch(sizeof(uint32)));
  const auto describe = [] {
    return KernelText({"ClearCounter", "kernels/loops/clear_counter.cuh"});
  };
  queue.launch(describe, {32}, 1, counter);
  return counter;
}

}  // namespace wootz::detail::cuda
