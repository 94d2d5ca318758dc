#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"

namespace wootz::detail::cpu {

/// OpenMP's thread count, or 1 in a forked child.
int thread_count();

/// Calls `body(task, worker)` for each task below `tasks`, with `worker` below `workers`.
/// Any worker may get any `chunk` tasks in a row. `body` must not throw. One of several workers
/// calls `when_done()` when it finds no more.
template <class Body, class WhenDone>
void parallel_for(Index tasks, int workers, Index chunk, const Body& body,
                  const WhenDone& when_done) {
  if (workers == 1) {
    for (Index task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  std::atomic<Index> next = 0;
  // The team keeps its full size, because libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel
  if (const int worker = omp_get_thread_num(); worker < workers) {
    // A worker's first chunk is the same in every call, so its cache may still hold that part.
    const Index fixed = std::min(workers, omp_get_num_threads()) * chunk;
    for (Index first = worker * chunk; first < tasks; first = fixed + next.fetch_add(chunk)) {
      for (Index task = first; task < std::min(first + chunk, tasks); ++task) body(task, worker);
    }
    when_done();
  }
}

template <class Body>
void parallel_for(Index tasks, int workers, Index chunk, const Body& body) {
  parallel_for(tasks, workers, chunk, body, [] {});
}

/// For tasks of about equal length.
template <class Body>
void parallel_for(Index tasks, int workers, const Body& body) {
  parallel_for(tasks, workers, ceil_div(tasks, Index{32} * workers), body);
}

}  // namespace wootz::detail::cpu
