#include "operators/gemm_case.h"

#include <cmath>
#include <numbers>
#include <sstream>

#include "check.h"

namespace wootz::test {
namespace {

Index random_extent(Random& random) {
  if (random.one_in(3)) return random.between(1, 13);
  const Index edge = random.pick({4, 6, 8, 12, 16, 32, 48, 64, 128, 256}) * random.between(1, 3);
  return edge + random.between(-1, 1);
}

/// Drops some leading axes of `shape`, and shrinks some others to 1.
Dims random_broadcast(Random& random, Dims shape) {
  while (!shape.empty() && random.one_in(4)) shape.erase(0);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (random.one_in(4)) shape[axis] = 1;
  }
  return shape;
}

/// For each index of `shape`, the row-major position in an array that is broadcast to it.
std::vector<Index> broadcast_positions(const Dims& from, const Dims& shape) {
  const Dims dense = row_major_strides(from);
  Dims strides;
  for (int axis = from.size() - shape.size(); axis < from.size(); ++axis) {
    strides.push_back(axis < 0 || from[axis] == 1 ? 0 : dense[axis]);
  }
  return all_offsets(shape, strides);
}

Dims batch_of(const Layout& matrices) {
  return Dims(std::span(matrices.shape.begin(), matrices.shape.size() - 2));
}

struct Expected {
  double value = 0;
  /// The sum of the terms' absolute values, which rounding errors scale with.
  double magnitude = 0;
};

std::vector<Expected> reference_product(const GemmCase& call, const std::vector<double>& a,
                                        const std::vector<double>& b) {
  const Dims batch = batch_of(call.out);
  const Index m = call.out.shape[batch.size()];
  const Index n = call.out.shape[batch.size() + 1];
  const Index k = call.a.shape[call.a.shape.size() - 1];
  const auto a_matrices = broadcast_positions(batch_of(call.a), batch);
  const auto b_matrices = broadcast_positions(batch_of(call.b), batch);
  std::vector<Expected> product(element_count(call.out.shape));
  for (Index row = 0; row < element_count(batch) * m; ++row) {
    const double* a_row = a.data() + (a_matrices[row / m] * m + row % m) * k;
    const double* b_matrix = b.data() + b_matrices[row / m] * k * n;
    Expected* sums = product.data() + row * n;
    for (Index i = 0; i < k; ++i) {
      for (Index column = 0; column < n; ++column) {
        const double term = a_row[i] * b_matrix[i * n + column];
        sums[column].value += term;
        sums[column].magnitude += std::abs(term);
      }
    }
  }
  return product;
}

std::string describe(const GemmCase& call) {
  std::ostringstream text;
  const auto add = [&](const char* name, const Layout& layout) {
    text << "\n  " << name << ": " << to_string(layout.dtype) << ' ' << to_string(layout.shape)
         << ", strides " << to_string(layout.strides) << ", guard " << layout.guard;
  };
  add("a", call.a);
  add("b", call.b);
  if (call.c) add(call.out_is_c ? "c (out itself)" : "c", *call.c);
  add("out", call.out);
  text << "\n  alpha " << call.options.alpha << ", beta " << call.options.beta << ", activation "
       << static_cast<int>(call.options.activation);
  return text.str();
}

}  // namespace

GemmSize random_size(Random& random, Index work) {
  while (true) {
    GemmSize size{random_extent(random), random_extent(random), random_extent(random)};
    if (random.one_in(8)) size.k = size.k * 17;
    if (random.one_in(40)) size.k = 0;
    while (size.batch.size() < 3 && random.one_in(3)) size.batch.push_back(random.between(1, 4));
    // Preparing and checking an element costs as much as dozens of multiplications.
    const auto& [m, n, k, batch] = size;
    if (element_count(batch) * (m * n * k + 30 * (m * n + m * k + k * n)) <= work) return size;
  }
}

