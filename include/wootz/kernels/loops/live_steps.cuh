#pragma once

#include "wootz/ptx/grid.cuh"

namespace wootz::kernels {

/// A K step, and a word about it.
struct LiveStep {
  int k;
  uint32 word;
};

/// Finds a tile's live K steps in order. Whole warps call it, and each lane looks at one of 32.
class LiveSteps {
 public:
  /// The next step for which `word_of(k)` is not 0, or a word of 0 if none is left. The word is
  /// passed through `digest`, which so costs nothing per step.
  template <class WordOf, class Digest>
  WOOTZ_DEVICE LiveStep next(int k_steps, WordOf word_of, Digest digest) {
#pragma unroll 1
    while (lanes_left_ == 0) {
      if (last_k_ + 1 >= k_steps) return {0, 0};
      last_k_ += 32;
      const int k = last_k_ - ptx::lane_index();
      const uint32 word = k < k_steps ? word_of(k) : 0;
      lanes_left_ = __ballot_sync(~0U, word != 0);
      word_ = digest(word);
    }
    const int lane = 31 - __clz(lanes_left_);
    lanes_left_ ^= 1U << lane;
    return {last_k_ - lane, __shfl_sync(~0U, word_, lane)};
  }

  template <class WordOf>
  WOOTZ_DEVICE LiveStep next(int k_steps, WordOf word_of) {
    return next(k_steps, word_of, [](uint32 word) { return word; });
  }

 private:
  int last_k_ = -1;
  uint32 lanes_left_ = 0;
  uint32 word_ = 0;
};

}  // namespace wootz::kernels
