#include "cpu/grouped.h"

#include <functional>
#include <tuple>

#include "cpu/plan.h"
#include "cpu/scratch.h"
#include "cpu/threads.h"

namespace wootz::detail::cpu {
namespace {

/// A run of sorted members with one matrix of B.
struct Group {
  const Member* first;
  Index count;

  auto size() const { return std::pair(count, first->k); }
};

/// A run of groups of one size, which share a plan.
struct SizeClass {
  const Group* groups;
  Index count;
  Plan plan = {};
  Extents tile = {};  ///< As it lies in the group, even if the plan transposes it.
  Extents grid = {};
  Index first_task = 0;
};

/// Calls `body(first, count)` for each run of items with equal keys.
template <class Item, class Key, class Body>
void each_run(const std::vector<Item>& items, const Key& key, const Body& body) {
  for (std::size_t first = 0, end = 0; first < items.size(); first = end) {
    while (end < items.size() && key(items[end]) == key(items[first])) ++end;
    body(&items[first], static_cast<Index>(end - first));
  }
}

/// Cuts each group into the tiles that suit its size, and yields the largest groups first.
class GroupedScheduler {
 public:
  GroupedScheduler(const GemmProblem& problem, std::vector<Member> members, const Machine& machine,
                   const CodedOperand* coded)
      : problem_(problem), coded_(coded), members_(std::move(members)) {
    form_groups();
    plan_groups(machine);
  }

  Index tasks() const { return tasks_; }
  int workers() const { return workers_; }
  Index workspace_words() const { return workspace_words_; }

  /// How many tasks a worker may take at once, even if all are of the longest kind.
  Index chunk() const { return std::max<Index>(cycles_ / longest_task_ / 32 / workers_, 1); }

  void run(Index task, float* workspace) const {
    const SizeClass& kind = *--std::ranges::upper_bound(classes_, task, {}, &SizeClass::first_task);
    task -= kind.first_task;
    const Index column = take_coordinate(task, kind.grid.n) * kind.tile.n;
    const Index row = take_coordinate(task, kind.grid.m) * kind.tile.m;
    Tile part = tile(kind.groups[task], row, column, kind.tile);
    std::optional<CodedBlock> coded_a;
    std::optional<CodedBlock> coded_b;
    if (coded_ != nullptr && part.k > 0) {
      part.coded_b = &coded_b.emplace(coded_->at(kind.groups[task].first->b, 0, column));
      if (coded_->lhs != nullptr) part.coded_a = &coded_a.emplace(coded_->lhs->at(0, 0, 0));
    }
    kind.plan.main_loop(kind.plan.transposes ? part.transposed() : part,
                        kind.plan.workspace.at(workspace, 0));
  }

 private:
  void form_groups() {
    const auto key = [](const Member& x) { return std::tuple(x.b, x.k, x.is_zero); };
    std::ranges::stable_sort(members_, {}, key);
    offsets_.reserve(members_.size());
    for (const Member& member : members_) offsets_.push_back(member.offsets);
    each_run(members_, key, [&](auto first, Index count) { groups_.push_back({first, count}); });
    std::ranges::stable_sort(groups_, std::greater{}, [](const Group& group) {
      return std::pair(static_cast<double>(group.count) * group.first->k, group.size());
    });
    each_run(groups_, std::mem_fn(&Group::size), [&](auto first, Index count) {
      classes_.push_back({first, count});
    });
  }

  void plan_groups(const Machine& machine) {
    GemmProblem one = problem_;
    one.batch = {};
    const auto plan = [&](SizeClass& kind, int workers) {
      one.m = kind.groups->count * problem_.m;
      one.k = kind.groups->first->k;
      kind.plan = coded_ != nullptr && one.k > 0 ? plan_coded(one, *coded_, machine, workers, false)
                                                 : plan_group(one, machine, workers);
      kind.tile = kind.plan.tile;
      if (kind.plan.transposes) std::swap(kind.tile.m, kind.tile.n);
      kind.grid = {ceil_div(one.m, kind.tile.m), ceil_div(one.n, kind.tile.n), 1};
    };
    for (SizeClass& kind : classes_) {
      plan(kind, 1);
      cycles_ += kind.count * kind.plan.cycles;
    }
    workers_ = useful_workers(cycles_, machine);
    // With several pieces for each worker, they all finish at about the same time.
    const double piece_cycles = cycles_ / (8 * workers_);
    for (SizeClass& kind : classes_) {
      const int sharers = std::min<double>(kind.plan.cycles / piece_cycles + 1, workers_);
      if (sharers > 1) plan(kind, sharers);
      const Index tiles = kind.grid.m * kind.grid.n;
      kind.first_task = tasks_;
      tasks_ += kind.count * tiles;
      longest_task_ = std::max(longest_task_, kind.plan.cycles / ceil_div(tiles, sharers));
      workspace_words_ = std::max(workspace_words_, kind.plan.workspace.words());
    }
  }

  Tile tile(const Group& group, Index row, Index column, const Extents& extents) const {
    const Member& first = *group.first;
    const Epilogue epilogue = first.is_zero ? Epilogue{corner_of(problem_.out)} : epilogue_;
    return {.m = std::min(extents.m, group.count * problem_.m - row),
            .n = std::min(extents.n, problem_.n - column),
            .k = first.k,
            .a = corner_of(problem_.a),
            .b = corner_of(problem_.b).moved(coded_ != nullptr ? 0 : first.b).at(0, column),
            .epilogue = epilogue.at(0, column),
            .row_stack = {&offsets_[&first - members_.data()], problem_.m, row}};
  }

  const GemmProblem& problem_;
  const CodedOperand* coded_;
  Epilogue epilogue_ = epilogue_of(problem_, 0);
  std::vector<Member> members_;
  std::vector<Offsets> offsets_;  ///< Of `members_`.
  std::vector<Group> groups_;
  std::vector<SizeClass> classes_;
  double cycles_ = 0;
  double longest_task_ = 0;
  Index tasks_ = 0;
  Index workspace_words_ = 0;
  int workers_ = 1;
};

}  // namespace

void grouped_gemm(const GemmProblem& problem, std::vector<Member> members, const Machine& machine,
                  const CodedOperand* coded) {
  const GroupedScheduler scheduler(problem, std::move(members), machine, coded);
  const Index words = scheduler.workspace_words();
  float* const memory = scratch(scheduler.workers() * words);
  parallel_for(scheduler.tasks(), scheduler.workers(), scheduler.chunk(),
               [&](Index task, int worker) { scheduler.run(task, memory + worker * words); });
}

}  // namespace wootz::detail::cpu