GemmCase random_case(Random& random, const GemmSize& size) {
  const auto any_type = [&] {
    return random.pick({DType::float32, DType::float16, DType::bfloat16});
  };
  const DType usual = any_type();
  const auto layout = [&](const Dims& shape, bool is_input) {
    const DType dtype = random.one_in(5) ? any_type() : usual;
    return random_layout(random, dtype, shape, is_input);
  };
  Dims a_batch = size.batch;
  Dims b_batch = random_broadcast(random, size.batch);
  if (random.one_in(2)) std::swap(a_batch, b_batch);
  GemmCase call{layout(joined(a_batch, {size.m, size.k}), true),
                layout(joined(b_batch, {size.k, size.n}), true),
                layout(joined(size.batch, {size.m, size.n}), false)};
  if (random.one_in(3)) return call;
  call.out_is_c = random.one_in(4);
  call.c = call.out_is_c ? call.out : layout(random_broadcast(random, call.out.shape), true);
  call.options = {random.pick({1.0F, 0.5F, -1.25F}), random.pick({1.0F, 1.0F, -2.0F, 0.0F}),
                  static_cast<Activation>(random.between(0, 4))};
  return call;
}

GemmCase dense_case(const GemmSize& size, DType dtype, const std::string& order) {
  const auto layout = [&](Index rows, Index columns, char letter) {
    const Dims shape = joined(size.batch, {rows, columns});
    Layout result{dtype, shape, row_major_strides(shape), 64};
    if (letter == 'T') {
      result.strides[shape.size() - 2] = 1;
      result.strides[shape.size() - 1] = rows;
    }
    return result;
  };
  return {layout(size.m, size.k, order[0]), layout(size.k, size.n, order[1]),
          layout(size.m, size.n, 'N')};
}

void run_public_operator(const ConstView* c, const ConstView& a, const ConstView& b,
                         const View& out, const AddmmOptions& options) {
  if (c == nullptr) return matmul(a, b, out);
  addmm(*c, a, b, out, options);
}

PreparedCase::PreparedCase(Random& random, const GemmCase& call)
    : call_(call), a_(call.a), b_(call.b), out_(call.out), separate_c_(call.c.value_or(Layout{})) {
  Array& c = call.out_is_c ? out_ : separate_c_;
  for (Array* input : {&a_, &b_, &c}) input->randomize(random);
  c_values_ = c.values();
  const std::vector<Index> c_positions = broadcast_positions(ConstView(c).shape, call.out.shape);
  const std::vector<Expected> product = reference_product(call, a_.values(), b_.values());
  const auto [alpha, beta, activation, precision] = call.options;
  double unit = precision == Precision::tf32 ? 0x1p-10 : 0x1p-20;
  // The rounding errors of equal terms add up, where others cancel.
  const ConstView a = a_;
  const ConstView b = b_;
  if (a.strides[a.shape.size() - 1] == 0 && b.strides[b.shape.size() - 2] == 0) {
    unit += 0x1p-24 * static_cast<double>(a.shape[a.shape.size() - 1]);
  }
  for (std::size_t i = 0; i < product.size(); ++i) {
    const double addend = call.c ? beta * c_values_[c_positions[i]] : 0;
    const double expected = activate(activation, alpha * product[i].value + addend);
    const double sum_error = unit * (std::abs(alpha) * product[i].magnitude + std::abs(addend));
    expected_.push_back(expected);
    tolerances_.push_back(sum_error + spacing(call.out.dtype, std::abs(expected) + sum_error) / 2);
  }
}

void PreparedCase::visit(const GemmRunner& run) const {
  const ConstView c = call_.out_is_c ? out_ : separate_c_;
  run(call_.c ? &c : nullptr, a_, b_, out_, call_.options);
}

void PreparedCase::check(const GemmRunner& run, const std::string& label) {
  out_.set(call_.out_is_c ? c_values_ : std::vector<double>{});
  visit(run);
  const std::vector<double> results = out_.values();
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (std::abs(results[i] - expected_[i]) <= tolerances_[i]) continue;
    std::ostringstream text;
    text.precision(9);
    text << "element " << i << " is " << results[i] << ", not " << expected_[i] << describe(call_)
         << "\n  " << label;
    fail(text.str());
  }
}

double activate(Activation activation, double x) {
  if (activation == Activation::none || std::isnan(x)) return x;
  if (activation == Activation::relu || std::isinf(x)) return std::max(x, 0.0);
  if (activation == Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

}  // namespace wootz::test
