#include "cpu/quantize_fp8.h"

#include <utility>
#include <vector>

#include "cpu/plan.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

constexpr Index fp8_task_elements = 1 << 16;

/// Vectors run along the rows, so those should be the contiguous axis of `x`.
Fp8Problem along_contiguous_axis(Fp8Problem p) {
  if (p.columns > 1 && (p.x.row_stride != 1 || p.x.column_stride == 1)) return p;
  std::swap(p.rows, p.columns);
  std::swap(p.block_rows, p.block_columns);
  for (Matrices* array : {&p.x, &p.codes, &p.scales}) *array = array->transposed();
  return p;
}

/// Cuts the matrices into a task's worth of whole units. It refers to the problem.
class Fp8Patches {
 public:
  Fp8Patches(const Fp8Problem& p, Index unit_rows, Index unit_columns) : p_(p) {
    if (p.codes.column_stride != 1) unit_rows = std::max(unit_rows, fp8_transposed_rows);
    const Index wanted = p.block_columns == 1 ? most_fp8_columns : fp8_task_elements / unit_rows;
    width_ = std::min(p.columns, round_up(std::max<Index>(wanted, 1), unit_columns));
    height_ = std::min(p.rows, round_up(ceil_div(fp8_task_elements, width_), unit_rows));
    grid_ = {ceil_div(p.rows, height_), ceil_div(p.columns, width_)};
  }

  Index per_matrix() const { return grid_.m * grid_.n; }
  Index count() const { return element_count(p_.batch) * per_matrix(); }

  /// Calls `body(patch, index)` for each of them.
  template <class Body>
  void share(const Machine& machine, const Body& body) const {
    const int workers = useful_workers(0.25 * count() * height_ * width_, machine);
    parallel_for(count(), std::min<Index>(workers, count()),
                 [&](Index task, int /*worker*/) { body(at(task), task); });
  }

  Fp8Patch at(Index index) const {
    const Index column = take_coordinate(index, grid_.n) * width_;
    const Index row = take_coordinate(index, grid_.m) * height_;
    const auto matrix = [&](const Matrices& array) {
      return corner_of(array).moved(offset_of(p_.batch, array.batch_strides, index));
    };
    return {matrix(p_.x).at(row, column),
            matrix(p_.codes).at(row, column),
            matrix(p_.scales).at(row / p_.block_rows, column / p_.block_columns),
            std::min(height_, p_.rows - row),
            std::min(width_, p_.columns - column),
            p_.block_rows,
            p_.block_columns,
            grid_.n > 1 ? width_ * p_.x.column_stride : height_ * p_.x.row_stride};
  }

 private:
  const Fp8Problem& p_;
  Index height_, width_;
  Extents grid_;
};

/// For matrices that are one block each, and too large for one task.
void quantize_in_two_passes(const Fp8Problem& p, const Machine& machine) {
  const CodingKernels& kernels = *machine.isa.kernels->coding;
  const Fp8Patches parts(p, 1, 1);
  const Index count = parts.per_matrix();
  std::vector<float> largest(parts.count());
  parts.share(machine,
              [&](const Fp8Patch& part, Index i) { largest[i] = kernels.measure_fp8_part(part); });
  for (auto first = largest.begin(); first != largest.end(); first += count) {
    *first = *std::max_element(first, first + count);
  }
  parts.share(machine, [&](const Fp8Patch& part, Index i) {
    const float scale = kernels.encode_fp8_part(part, largest[i - i % count]);
    if (i % count == 0) *static_cast<float*>(part.scales.data) = scale;
  });
}

}  // namespace

void quantize_fp8(const Fp8Problem& problem, const Machine& machine) {
  const Fp8Problem p = along_contiguous_axis(problem);
  if (p.block_rows == p.rows && p.block_columns == p.columns &&
      p.rows * p.columns > fp8_task_elements) {
    return quantize_in_two_passes(p, machine);
  }
  Fp8Patches(p, p.block_rows, p.block_columns).share(machine, [&](const Fp8Patch& patch, Index) {
    machine.isa.kernels->coding->quantize_fp8(patch);
  });
}

}  // namespace wootz::detail::cpu
