#include "operators/segmented_case.h"

#include <algorithm>

namespace wootz::test {
namespace {

std::vector<Index> clipped_bounds(const SegmentedCase& call) {
  const Index k = call.gemm.a.shape[1];
  const bool is_unsigned = call.segments.layout.dtype >= DType::uint8;
  std::vector<Index> bounds = call.segments.values;
  for (Index& bound : bounds) bound = bound < 0 && is_unsigned ? k : std::clamp<Index>(bound, 0, k);
  return bounds;
}

std::vector<bool> nan_steps(const SegmentedCase& call) {
  std::vector<bool> steps(call.gemm.a.shape[1], true);
  const std::vector<Index> bounds = clipped_bounds(call);
  for (std::size_t i = 0; i < bounds.size(); i += 2) {
    for (Index step = bounds[i]; step < bounds[i + 1]; ++step) steps[step] = false;
  }
  for (const Index step : call.more_nan_steps) steps[step] = true;
  return steps;
}

}  // namespace

SegmentedCase random_segmented_case(Random& random, Index work) {
  GemmSize size = random_size(random, work / 3);
  const Dims batch = size.batch.empty() && !random.one_in(4) ? Dims{3} : size.batch;
  size.batch = {};
  GemmCase gemm = random_case(random, size);
  gemm = {gemm.a, gemm.b,
          random_layout(random, gemm.out.dtype, joined(batch, gemm.out.shape), false)};

  const Index margin = random.one_in(3) ? size.k / 4 + 2 : 0;
  std::vector<Index> bounds;
  for (Index count = element_count(batch); count > 0; --count) {
    const Index begin = random.between(-margin, size.k + margin);
    const Index end = random.between(-margin, size.k + margin);
    const bool keeps_order = random.one_in(5);
    bounds.push_back(keeps_order ? begin : std::min(begin, end));
    bounds.push_back(keeps_order ? end : std::max(begin, end));
  }
  return {gemm, random_integer_input(random, joined(batch, {2}), bounds)};
}

SegmentedCase dense_segmented_case(const GemmSize& size, DType dtype, const std::string& order,
                                   const std::vector<Index>& bounds) {
  const Index count = std::ssize(bounds) / 2;
  GemmCase gemm = dense_case(size, dtype, order);
  gemm.out = {dtype, {count, size.m, size.n}, {}, 64};
  return {gemm, {{DType::int32, {count, 2}}, bounds}};
}

std::vector<Index> consecutive_bounds(const std::vector<Index>& lengths) {
  std::vector<Index> bounds;
  Index end = 0;
  for (const Index length : lengths) {
    bounds.push_back(end);
    bounds.push_back(end += length);
  }
  return bounds;
}

PreparedSegmented::PreparedSegmented(Random& random, const SegmentedCase& call)
    : call_(call), operands_(random, call.gemm, nan_steps(call)), segments_(call.segments.layout) {
  segments_.set_integers(call.segments.values);
  const std::vector<Index> bounds = clipped_bounds(call);
  for (std::size_t i = 0; i < bounds.size(); i += 2) {
    operands_.expected.add_product({}, bounds[i], bounds[i + 1]);
  }
}

void PreparedSegmented::visit(const SegmentedRunner& run) const {
  run(operands_.a, operands_.b, segments_, operands_.out, {call_.gemm.options.precision});
}

void PreparedSegmented::check(const SegmentedRunner& run, const std::string& label) {
  operands_.reset_out();
  visit(run);
  std::string description = describe(call_.gemm) + describe("segments", call_.segments.layout);
  for (const Index bound : call_.segments.values) {
    if (description.size() < 600) description.append(" ").append(std::to_string(bound));
  }
  operands_.expected.compare(operands_.out, description + "\n  " + label);
}

void run_segmented_mm(const ConstView& a, const ConstView& b, const ConstView& segments,
                      const View& out, const SegmentedMmOptions& options) {
  segmented_mm(a, b, segments, out, options);
}

}  // namespace wootz::test
