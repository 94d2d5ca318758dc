#include "operators/expected.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <sstream>

#include "check.h"

namespace wootz::test {
namespace {

/// Counts axes from the end, so that 1 is the last.
Index from_end(const Dims& dims, int axis) { return dims[dims.size() - axis]; }

}  // namespace

double activate(Activation activation, double x) {
  if (activation == Activation::none || std::isnan(x)) return x;
  if (activation == Activation::relu || std::isinf(x)) return std::max(x, 0.0);
  if (activation == Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

std::vector<Index> broadcast_positions(const Dims& from, const Dims& shape) {
  const Dims dense = row_major_strides(from);
  Dims strides;
  for (int axis = from.size() - shape.size(); axis < from.size(); ++axis) {
    strides.push_back(axis < 0 || from[axis] == 1 ? 0 : dense[axis]);
  }
  return all_offsets(shape, strides);
}

Dims batch_of(const Dims& shape) {
  return Dims(std::span(shape.begin(), std::max(shape.size() - 2, 0)));
}

Expected::Expected(const Array* c, const Array& a, const Array& b, DType out_dtype,
                   const AddmmOptions& options)
    : a_(a.values()),
      b_(b.values()),
      m_(from_end(ConstView(a).shape, 2)),
      n_(from_end(ConstView(b).shape, 1)),
      k_(from_end(ConstView(a).shape, 1)),
      out_dtype_(out_dtype),
      options_(options),
      unit_(options.precision == Precision::tf32 ? 0x1p-10 : 0x1p-20) {
  // The rounding errors of equal terms add up, where others cancel.
  if (from_end(ConstView(a).strides, 1) == 0 && from_end(ConstView(b).strides, 2) == 0) {
    unit_ += 0x1p-24 * static_cast<double>(k_);
  }
  if (c == nullptr) return;
  Dims matrix = ConstView(*c).shape;
  while (matrix.size() > 2) matrix.erase(0);
  c_ = c->values();
  c_positions_ = broadcast_positions(matrix, {m_, n_});
  c_matrix_size_ = element_count(matrix);
}

void Expected::add_product(const Picks& picks, Index begin, Index end,
                           const BlockFactors& factors) {
  const auto [alpha, beta, activation, precision, epilogue] = options_;
  const Index size = factors.block_size;
  const double unit = unit_ + factors.relative_error;
  for (Index row = 0; row < m_; ++row) {
    std::vector<double> sums(n_);
    std::vector<double> magnitudes(n_);
    std::vector<double> errors_of_b(n_);
    std::vector<double> terms(n_ / size + 1);
    for (Index i = begin; i < end; ++i) {
      const double* b = b_.data() + (picks.b * k_ + i) * n_;
      for (Index first = 0; first < n_; first += size) {
        const double factor = factors.of(row / size, i / size, first / size);
        if (factor == 0) continue;
        const double a = factor * a_[(picks.a * m_ + row) * k_ + i];
        for (Index column = first, last = std::min(first + size, n_); column < last; ++column) {
          sums[column] += a * b[column];
          magnitudes[column] += std::abs(a * b[column]);
        }
        ++terms[first / size];
      }
      if (b_errors_.empty()) continue;
      const double a = std::abs(a_[(picks.a * m_ + row) * k_ + i]);
      const double* errors = b_errors_.data() + (picks.b * k_ + i) * n_;
      for (Index column = 0; column < n_; ++column) errors_of_b[column] += a * errors[column];
    }
    for (Index column = 0; column < n_; ++column) {
      const double addend =
          c_.empty() ? 0 : beta * c_[picks.c * c_matrix_size_ + c_positions_[row * n_ + column]];
      const double value = activate(activation, alpha * sums[column] + addend);
      const double error = unit * (std::abs(alpha) * magnitudes[column] + std::abs(addend)) +
                           factors.absolute_error * terms[column / size] + errors_of_b[column];
      values_.push_back(value);
      tolerances_.push_back(
          std::isinf(error) ? 0 : error + spacing(out_dtype_, std::abs(value) + error) / 2);
    }
  }
}

void Expected::add_constant(double value) {
  values_.insert(values_.end(), m_ * n_, value);
  tolerances_.resize(values_.size());
}

void Expected::poison(Array& out) const {
  if (std::ranges::any_of(values_, [](double x) { return std::isnan(x); })) return out.fill(4096);
  out.set({});
}

void Expected::compare(const Array& out, const std::string& description) const {
  const std::vector<double> results = out.values();
  CHECK(results.size() == values_.size());
  for (Index i = 0; i < std::ssize(results); ++i) {
    if (results[i] == values_[i] || std::abs(results[i] - values_[i]) <= tolerances_[i]) continue;
    if (std::isnan(results[i]) && std::isnan(values_[i])) continue;
    std::ostringstream text;
    text.precision(9);
    text << "matrix " << i / n_ / m_ << ", row " << i / n_ % m_ << ", column " << i % n_ << " is "
         << results[i] << ", not " << values_[i] << description;
    fail(text.str());
  }
}

}  // namespace wootz::test
