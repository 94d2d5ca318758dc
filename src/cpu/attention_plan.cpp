#include "cpu/attention_plan.h"

#include <algorithm>
#include <bit>

#include "cpu/attention_keys.h"

namespace wootz::detail::cpu {
namespace {

/// More rows pay for packing the keys.
constexpr Index most_rows_in_place = 16;
constexpr Index most_rows_in_place_with_amx = 8;
/// With this many rows, packing the keys takes under 2% of the time.
constexpr Index most_tile_rows = 20 * strip_rows;
/// AMX would wait for the sums of a tile that does not stay in L2 beside its longer blocks.
constexpr Index most_amx_tile_rows = 256;
/// Reading a key takes about as long as multiplying it by this many rows.
constexpr Index rows_per_read = 6;
/// The last tasks are split until they are this fraction of a thread's work.
constexpr int finest_tasks_per_thread = 32;

/// Packed keys and values take half of L2.
Index choose_block_keys(const AttentionProblem& p, const Kernels& kernels, const Machine& machine) {
  const Index key_bytes = ceil_div(p.depth + p.value_depth, kernels.word_depth) * sizeof(float);
  const auto fitting = static_cast<std::uint64_t>(machine.l2_bytes / 2 / key_bytes);
  const Index most = kernels.engine == Engine::amx ? max_block_keys : max_block_words;
  return std::clamp<Index>(std::bit_floor(fitting), 64, most);
}

/// Those that share a key head in the longest sequence.
Index most_rows(const AttentionProblem& p) {
  Index queries = p.is_packed() ? 1 : p.queries;
  for (Index batch = 0; p.is_packed() && batch < p.batch; ++batch) {
    queries = std::max<Index>(queries, sequence_of(p, batch).queries);
  }
  return queries * p.group();
}

/// Equal tiles, which are smaller if some threads would get none.
Index choose_tile_rows(const AttentionProblem& p, Index rows, const Kernels& kernels,
                       const Machine& machine) {
  const int threads = machine.threads;
  const Index most = kernels.engine == Engine::amx ? most_amx_tile_rows : most_tile_rows;
  const Index wanted = threads == 1 ? 1 : ceil_div(Index{2} * threads, p.entries() * p.key_heads);
  const Index tiles =
      std::max(ceil_div(rows, most), std::min(wanted, ceil_div(rows, 2 * strip_rows)));
  return std::min(rows, round_up(ceil_div(rows, tiles), kernels.tile_rows));
}

/// A head's tiles follow each other, so its keys stay in cache. The last queries come first,
/// because under a causal mask they take longest.
std::vector<AttentionTask> whole_tasks(const AttentionProblem& p, Index tile_rows) {
  std::vector<AttentionTask> tasks;
  tasks.reserve(p.entries() * p.key_heads * ceil_div(p.queries * p.group(), tile_rows));
  for (Index batch = 0; batch < p.batch; ++batch) {
    const Sequence sequence = sequence_of(p, batch);
    const Index rows = sequence.queries * p.group();
    const Index tiles = ceil_div(rows, tile_rows);
    for (Index head = 0; head < p.key_heads; ++head) {
      for (Index first = (tiles - 1) * tile_rows; first >= 0; first -= tile_rows) {
        const Range tile{first, std::min(first + tile_rows, rows)};
        const Range queries{tile.begin / p.group(), ceil_div(tile.end, p.group())};
        tasks.push_back({batch, sequence, head, tile, window_of(p, sequence, queries)});
      }
    }
  }
  return tasks;
}

/// In products of a row and a key. A row's way in and out counts as a few keys.
double cost_of(const AttentionTask& task) {
  return static_cast<double>(task.rows.size() + rows_per_read) *
         static_cast<double>(std::max<Index>(task.keys.size(), 0) + 8);
}

/// Where heads lie side by side, reading one alone wastes what the hardware fetches beyond it, and
/// its walks of the page tables. So a task takes several, while all threads still have enough
/// tasks.
void join_heads(const AttentionProblem& p, AttentionPlan& plan) {
  const bool interleaves = p.page_table.data != nullptr || p.k.head_stride < p.k.row_stride;
  if (!plan.reads_in_place || !interleaves) return;
  Index pieces = 0;
  for (const AttentionTask& task : plan.tasks) {
    pieces += std::max<Index>(task.keys.size() / (2 * plan.block_keys), 1);
  }
  const Index most = std::min(most_task_heads, pieces / (Index{4} * plan.workers));
  for (Index heads = 2; heads <= most; ++heads) {
    if (p.key_heads % heads == 0) plan.task_heads = heads;
  }
  std::erase_if(plan.tasks, [&](const auto& task) { return task.key_head % plan.task_heads != 0; });
  // Keys that have to be copied first go a head at a time.
  const bool is_copied = holds_codes(p.k) || holds_codes(p.v) ||
                         (p.page_table.data != nullptr && p.page_size % stream_k != 0);
  if (p.k.head_stride < p.k.row_stride && !is_copied) plan.step_heads = plan.task_heads;
}

/// Cuts tasks along their keys, between blocks, until enough work follows each part to keep the
/// other threads busy meanwhile. `cost` is that of all tasks.
void split_keys(AttentionPlan& plan, double cost) {
  std::vector<AttentionTask> tasks;
  const double finest = cost / finest_tasks_per_thread / plan.workers;
  double later = cost;
  for (AttentionTask rest : plan.tasks) {
    later -= cost_of(rest);
    const Index first = std::ssize(tasks);
    const double limit = std::max(later / plan.workers, finest);
    while (cost_of(rest) > limit && rest.keys.size() >= 4 * plan.block_keys) {
      // Parts shrink towards the end, because each starts slowly.
      const double share = std::max((later + cost_of(rest)) / (2 * plan.workers), finest);
      const auto keys =
          static_cast<Index>(share / cost_of(rest) * static_cast<double>(rest.keys.size()));
      const Index taken =
          std::clamp(keys, 2 * plan.block_keys, rest.keys.size() - 2 * plan.block_keys);
      const Index end = (rest.keys.begin + taken) / plan.block_keys * plan.block_keys;
      tasks.push_back(rest);
      tasks.back().keys.end = rest.keys.begin = end;
    }
    tasks.push_back(rest);
    if (std::ssize(tasks) == first + 1) continue;
    plan.splits.push_back({first, std::ssize(tasks)});
    for (AttentionTask& part : std::span(tasks).subspan(first)) part.slot = plan.slots++;
  }
  plan.tasks = std::move(tasks);
}

}  // namespace

const Kernels* attention_kernels_for(const AttentionProblem& p, const Machine& machine,
                                     bool packs_keys) {
  const auto fits = [](const Heads& x) { return x.dtype == DType::bfloat16 || holds_codes(x); };
  const DType dtype = fits(p.q) && fits(p.k) && fits(p.v) ? DType::bfloat16 : DType::float32;
  const Kernels* const amx = machine.amx_for(dtype, dtype);
  return packs_keys && amx != nullptr ? amx : &machine.kernels_for(dtype, dtype);
}

AttentionPlan plan_attention(const AttentionProblem& problem, const Machine& machine) {
  AttentionPlan plan;
  const Index rows = most_rows(problem);
  const bool has_amx = attention_kernels_for(problem, machine, true)->engine == Engine::amx;
  plan.reads_in_place = rows <= (has_amx ? most_rows_in_place_with_amx : most_rows_in_place) &&
                        problem.k.column_stride == 1 && problem.v.column_stride == 1 &&
                        !problem.batch_invariant;
  plan.kernels = attention_kernels_for(problem, machine, !plan.reads_in_place);
  plan.tile_rows = choose_tile_rows(problem, rows, *plan.kernels, machine);
  plan.step_rows = plan.reads_in_place ? plan.tile_rows : plan.kernels->tile_rows;
  plan.block_keys = choose_block_keys(problem, *plan.kernels, machine);
  plan.tasks = whole_tasks(problem, plan.tile_rows);

  double cost = 0;
  for (const AttentionTask& task : plan.tasks) cost += cost_of(task);
  const double useful = cost * (problem.depth + problem.value_depth) / multiplications_per_thread;
  plan.workers = static_cast<int>(std::clamp<double>(useful, 1, machine.threads));
  join_heads(problem, plan);
  if (plan.workers > 1 && !problem.batch_invariant) split_keys(plan, cost / plan.task_heads);
  plan.workers = static_cast<int>(std::clamp<Index>(std::ssize(plan.tasks), 1, plan.workers));
  return plan;
}

}  // namespace wootz::detail::cpu
