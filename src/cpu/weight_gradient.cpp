// The rows of a few matrices of B at a time are packed side by side, and multiplied as segments.

#include "cpu/weight_gradient.h"

#include <span>
#include <utility>

#include "cpu/expert_kernels.h"
#include "cpu/gather.h"
#include "cpu/plan.h"
#include "cpu/scheduler.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

class GroupedSums {
 public:
  GroupedSums(const GatherGradientProblem& problem, const Machine& machine)
      : gemm_(problem.forward.gemm),
        machine_(machine),
        uses_(pick_members(problem.forward, {"gather_mm_weight_gradient", "a", "d_b"}, false)) {
    std::erase_if(uses_, [](const Member& use) { return use.is_zero; });
    std::ranges::stable_sort(uses_, {}, &Member::b);
    const Selection& matrices = problem.matrices();
    for (Index index = 0; index < matrices.count(); ++index) {
      const Index offset = offset_of(matrices.shape, matrices.strides, index);
      groups_.push_back({offset, std::ranges::equal_range(uses_, offset, {}, &Member::b)});
    }
  }

  void run() {
    // As many rows as stay in the caches, but whole groups.
    Index capacity = machine_.threads * 4 * machine_.l2_bytes / (use_bytes(0) + use_bytes(1));
    for (const Group& group : groups_) capacity = std::max(capacity, std::ssize(group.uses));
    capacity = std::clamp<Index>(std::ssize(uses_), 1, std::max<Index>(capacity, 1));
    for (const int side : {0, 1}) packed_[side] = Allocation(capacity * use_bytes(side));
    for (const Group& group : groups_) {
      if (std::ssize(taken_) + std::ssize(group.uses) > capacity) multiply_taken();
      take(group);
    }
    multiply_taken();
  }

 private:
  struct Group {
    Index offset;
    std::span<const Member> uses;
  };

  // Side 0 is A, and side 1 the given gradient.
  const Matrices& operand(int side) const { return side == 0 ? gemm_.a : gemm_.out; }
  Index pitch(int side) const { return round_up(side == 0 ? gemm_.k : gemm_.n, line_words); }
  Index use_bytes(int side) const { return gemm_.m * pitch(side) * size_of(operand(side).dtype); }
  Matrices packed(int side) const {
    return {packed_[side].memory.get(), operand(side).dtype, pitch(side), 1};
  }

  void take(const Group& group) {
    const Index first = std::ssize(taken_) * gemm_.m;
    const Index depth = std::ssize(group.uses) * gemm_.m;
    const Offsets offsets{first * pitch(is_transposed_), 0, group.offset};
    members_.push_back(depth == 0 ? Member::zero(group.offset)
                                  : Member{offsets, first * pitch(!is_transposed_), depth});
    for (const Member& use : group.uses) taken_.push_back(use.offsets);
  }

  void multiply_taken() {
    const Index rows = std::ssize(taken_) * gemm_.m;
    const auto copy = machine_.isa.kernels->experts->copy;
    parallel_for(rows, useful_workers(0.5 * rows * (gemm_.k + gemm_.n), machine_),
                 [&](Index row, int /*worker*/) {
                   const Offsets& use = taken_[row / gemm_.m];
                   copy(corner_of(gemm_.a).moved(use.a).at(row % gemm_.m, 0),
                        corner_of(packed(0)).at(row, 0), gemm_.k);
                   copy(corner_of(gemm_.out).moved(use.out).at(row % gemm_.m, 0),
                        corner_of(packed(1)).at(row, 0), gemm_.n);
                 });
    const GemmProblem product{.m = gemm_.k,
                              .n = gemm_.n,
                              .k = rows,
                              .a = packed(0).transposed(),
                              .b = packed(1),
                              .out = gemm_.b};
    grouped_gemm(is_transposed_ ? product.transposed() : product, std::exchange(members_, {}),
                 machine_);
    taken_.clear();
  }

  const GemmProblem& gemm_;
  const Machine& machine_;
  bool is_transposed_ = gemm_.b.row_stride == 1;
  std::vector<Member> uses_;
  std::vector<Group> groups_;
  Allocation packed_[2];
  // Of the groups that are multiplied next.
  std::vector<Offsets> taken_;
  std::vector<Member> members_;
};

}  // namespace

void weight_gradient(const GatherGradientProblem& problem, const Machine& machine) {
  GroupedSums(problem, machine).run();
}

}  // namespace wootz::detail::cpu
