#pragma once

// Turns accumulators into stored values. Each step is its own pass over accumulators that are still
// in cache, so that types and activations add to the code's size and do not multiply it.

#include <algorithm>

#include "cpu/isa/activations.h"
#include "cpu/isa/elements.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// Replaces each vector x of the accumulators by `change(x, row, column)`.
template <class Change>
WOOTZ_INLINE void update(Accumulators accumulators, Index rows, Index columns,
                         const Change& change) {
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; column += lanes) {
      float* const sum = accumulators.at(row, column).data;
      store(sum, change(load(sum), row, column));
    }
  }
}

WOOTZ_INLINE void scale_and_add(const Epilogue epilogue, Accumulators accumulators, Index rows,
                                Index columns) {
  const Block& c = epilogue.c;
  if (c.data == nullptr) {
    if (epilogue.alpha == 1.0F) return;
    return update(accumulators, rows, columns,
                  [&](Floats x, Index, Index) { return epilogue.alpha * x; });
  }
  const auto add = [&](Floats x, Floats addend) {
    return fused(broadcast(epilogue.beta), addend, epilogue.alpha * x);
  };
  with_elements(c, [&](const auto* data) {
    const auto add_to_all = [&](Accumulators part, Index height, Index width, Floats addend) {
      update(part, height, width, [&](Floats x, Index, Index) { return add(x, addend); });
    };
    if (c.column_stride == 0) {
      for (Index row = 0; row < rows; ++row) {
        add_to_all(accumulators.at(row, 0), 1, columns,
                   broadcast(load_some(data + row * c.row_stride, 1, 1)[0]));
      }
      return;
    }
    const auto addend_at = [&](Index row, Index column) {
      const auto* source = data + row * c.row_stride + column * c.column_stride;
      return c.column_stride == 1 && column + lanes <= columns
                 ? load(source)
                 : load_some(source, c.column_stride, columns - column);
    };
    if (c.row_stride == 0) {
      for (Index column = 0; column < columns; column += lanes) {
        add_to_all(accumulators.at(0, column), rows, lanes, addend_at(0, column));
      }
      return;
    }
    update(accumulators, rows, columns,
           [&](Floats x, Index row, Index column) { return add(x, addend_at(row, column)); });
  });
}

template <Activation Kind>
WOOTZ_INLINE void activate_if(Activation activation, Accumulators accumulators, Index rows,
                              Index columns) {
  if (activation != Kind) return;
  update(accumulators, rows, columns, [](Floats x, Index, Index) { return activate<Kind>(x); });
}

template <class T>
[[gnu::noinline]] void store_accumulators(T* out, Index row_stride, Index stride,
                                          Accumulators accumulators, Index rows, Index columns) {
  const Index whole = stride == 1 ? columns / lanes * lanes : 0;
  if (whole == lanes) {
    for (Index row = 0; row < rows; ++row)
      store(out + row * row_stride, load(accumulators.at(row, 0).data));
  }
  for (Index row = 0; whole > lanes && row < rows; ++row) {
    T* const target = out + row * row_stride;
    const float* const source = accumulators.at(row, 0).data;
    Index column = 0;
    for (; column + lanes < whole; column += 2 * lanes)
      store_two(target + column, load(source + column), load(source + column + lanes));
    if (column < whole) store(target + column, load(source + column));
  }
  for (Index column = whole; column < columns; column += lanes) {
    for (Index row = 0; row < rows; ++row) {
      store_few(out + row * row_stride + column * stride, stride, columns - column,
                load(accumulators.at(row, column).data));
    }
  }
}

WOOTZ_INLINE void store_accumulators(const Block& out, Accumulators accumulators, Index rows,
                                     Index columns) {
  with_elements(out, [&](auto* data) {
    store_accumulators(data, out.row_stride, out.column_stride, accumulators, rows, columns);
  });
}

