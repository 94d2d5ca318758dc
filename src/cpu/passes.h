#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "cpu/scratch.h"

namespace wootz::detail::cpu {

/// The work of a call that takes several passes. All its memory is found before the first runs, so
/// a call that runs out of memory has written nothing.
class Passes {
 public:
  /// An object that lasts as long as the passes do.
  template <class T, class... Arguments>
  T& make(Arguments&&... arguments) {
    const auto object = std::make_shared<T>(std::forward<Arguments>(arguments)...);
    objects_.push_back(object);
    return *object;
  }

  /// `pass` gets that many words of scratch memory, and must allocate nothing.
  void add(Index words, std::function<void(float*)> pass) {
    words_ = std::max(words_, words);
    passes_.push_back(std::move(pass));
  }

  void run() const {
    float* const memory = scratch(words_);
    for (const auto& pass : passes_) pass(memory);
  }

 private:
  std::vector<std::shared_ptr<void>> objects_;
  std::vector<std::function<void(float*)>> passes_;
  Index words_ = 0;
};

}  // namespace wootz::detail::cpu
