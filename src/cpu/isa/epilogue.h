#pragma once

// Turns sums into stored values. Each step is its own pass over sums that are still in cache, so
// that types and activations add to the code's size and do not multiply it.

#include <algorithm>

#include "cpu/isa/activations.h"
#include "cpu/isa/elements.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Replaces each vector x of the sums by `change(x, row, column)`.
template <class Change>
WOOTZ_INLINE void update(Sums sums, Index rows, Index columns, const Change& change) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += lanes) {
      float* const sum = sums.at(row, column).data;
      store(sum, change(load(sum), row, column));
    }
  }
}

WOOTZ_INLINE void scale_and_add(const Epilogue epilogue, Sums sums, Index rows, Index columns) {
  const Block& c = epilogue.c;
  if (c.data == nullptr) {
    if (epilogue.alpha == 1.0F) return;
    return update(sums, rows, columns, [&](Floats x, Index, Index) { return epilogue.alpha * x; });
  }
  with_elements(c, [&](const auto* data) {
    update(sums, rows, columns, [&](Floats x, Index row, Index column) {
      const auto* source = data + row * c.row_stride + column * c.column_stride;
      const Floats addend = c.column_stride == 1 && column + lanes <= columns ? load(source)
                            : c.column_stride == 0
                                ? broadcast(load_some(source, 0, 1)[0])
                                : load_some(source, c.column_stride, columns - column);
      return epilogue.alpha * x + epilogue.beta * addend;
    });
  });
}

template <Activation Kind>
WOOTZ_INLINE void activate_if(Activation activation, Sums sums, Index rows, Index columns) {
  if (activation != Kind) return;
  update(sums, rows, columns, [](Floats x, Index, Index) { return activate<Kind>(x); });
}

WOOTZ_INLINE void store_sums(const Block out, Sums sums, Index rows, Index columns) {
  const Index whole = out.column_stride == 1 ? columns / lanes * lanes : 0;
  with_elements(out, [=](auto* data) {
    for (Index row = 0; row < rows; ++row) {
      auto* const target = data + row * out.row_stride;
      const float* const source = sums.at(row, 0).data;
      Index column = 0;
      for (; column < whole; column += lanes) store(target + column, load(source + column));
      for (; column < columns; column += lanes) {
        store_some(target + column * out.column_stride, out.column_stride, columns - column,
                   load(source + column));
      }
    }
  });
}

inline void finish_by_rows(const Epilogue& epilogue, Sums sums, Index rows, Index columns) {
  scale_and_add(epilogue, sums, rows, columns);
  activate_if<Activation::relu>(epilogue.activation, sums, rows, columns);
  activate_if<Activation::gelu>(epilogue.activation, sums, rows, columns);
  activate_if<Activation::gelu_tanh>(epilogue.activation, sums, rows, columns);
  activate_if<Activation::silu>(epilogue.activation, sums, rows, columns);
  store_sums(epilogue.out, sums, rows, columns);
}

/// Whether `finish` transposes, and so does best with a whole strip of rows.
WOOTZ_INLINE bool finishes_by_columns(const Epilogue& epilogue) {
  return epilogue.out.row_stride == 1 && epilogue.out.column_stride != 1;
}

/// Transposes a square of one vector a side. Rows past the first `rows` count as zeros.
WOOTZ_INLINE void transpose_square(Sums source, Index rows, Sums target) {
  Floats square[lanes];
  WOOTZ_UNROLL
  for (int i = 0; i < lanes; ++i) square[i] = i < rows ? load(source.at(i, 0).data) : Floats{};
  transpose(square);
  WOOTZ_UNROLL
  for (int i = 0; i < lanes; ++i) store(target.at(i, 0).data, square[i]);
}

/// Transposes at most `strip_rows` rows of sums, a vector of columns at a time. Calls
/// `body(first_column, count, sums)` with those columns as rows.
template <class Body>
WOOTZ_INLINE void each_transposed(Sums sums, Index rows, Index columns, const Body& body) {
  alignas(line_bytes) float transposed[lanes * strip_rows];
  for (Index column = 0; column < columns; column += lanes) {
    for (Index row = 0; row < rows; row += lanes) {
      transpose_square(sums.at(row, column), rows - row, {transposed + row, strip_rows});
    }
    body(column, std::min<Index>(lanes, columns - column), Sums{transposed, strip_rows});
  }
}

/// Applies the epilogue to at most `strip_rows` rows of sums, which it overwrites.
inline void finish(const Epilogue& epilogue, Sums sums, Index rows, Index columns) {
  if (rows == 1 || !finishes_by_columns(epilogue)) {
    return finish_by_rows(epilogue, sums, rows, columns);
  }
  each_transposed(sums, rows, columns, [&](Index column, Index count, Sums transposed) {
    finish_by_rows(epilogue.at(0, column).transposed(), transposed, count, rows);
  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
