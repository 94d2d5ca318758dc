#pragma once

#include <optional>

#include "cuda/gemm/plan.h"

namespace wootz::detail::cuda {

/// As kernels::Access and kernels::Rows.
enum class Access { aligned, contiguous, elements };
enum class Rows { strided, listed, placed };

/// The classes of kernels/loops/addends.cuh.
enum class Addend { none, bias, strided, pairs, ring };

/// A B whose `arrays` are 32-bit words, each with several elements along one axis.
struct Packing {
  int bits;
  bool along_k;
};

/// How an operator's own parts differ from those of a plain product.
struct PartNeeds {
  // The scheduler.
  int band_elements = 2048;  ///< The width of the bands in which tiles are walked.
  bool reads_tables =
      false;  ///< Then the host knows only a bound of the tiles, and of their steps.
  bool cuts_k_anywhere = false;  ///< A tile's range of K need not be whole blocks.
  Rows rows = Rows::strided;     ///< Of the result, and if listed also of C.

  // An own loader of A, which makes K-major tiles of any rows of the array that it reads.
  std::optional<Access> a_access = {};
  bool crowds_registers = false;
  double a_row_microseconds = 0;  ///< If it sets Hopper's pace, and not the rows that TMA asks for.
  double a_stalled_share = 0;  ///< Of the time to read A, that a ring of four stages cannot hide.

  double b_row_microseconds = 0;  ///< As for A, of an own loader of B.
  std::optional<Packing> b_packing = {};
  std::optional<int> producer_registers = {};  ///< On Hopper, if the loaders need more than usual.
  bool loads_whole_blocks = true;              ///< Whether own portable loaders have `load_whole`.

  // An own K step, which has no room for other work between its products.
  bool has_own_step = false;
  bool doubles_accumulators = false;

  /// An own epilogue, which costs this many unaligned stores more than an aligned one.
  std::optional<double> own_store_ratio = {};
};

/// A or B, with rows along M or N.
struct Operand {
  Stack given;
  Stack stored;  ///< What the loop reads. A copy has null data until it is made.
  bool is_copied;
  int extent;     ///< Of a tile.
  DType element;  ///< Of the shared tiles.
  int depth;      ///< Of those.
  bool k_major = true;
  bool starts_aligned =
      true;  ///< Every contiguous run that a tile reads, at a multiple of 16 bytes.
  Access access = Access::aligned;
  bool is_held = false;  ///< Each of Hopper's stages always gets the same part, and loads it once.

  int stage_bytes() const { return extent * depth * static_cast<int>(size_of(element)); }
};

/// All that follows from a problem and a plan, for the cost model, the source and the launch.
/// With Loop::own, the operator sets `stages` and `block`.
struct GemmSetup {
  /// `problem` is already transposed if the plan says so. Its sizes are those of the tiled work,
  /// and `arrays` has what lies in memory. `gpu` must outlive this.
  GemmSetup(const GemmProblem& problem, const GemmStacks& arrays, const GemmPlan& plan,
            const GpuProperties& gpu, const PartNeeds& needs = {});

  GemmProblem problem;
  GemmPlan plan;
  const GpuProperties& gpu;
  PartNeeds needs;
  Operand a, b;
  Stack c, out;

  // The rest is for plans with a tile.
  Addend addend = Addend::none;
  bool tma_store = false;
  bool turned_store = false;  ///< By TMA too.
  int store_buffers = 1;
  bool deferred_store = false;
  bool aligned_store = false;
  bool loads_apart = false;  ///< An operator with Hopper's usual parts may give each loader a warp.
  int stages = 0;
  Block block = {};
  kernels::DenseWork work = {};

  /// Whether the kernel has the shared memory and the registers that it needs.
  bool fits() const;

  /// The steps of K that a plan may share out.
  int splittable_steps() const { return problem.batch_invariant ? 0 : work.k_steps; }

  /// The `cluster_splits` with which all blocks run at once, and each has a few steps.
  std::vector<int> cluster_split_counts() const;

  /// Whether TMA can describe the operands, if the loop needs that.
  bool reads_operands() const;

  /// Whether the operand is so large, and read so few times, that L2 should not keep it.
  bool streams(const Operand& operand) const;

  /// Whether the portable loop starts its copies among its products.
  bool interleaves() const;

  /// Whether it also has a LaggingStep.
  bool lags() const;

  /// Of one stage, for loaders that shift unaligned rows.
  int overhang_bytes() const;

  /// The shared memory of the portable loop, in which the stores take the ring's place.
  int ring_or_stores(int ring_bytes) const;

 private:
  void repack(Operand& operand) const;
  void count_in_words(Packing packing);
  void read_bytes_along_k();
  void choose_accesses();
  Addend choose_addend() const;
  void choose_store();
  void fit_hopper();
  void fit_portable();
};

}  // namespace wootz::detail::cuda