/// All of the epilogue but the store.
WOOTZ_INLINE void add_and_activate(const Epilogue& epilogue, Accumulators accumulators, Index rows,
                                   Index columns) {
  scale_and_add(epilogue, accumulators, rows, columns);
  activate_if<Activation::relu>(epilogue.activation, accumulators, rows, columns);
  activate_if<Activation::gelu>(epilogue.activation, accumulators, rows, columns);
  activate_if<Activation::gelu_tanh>(epilogue.activation, accumulators, rows, columns);
  activate_if<Activation::silu>(epilogue.activation, accumulators, rows, columns);
}

inline void finish_by_rows(const Epilogue& epilogue, Accumulators accumulators, Index rows,
                           Index columns) {
  add_and_activate(epilogue, accumulators, rows, columns);
  store_accumulators(epilogue.out, accumulators, rows, columns);
}

/// A row of `c` times the activation's slope at `sums`. `out` is contiguous, and of the same type.
inline void apply_slopes(const Epilogue& epilogue, const float* sums, Index count) {
  const Block& c = epilogue.c;
  with_elements(c, [&]<class T>(T* gradients) {
    for (Index i = 0; i < count; i += lanes) {
      const Floats x =
          before_activation(epilogue.activation, load_some(sums + i, 1, count - i),
                            load_some(gradients + i * c.column_stride, c.column_stride, count - i));
      T* const target = static_cast<T*>(epilogue.out.data) + i;
      i + lanes <= count ? store(target, x) : store_some(target, 1, count - i, x);
    }
  });
}

/// Whether `finish` transposes, and so does best with a whole strip of rows.
WOOTZ_INLINE bool finishes_by_columns(const Block& out) {
  return out.column_stride != 1 && (out.row_stride == 1 || out.row_stride == 2);
}

/// Transposes a square of one vector a side. Rows past the first `rows` count as zeros.
WOOTZ_INLINE void transpose_square(Accumulators source, Index rows, Accumulators target) {
  Floats square[lanes];
  WOOTZ_UNROLL
  for (int i = 0; i < lanes; ++i) square[i] = i < rows ? load(source.at(i, 0).data) : Floats{};
  transpose(square);
  WOOTZ_UNROLL
  for (int i = 0; i < lanes; ++i) store(target.at(i, 0).data, square[i]);
}

/// Transposes at most `strip_rows` rows of accumulators, a vector of columns at a time. Calls
/// `body(first_column, count, accumulators)` with those columns as rows.
template <class Body>
WOOTZ_INLINE void each_transposed(Accumulators accumulators, Index rows, Index columns,
                                  const Body& body) {
  alignas(line_bytes) float transposed[lanes * strip_rows];
  for (Index column = 0; column < columns; column += lanes) {
    for (Index row = 0; row < rows; row += lanes) {
      transpose_square(accumulators.at(row, column), rows - row, {transposed + row, strip_rows});
    }
    body(column, std::min<Index>(lanes, columns - column), Accumulators{transposed, strip_rows});
  }
}

/// Applies the epilogue to at most `strip_rows` rows of accumulators, which it overwrites.
inline void finish(const Epilogue& epilogue, Accumulators accumulators, Index rows, Index columns) {
  if (rows == 1 || !finishes_by_columns(epilogue.out)) {
    return finish_by_rows(epilogue, accumulators, rows, columns);
  }
  // A bias is read faster along its columns.
  const bool adds_first = epilogue.c.data != nullptr && epilogue.c.row_stride == 0;
  if (adds_first) scale_and_add(epilogue, accumulators, rows, columns);
  const Epilogue rest =
      adds_first ? Epilogue{.out = epilogue.out, .activation = epilogue.activation} : epilogue;
  each_transposed(accumulators, rows, columns,
                  [&](Index column, Index count, Accumulators transposed) {
                    finish_by_rows(rest.at(0, column).transposed(), transposed, count, rows);
                  });
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
