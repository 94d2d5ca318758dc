#pragma once

#include <span>
#include <vector>

#include "cpu/scheduler.h"

namespace wootz::detail::cpu {

/// A mask of any type and strides as rows of float32 factors. An absent one holds ones. Batch axes
/// and rows that are broadcast are stored once.
class MaskTable {
 public:
  MaskTable(const Matrices& mask, const Dims& batch, Index rows, Index columns);

  /// One matrix of the table.
  struct Rows {
    const float* values;
    Index stride;
    std::size_t columns;

    std::span<const float> operator[](Index row) const { return {values + row * stride, columns}; }
    bool equal(Index row, Index other) const {
      return stride == 0 || std::ranges::equal((*this)[row], (*this)[other]);
    }
    /// How many blocks of the row are kept.
    Index kept(Index row) const { return columns - std::ranges::count((*this)[row], 0.0F); }
  };

  Rows of(Index batch_index) const {
    return {values_.data() + offset_of(batch_, batch_strides_, batch_index), row_stride_, columns_};
  }

 private:
  Dims batch_;
  Dims batch_strides_;
  Index row_stride_;
  std::size_t columns_;
  std::vector<float> values_;
};

}  // namespace wootz::detail::cpu
