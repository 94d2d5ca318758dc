// Turns indices and segments into groups of results.

#include "cpu/gather.h"

#include <utility>

#include "cpu/grouped.h"
#include "cpu/integers.h"
#include "cpu/scheduler.h"
#include "ops/checks.h"

namespace wootz::detail::cpu {
namespace {

Index read(const Integers& integers, Index offset) {
  return read_integer(integers.data, integers.dtype, offset);
}

/// Finds the matrix that an operand gives to each result.
struct Picker {
  const Matrices& operand;
  const std::optional<Selection>& selection;
  const char* op;
  const char* name;
  const char* indices_name;
  Index count = selection ? selection->count() : 0;

  /// In elements. Empty for an index of -1.
  std::optional<Index> offset(const Dims& batch, Index result) const {
    if (!selection) return offset_of(batch, operand.batch_strides, result);
    const Integers& indices = selection->indices;
    const Index index = read(indices, offset_of(batch, indices.strides, result));
    if (index == -1) return std::nullopt;
    if (index < 0 || index >= count) refuse(index);
    return offset_of(selection->shape, selection->strides, index);
  }

  [[noreturn]] void refuse(Index index) const {
    using std::to_string;
    const std::string value = describe_integer(index);
    const std::string range = count > 0 ? "0 to " + to_string(count - 1) + ", or " : "";
    Checks(op).fail<IndexError>(indices_name + (" holds " + value) + ", but " + name + " has " +
                                to_string(count) + (count == 1 ? " matrix" : " matrices") +
                                "; use " + range + "-1 for a result of zeros");
  }
};

/// Groups stack the rows of A, so a result of a few columns is computed as its transpose.
bool is_better_transposed(const GemmProblem& problem) {
  return problem.n < problem.m && problem.n < strip_rows;
}

}  // namespace

std::vector<Member> pick_members(const GatherProblem& problem, const GatherNames& names,
                                 bool transposes) {
  const GemmProblem& gemm = problem.gemm;
  const Picker a_picker{gemm.a, problem.a, names.op, names.a, "lhs_indices"};
  const Picker b_picker{gemm.b, problem.b, names.op, names.b, "rhs_indices"};
  const Picker c_picker{gemm.c, problem.c, names.op, "c", "c_indices"};
  std::vector<Member> members(gemm.batch_count());
  for (Index result = 0; result < std::ssize(members); ++result) {
    auto a = a_picker.offset(gemm.batch, result);
    auto b = b_picker.offset(gemm.batch, result);
    const auto c = c_picker.offset(gemm.batch, result);
    const Index out = offset_of(gemm.batch, gemm.out.batch_strides, result);
    if (transposes) std::swap(a, b);
    members[result] =
        a && b && c ? Member{{*a, gemm.has_c() ? *c : 0, out}, *b, gemm.k} : Member::zero(out);
  }
  return members;
}

void gather_mm(const GatherProblem& problem, const Machine& machine) {
  const GemmProblem& gemm = problem.gemm;
  const bool transposes = is_better_transposed(gemm);
  grouped_gemm(transposes ? gemm.transposed() : gemm,
               pick_members(problem, {"gather_mm", "a", "b"}, transposes), machine);
}

void segmented_mm(const SegmentedProblem& problem, const Machine& machine) {
  const GemmProblem gemm =
      is_better_transposed(problem.gemm) ? problem.gemm.transposed() : problem.gemm;
  std::vector<Member> members(gemm.batch_count());
  for (Index result = 0; result < std::ssize(members); ++result) {
    const Index pair = offset_of(gemm.batch, problem.begins.strides, result);
    const Index begin = std::clamp<Index>(read(problem.begins, pair), 0, gemm.k);
    const Index end = std::clamp<Index>(read(problem.begins, pair + problem.end_offset), 0, gemm.k);
    const Index out = offset_of(gemm.batch, gemm.out.batch_strides, result);
    const Offsets offsets{begin * gemm.a.column_stride, 0, out};
    members[result] =
        begin < end ? Member{offsets, begin * gemm.b.row_stride, end - begin} : Member::zero(out);
  }
  grouped_gemm(gemm, std::move(members), machine);
}

}  // namespace wootz::detail::cpu
