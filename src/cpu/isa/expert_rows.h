#pragma once

// The passes between an expert layer's products. They are a small part of its time, so types and
// activations are told apart for each vector.

#include "cpu/expert_kernels.h"
#include "cpu/isa/activations.h"
#include "cpu/isa/elements.h"

namespace wootz::detail::cpu::WOOTZ_ISA {

/// From column `i` of a row that has `count`.
WOOTZ_INLINE Floats load_columns(const Block& row, Index i, Index count) {
  Floats values;
  with_elements(row, [&](const auto* data) {
    const Index stride = row.column_stride;
    values = stride == 1 && i + lanes <= count ? load(data + i)
                                               : load_some(data + i * stride, stride, count - i);
  });
  return values;
}

WOOTZ_INLINE void store_columns(const Block& row, Index i, Index count, Floats values) {
  with_elements(row, [&](auto* data) {
    const Index stride = row.column_stride;
    if (stride == 1 && i + lanes <= count) return store(data + i, values);
    store_some(data + i * stride, stride, count - i < lanes ? count - i : lanes, values);
  });
}

WOOTZ_INLINE Floats opening(const Gate& gate, Floats gates) {
  const Floats x = gate.sharpness * (gates > gate.limit ? broadcast(gate.limit) : gates);
  const Activation kind = gate.activation;
  return (kind == Activation::silu        ? activate<Activation::silu>(x)
          : kind == Activation::gelu      ? activate<Activation::gelu>(x)
          : kind == Activation::gelu_tanh ? activate<Activation::gelu_tanh>(x)
          : kind == Activation::relu      ? activate<Activation::relu>(x)
                                          : x) /
         gate.sharpness;
}

WOOTZ_INLINE Floats value_factor(const Gate& gate, Floats values) {
  if (gate.layout == GateLayout::none) return broadcast(1.0F);
  const Floats limit = broadcast(gate.limit);
  return gate.value_offset + (values > limit ? limit : values < -limit ? -limit : values);
}

inline void gate_row(const Gate& gate, const GatedRow& sums, const Block& out, Index count) {
  for (Index i = 0; i < count; i += lanes) {
    store_columns(out, i, count,
                  opening(gate, load_columns(sums.gates, i, count)) *
                      value_factor(gate, load_columns(sums.values, i, count)));
  }
}

inline float gate_row_gradient(const Gate& gate, const GatedRow& sums, const Block& results,
                               float share, const GatedRow& d_sums, Index count) {
  Floats d_share{};
  for (Index i = 0; i < count; i += lanes) {
    const Floats gates = load_columns(sums.gates, i, count);
    const Floats values = load_columns(sums.values, i, count);
    const Floats gradient = load_columns(results, i, count);
    const Floats open = opening(gate, gates);
    const Floats factor = value_factor(gate, values);
    d_share += open * factor * gradient;
    store_columns(results, i, count, share * (open * factor));

    Floats d_gates = share * gradient * factor;
    if (gate.activation != Activation::none)
      d_gates = before_activation(gate.activation, gate.sharpness * gates, d_gates);
    d_gates = gates > gate.limit ? Floats{} : d_gates;
    const Floats d_values = absolute(values) > gate.limit ? Floats{} : share * gradient * open;
    if (gate.layout == GateLayout::same) d_gates += d_values;
    if (gate.layout < GateLayout::same) store_columns(d_sums.values, i, count, d_values);
    store_columns(d_sums.gates, i, count, d_gates);
  }
  return sum_of_lanes(d_share);
}

inline void add_scaled_row(float* sums, const Block& row, float factor, Index count) {
  for (Index i = 0; i < count; i += lanes)
    store(sums + i, load(sums + i) + factor * load_columns(row, i, count));
}

inline float dot_of_columns(const Block& x, const Block& y, Index count) {
  Floats sums{};
  for (Index i = 0; i < count; i += lanes)
    sums += load_columns(x, i, count) * load_columns(y, i, count);
  return sum_of_lanes(sums);
}

inline void copy_row(const Block& from, const Block& to, Index count) {
  for (Index i = 0; i < count; i += lanes)
    store_columns(to, i, count, load_columns(from, i, count));
}

}  // namespace wootz::detail::cpu::WOOTZ_ISA
