#include "cpu/quantized.h"

#include "cpu/coded_operand.h"
#include "cpu/gather.h"
#include "cpu/gemm.h"
#include "cpu/plan.h"
#include "cpu/threads.h"
#include "ops/scaled_operand.h"

namespace wootz::detail::cpu {
namespace {

/// Shares out blocks of the matrices among the threads.
void run_coding(const CodingProblem& problem, const Machine& machine, double cycles_per_code,
                void (*kernel)(const Block&, const CodedBlock&, Index, Index)) {
  constexpr Index task_codes = 1 << 16;
  const CodedMatrices& coded = problem.coded;
  const Index width = std::min(coded.columns, task_codes);
  const Index height = std::min(coded.rows, task_codes / width);
  const Extents grid{ceil_div(coded.rows, height), ceil_div(coded.columns, width)};
  const Index tasks = element_count(coded.batch) * grid.m * grid.n;
  const int workers = useful_workers(cycles_per_code * tasks * height * width, machine);
  parallel_for(tasks, std::min<Index>(workers, tasks), [&](Index task, int /*worker*/) {
    const Index column = take_coordinate(task, grid.n) * width;
    const Index row = take_coordinate(task, grid.m) * height;
    const Index matrix = offset_of(coded.batch, problem.plain.batch_strides, task);
    kernel(corner_of(problem.plain).moved(matrix).at(row, column),
           coded_matrix(coded, task).at(row, column), std::min(height, coded.rows - row),
           std::min(width, coded.columns - column));
  });
}

constexpr GatherNames scaled_names{"scaled_mm", "a", "b"};

/// Takes away batch strides that count matrices, since no loop may add them to an address.
Dims take_positions(Matrices& operand) {
  const Dims positions = operand.batch_strides;
  for (int axis = 0; axis < positions.size(); ++axis) operand.batch_strides[axis] = 0;
  return positions;
}

void run_dense(const GemmProblem& product, const CodedOperand& coded, const Machine& machine) {
  product.k > 0 ? gemm(product, coded, machine) : gemm(product, machine);
}

}  // namespace

void quantize(const CodingProblem& problem, const Machine& machine) {
  run_coding(problem, machine, 1, machine.isa.kernels->coding->quantize);
}

void dequantize(const CodingProblem& problem, const Machine& machine) {
  run_coding(problem, machine, 0.25, machine.isa.kernels->coding->dequantize);
}

void quantized_matmul(const QuantizedProblem& problem, const Machine& machine) {
  GemmProblem product = problem.product.gemm;
  const bool turns = problem.packs_k && has_contiguous_columns(problem.weights);
  const CodedOperand coded{turns ? transposed(problem.weights) : problem.weights,
                           problem.packs_k && !turns, take_positions(product.b)};
  if (!problem.is_gathered()) return run_dense(product, coded, machine);
  const bool has_bytes = problem.weights.words.dtype == DType::float8_e4m3fn;
  const GatherNames names = has_bytes ? scaled_names : GatherNames{"gather_qmm", "x", "w"};
  grouped_gemm(product, pick_members(problem.product, names, false), machine, &coded);
}

void scaled_mm(const ScaledProblem& problem, const Machine& machine) {
  GemmProblem product = problem.product.gemm;
  const CodedMatrices& a = problem.a;
  const CodedOperand lhs{a, true, take_positions(product.a)};
  // The planner and the prefetches follow the codes.
  product.a = {a.words.data, a.words.dtype, a.words.row_stride, a.words.column_stride,
               product.a.batch_strides};
  const bool turns = has_contiguous_columns(problem.b);
  const CodedOperand coded{turns ? transposed(problem.b) : problem.b, !turns,
                           take_positions(product.b), &lhs};
  if (!problem.is_gathered()) return run_dense(product, coded, machine);
  std::vector<Member> members = pick_members(problem.product, scaled_names, false);
  for (Member& member : members) {
    if (member.k == 0) continue;
    const Index position = member.offsets.a;
    member.offsets.a = offset_of(a.batch, a.words.batch_strides, position);
    member.offsets.a_scales = offset_of(a.batch, a.scales.batch_strides, position);
  }
  grouped_gemm(product, std::move(members), machine, &coded);
}

}  // namespace wootz::detail::cpu
