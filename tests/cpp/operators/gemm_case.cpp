#include "operators/gemm_case.h"

#include <cmath>
#include <sstream>

namespace wootz::test {
namespace {

Index random_extent(Random& random) {
  if (random.one_in(3)) return random.between(1, 13);
  const Index edge = random.pick({4, 6, 8, 12, 16, 32, 48, 64, 128, 256}) * random.between(1, 3);
  return edge + random.between(-1, 1);
}

/// `run` elements in a row, in row-major order, belong to each step.
void spoil_steps(Array& operand, const std::vector<bool>& nan_steps, Index run) {
  std::vector<double> values = operand.values();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (nan_steps[i / run % nan_steps.size()]) values[i] = NAN;
  }
  operand.set(values);
}

void add_special_values(Random& random, Array& operand) {
  std::vector<double> values = operand.values();
  for (Index count = values.empty() ? 0 : random.between(0, 4); count > 0; --count) {
    values[random.between(0, std::ssize(values) - 1)] =
        random.pick({INFINITY, -INFINITY, NAN, -0.0F});
  }
  operand.set(values);
}

}  // namespace

Dims random_broadcast(Random& random, Dims shape) {
  while (!shape.empty() && random.one_in(4)) shape.erase(0);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (random.one_in(4)) shape[axis] = 1;
  }
  return shape;
}

std::string describe(const char* name, const Layout& layout) {
  std::ostringstream text;
  text << "\n  " << name << ": " << to_string(layout.dtype) << ' ' << to_string(layout.shape)
       << ", strides " << to_string(layout.strides) << ", guard " << layout.guard;
  return text.str();
}

std::string describe(const GemmCase& call) {
  std::ostringstream text;
  text << describe("a", call.a) << describe("b", call.b);
  if (call.c) text << describe(call.out_is_c ? "c (out itself)" : "c", *call.c);
  text << describe("out", call.out) << "\n  alpha " << call.options.alpha << ", beta "
       << call.options.beta << ", activation " << static_cast<int>(call.options.activation);
  return text.str();
}

// Preparing and checking an element costs as much as dozens of multiplications.
Index work_of(const GemmSize& size) {
  const auto& [m, n, k, batch] = size;
  return element_count(batch) * (m * n * k + 30 * (m * n + m * k + k * n));
}

GemmSize random_size(Random& random, Index work) {
  while (true) {
    GemmSize size{random_extent(random), random_extent(random), random_extent(random)};
    if (random.one_in(8)) size.k = size.k * 17;
    if (random.one_in(40)) size.k = 0;
    while (size.batch.size() < 3 && random.one_in(3)) size.batch.push_back(random.between(1, 4));
    if (work_of(size) <= work) return size;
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

Operands::Operands(Random& random, const GemmCase& call, const std::vector<bool>& nan_steps,
                   const KnownWeights& known)
    : a(call.a),
      b(call.b),
      out(call.out),
      separate_c(call.c.value_or(Layout{})),
      c(call.out_is_c ? &out
        : call.c      ? &separate_c
                      : nullptr),
      expected(fill(random, call, nan_steps, known)) {}

Expected Operands::fill(Random& random, const GemmCase& call, const std::vector<bool>& nan_steps,
                        const KnownWeights& known) {
  for (Array* input : {&a, &b, call.out_is_c ? &out : &separate_c}) input->randomize(random);
  if (call.out_is_c) c_values = out.values();
  if (call.has_special_values) {
    for (Array* operand : {&a, &b}) add_special_values(random, *operand);
  }
  if (!known.a_values.empty()) a.set(known.a_values);
  if (!known.values.empty()) b.set(known.values);
  if (!nan_steps.empty()) {
    spoil_steps(a, nan_steps, 1);
    spoil_steps(b, nan_steps, call.b.shape[call.b.shape.size() - 1]);
  }
  return {c, a, b, call.out.dtype, call.options};
}

void Operands::reset_out() {
  if (c == &out) return out.set(c_values);
  expected.poison(out);
}

PreparedCase::PreparedCase(Random& random, const GemmCase& call)
    : call_(call), operands_(random, call) {
  const auto positions = [&](const Layout& operand) {
    return broadcast_positions(batch_of(operand.shape), batch_of(call.out.shape));
  };
  const auto a = positions(call.a);
  const auto b = positions(call.b);
  const auto c = positions(call.c.value_or(Layout{}));
  for (std::size_t i = 0; i < a.size(); ++i) operands_.expected.add_product({a[i], b[i], c[i]});
}

void PreparedCase::visit(const GemmRunner& run) const {
  const ConstView c = operands_.c != nullptr ? *operands_.c : ConstView{};
  run(call_.c ? &c : nullptr, operands_.a, operands_.b, operands_.out, call_.options);
}

void PreparedCase::check(const GemmRunner& run, const std::string& label) {
  operands_.reset_out();
  visit(run);
  operands_.expected.compare(operands_.out, describe(call_) + "\n  " + label);
}

}  // namespace wootz::test
