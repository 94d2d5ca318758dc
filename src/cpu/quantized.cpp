#include "cpu/quantized.h"

#include "cpu/coded_operand.h"
#include "cpu/gather.h"
#include "cpu/gemm.h"
#include "cpu/plan.h"
#include "cpu/threads.h"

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

}  // namespace

void quantize(const CodingProblem& problem, const Machine& machine) {
  run_coding(problem, machine, 1, machine.isa.kernels->coding->quantize);
}

void dequantize(const CodingProblem& problem, const Machine& machine) {
  run_coding(problem, machine, 0.25, machine.isa.kernels->coding->dequantize);
}

void quantized_matmul(const QuantizedProblem& problem, const Machine& machine) {
  GemmProblem product = problem.product.gemm;
  const CodedOperand coded{problem.weights, problem.packs_k, product.b.batch_strides};
  // They count matrices, and no loop may add them to an address.
  for (int axis = 0; axis < product.batch.size(); ++axis) product.b.batch_strides[axis] = 0;
  if (!problem.is_gathered())
    return product.k > 0 ? gemm(product, coded, machine) : gemm(product, machine);
  grouped_gemm(product, pick_members(problem.product, {"gather_qmm", "x", "w"}, false), machine,
               &coded);
}

}  // namespace wootz::detail::cpu
