#include "operators/gather_case.h"

#include <algorithm>
#include <cmath>

#include "check.h"
#include "wootz/error.h"

namespace wootz::test {
namespace {

bool holds(DType dtype, Index value) {
  const int bits = std::min<int>(8 * size_of(dtype), 63);
  if (dtype >= DType::uint8) return value >= 0 && value >> bits == 0;
  return dtype == DType::int64 || value >> (bits - 1) == 0 || value >> (bits - 1) == -1;
}

/// Gives an operand a batch of its own, and returns indices into it.
IntegerInput select_from(Random& random, Layout& operand, const Dims& index_shape) {
  Dims batch;
  for (Index rank = random.pick({0, 1, 1, 1, 2}); rank > 0; --rank) {
    batch.push_back(random.between(1, 3));
  }
  Dims matrix = operand.shape;
  while (matrix.size() > 2) matrix.erase(0);
  while (matrix.size() < 2) matrix = joined({1}, matrix);
  operand = random_layout(random, operand.dtype, joined(batch, matrix), true);
  const Index lowest = random.one_in(4) ? -1 : 0;
  std::vector<Index> values(element_count(index_shape));
  for (Index& value : values) value = random.between(lowest, element_count(batch) - 1);
  return random_integer_input(random, index_shape, values);
}

constexpr Index out_of_range = -2;

/// For each result, the position of an operand's matrix, or -1, or `out_of_range`.
std::vector<Index> picked_matrices(const Layout& operand,
                                   const std::optional<IntegerInput>& indices, const Dims& batch) {
  const Dims own = batch_of(operand.shape);
  if (!indices) return broadcast_positions(own, batch);
  const Index lowest = indices->layout.dtype >= DType::uint8 ? 0 : -1;
  std::vector<Index> picks = broadcast_positions(indices->layout.shape, batch);
  for (Index& pick : picks) {
    pick = indices->values[pick];
    if (pick < lowest || pick >= element_count(own)) pick = out_of_range;
  }
  return picks;
}

void upload(const std::optional<IntegerInput>& input, std::optional<Array>& array) {
  if (input) array.emplace(input->layout).set_integers(input->values);
}

std::string describe_indices(const char* name, const std::optional<IntegerInput>& indices) {
  return indices ? describe(name, indices->layout) : "";
}

}  // namespace

IntegerInput random_integer_input(Random& random, const Dims& shape, std::vector<Index> values) {
  using enum DType;
  while (true) {
    const DType dtype = random.pick({int8, int16, int32, int64, uint8, uint16, uint32, uint64});
    if (std::ranges::all_of(values, [&](Index value) { return holds(dtype, value); })) {
      return {random_layout(random, dtype, shape, false), std::move(values)};
    }
  }
}

GatherCase random_gather_case(Random& random, Index work) {
  GemmSize size;
  do {
    size = random_size(random, work / 4);
    if (random.one_in(2)) (random.one_in(4) ? size.n : size.m) = random.pick({1, 1, 1, 2, 5});
    if (random.one_in(2) && size.batch.size() < 3) size.batch.push_back(random.between(2, 90));
  } while (work_of(size) > work);
  return random_gather_case(random, size);
}

GatherCase random_gather_case(Random& random, const GemmSize& size) {
  GatherCase call{random_case(random, size)};
  GemmCase& gemm = call.gemm;
  const Index selected = random.between(1, gemm.c && !gemm.out_is_c ? 7 : 3);
  // The indices take over the operand's batch shape, so that the result keeps its own.
  const auto select = [&](Layout& operand) {
    return select_from(random, operand, batch_of(operand.shape));
  };
  if ((selected & 1) != 0) call.lhs_indices = select(gemm.a);
  if ((selected & 2) != 0) call.rhs_indices = select(gemm.b);
  if ((selected & 4) != 0 && gemm.c) call.c_indices = select(*gemm.c);
  return call;
}

GatherCase expert_case(const ExpertLayer& layer) {
  const auto& [experts, top_k, n, k, routes, dtype, weight_order, is_second, has_bias] = layer;
  const Index tokens = std::ssize(routes) / top_k;
  const Dims weight_strides = weight_order == 'T' ? Dims{n * k, 1, k} : Dims{n * k, n, 1};
  GatherCase call{.gemm = {.a = {dtype, {tokens, is_second ? top_k : 1, 1, k}, {}, 64},
                           .b = {dtype, {experts, k, n}, weight_strides, 64},
                           .out = {dtype, {tokens, top_k, 1, n}, {}, 64}},
                  .rhs_indices = IntegerInput{{DType::int64, {tokens, top_k}}, routes}};
  if (has_bias) {
    call.gemm.c = Layout{dtype, {experts, 1, n}, {}, 64};
    call.gemm.options.activation = Activation::silu;
    call.c_indices = call.rhs_indices;
  }
  return call;
}

std::vector<Index> random_routes(Random& random, Index count, Index experts) {
  std::vector<Index> routes(count);
  for (Index& route : routes) route = random.between(0, random.between(experts / 2, experts - 1));
  return routes;
}

std::vector<Index> sorted_routes(const std::vector<Index>& counts) {
  std::vector<Index> routes;
  for (Index expert = 0; expert < std::ssize(counts); ++expert) {
    routes.insert(routes.end(), counts[expert], expert);
  }
  return routes;
}

PreparedGather::PreparedGather(Random& random, const GatherCase& call,
                               const std::optional<KnownWeights>& weights)
    : call_(call),
      operands_(random, call.gemm, {}, weights.value_or(KnownWeights{})),
      op_(weights ? weights->op + ": " : "gather_mm: ") {
  if (weights) operands_.expected.allow_errors_of_b(weights->errors);
  upload(call.lhs_indices, lhs_indices_);
  upload(call.rhs_indices, rhs_indices_);
  upload(call.c_indices, c_indices_);
  const Dims batch = batch_of(call.gemm.out.shape);
  const auto a = picked_matrices(call.gemm.a, call.lhs_indices, batch);
  const auto b = picked_matrices(call.gemm.b, call.rhs_indices, batch);
  const auto c = picked_matrices(call.gemm.c.value_or(Layout{}), call.c_indices, batch);
  const Index k = call.gemm.a.shape[call.gemm.a.shape.size() - 1];
  const BlockFactors factors{.relative_error = weights ? weights->relative_error : 0};
  for (std::size_t i = 0; i < a.size(); ++i) {
    const Index lowest = std::min({a[i], b[i], c[i]});
    has_bad_index_ |= lowest == out_of_range;
    if (lowest >= 0) {
      operands_.expected.add_product({a[i], b[i], c[i]}, 0, k, factors);
    } else {
      operands_.expected.add_constant(lowest == out_of_range ? NAN : 0);
    }
  }
}

void PreparedGather::visit(const GatherRunner& run) const {
  const auto [alpha, beta, activation, precision, epilogue] = call_.gemm.options;
  run(operands_.a, operands_.b, operands_.out,
      {.lhs_indices = view_of(lhs_indices_),
       .rhs_indices = view_of(rhs_indices_),
       .c = operands_.c != nullptr ? std::optional(ConstView(*operands_.c)) : std::nullopt,
       .c_indices = view_of(c_indices_),
       .alpha = alpha,
       .beta = beta,
       .activation = activation,
       .precision = precision});
}

void PreparedGather::check(const GatherRunner& run, const std::string& label) {
  operands_.reset_out();
  if (has_bad_index_ && !on_gpu()) {
    const std::vector<double> before = operands_.out.values();
    CHECK(thrown_message<IndexError>([&] { visit(run); }).starts_with(op_));
    CHECK(operands_.out.values() == before);
    return;
  }
  visit(run);
  operands_.expected.compare(
      operands_.out, describe(call_.gemm) + describe_indices("lhs_indices", call_.lhs_indices) +
                         describe_indices("rhs_indices", call_.rhs_indices) +
                         describe_indices("c_indices", call_.c_indices) + "\n  " + label);
}

void run_gather_mm(const ConstView& a, const ConstView& b, const View& out,
                   const GatherMmOptions& options) {
  gather_mm(a, b, out, options);
}

}  // namespace wootz::test
