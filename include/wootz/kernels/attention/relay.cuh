#pragma once

#include "wootz/ptx/barrier.cuh"

namespace wootz::kernels {

/// Passes values of up to `Words` from each thread of one warpgroup to the same thread of another.
/// Each side counts its messages in a `turn` of its own, from 0.
template <int Words>
class Relay {
 public:
  WOOTZ_DEVICE void init() {
    sent_.init(128);
    received_.init(128);
  }

  template <class Message>
  WOOTZ_DEVICE void send(const Message& message, uint32& turn) {
    static_assert(sizeof(Message) <= 4 * Words);
    uint32 words[sizeof(Message) / 4];
    memcpy(words, &message, sizeof(Message));
    received_.wait(turn ^= 1);
#pragma unroll
    for (int i = 0; i < int{sizeof(Message) / 4}; ++i) words_[i][threadIdx.x % 128] = words[i];
    sent_.arrive();
  }

  template <class Message>
  WOOTZ_DEVICE Message receive(uint32& turn) {
    uint32 words[sizeof(Message) / 4];
    sent_.wait(turn);
    turn ^= 1;
#pragma unroll
    for (int i = 0; i < int{sizeof(Message) / 4}; ++i) words[i] = words_[i][threadIdx.x % 128];
    received_.arrive();
    Message message;
    memcpy(&message, words, sizeof(Message));
    return message;
  }

 private:
  uint32 words_[Words][128];
  ptx::Barrier sent_;
  ptx::Barrier received_;
};

}  // namespace wootz::kernels
