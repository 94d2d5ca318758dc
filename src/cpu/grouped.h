#pragma once

#include <vector>

#include "cpu/machine.h"
#include "ops/gemm_problem.h"

namespace wootz::detail::cpu {

struct CodedOperand;

/// One result matrix. Its operands lie at these offsets, in elements, from the problem's data.
struct Member {
  Offsets offsets = {};
  Index b = 0;
  Index k = 0;
  bool is_zero = false;  ///< Then it gets no epilogue either.

  static Member zero(Index out) { return {{.out = out}, 0, 0, true}; }
};

/// Computes the members in place of the problem's batch. Those that share a matrix of B form a
/// group, which is one product of their stacked rows, so that the matrix is read once.
/// With `coded` in place of B, a member's `b` is the position of its matrix.
void grouped_gemm(const GemmProblem& problem, std::vector<Member> members, const Machine& machine,
                  const CodedOperand* coded = nullptr);

}  // namespace wootz::detail::cpu
