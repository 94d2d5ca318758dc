#pragma once

// Schedulers that give the main loops the blocks which masks keep. Each cuts a problem into tasks
// of bounded work, and a worker lists the blocks of a task when it takes it.

#include "cpu/mask_table.h"
#include "cpu/plan.h"

namespace wootz::detail::cpu {

/// What both schedulers know, and the tasks that they cut.
class MaskedTasks {
 public:
  Index tasks() const { return std::ssize(tasks_); }
  int workers() const { return workers_; }

  /// How many tasks a worker may take at once, even if all are of the longest kind.
  Index chunk() const { return std::max<Index>(work_ / longest_task_ / 32 / workers_, 1); }

 protected:
  /// A part of one result.
  struct Task {
    Index batch_index;
    Index column, width;       ///< In elements.
    Index first_row, end_row;  ///< In blocks.
  };

  MaskedTasks(const MaskedProblem& problem, const Plan& plan);

  /// `work` counts products of one block by another.
  void choose_workers(double work, const Machine& machine);
  void add_task(const Task& task, double work);

  /// The task's columns, with all rows and all of K.
  Tile tile_of(const Task& task) const;

  const GemmProblem& gemm_;
  const Plan& plan_;
  Index size_;
  Extents blocks_;
  Index batch_count_;
  std::vector<Task> tasks_;
  double work_ = 0;
  double longest_task_ = 1;
  int workers_ = 1;
};

/// For the packed and dot loops. A strip is neighbouring columns whose masks are equal. Its kept
/// rows are stacked, and those whose masks are equal form a tile with one list of blocks along K.
class StripScheduler : public MaskedTasks {
 public:
  StripScheduler(const MaskedProblem& problem, const Plan& plan, const Machine& machine);
  void run(Index task_index, int worker, const Workspace& space);

 private:
  struct Strip {
    Task place;
    double share_of_k;  ///< That the mask of B keeps.
    double work;
  };

  /// A worker's memory for the tile at hand.
  struct Lists {
    std::vector<KeptBlock> along_k;
    std::vector<Offsets> rows;
    std::vector<float> scales;
  };

  std::vector<Strip> find_strips();
  double work_of_row(const Strip& strip, Index row) const;
  void cut(const Strip& strip, double work_per_task);
  void keep_along_k(Tile& tile, std::span<const float> a, std::span<const float> b,
                    Lists& lists) const;

  MaskTable a_, b_columns_, out_columns_;
  std::vector<Lists> lists_;
};

/// For the stream loop, whose rows are one block. Each block along K gets a list of columns, so
/// that B is still read along its rows.
class BandScheduler : public MaskedTasks {
 public:
  BandScheduler(const MaskedProblem& problem, const Plan& plan, const Machine& machine);
  void run(Index task_index, int worker, const Workspace& space);

 private:
  /// A worker's memory for the tile at hand.
  struct Lists {
    std::vector<KeptBlocks> along_n;
    std::vector<KeptBlock> blocks;
  };

  std::vector<float> work_of_columns() const;

  MaskTable a_, b_, out_;
  std::vector<Lists> lists_;
};

}  // namespace wootz::detail::cpu
