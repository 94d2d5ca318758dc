#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

namespace wootz {

inline constexpr int max_rank = 16;

/// A shape or its strides: up to `max_rank` integers, held inline. More throw ValueError.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values)) {}
  explicit Dims(std::span<const std::int64_t> values) {
    if (values.size() > max_rank) refuse_rank(values.size());
    for (const std::int64_t value : values) values_[size_++] = value;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

  void push_back(std::int64_t value) {
    if (size_ == max_rank) refuse_rank(max_rank + 1);
    values_[size_++] = value;
  }
  void erase(int axis);

  friend bool operator==(const Dims& x, const Dims& y) {
    return std::equal(x.begin(), x.end(), y.begin(), y.end());
  }

 private:
  [[noreturn]] static void refuse_rank(std::size_t rank);

  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// The number of elements of a shape. Throws ValueError past 2^60.
std::int64_t element_count(const Dims& shape);

/// Strides, in elements, of a dense array whose last axis varies fastest.
Dims row_major_strides(const Dims& shape);

/// As Python prints a tuple: "(2, 3)".
std::string to_string(const Dims& dims);

}  // namespace wootz
