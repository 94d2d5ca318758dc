// Each kernel takes the longest of a few times: memory, a multiprocessor's work, and latency.

#include "cuda/gemm/cost.h"

namespace wootz::detail::cuda {
namespace {

double padded(double value, double unit) { return std::ceil(value / unit) * unit; }

double transfer(const GemmSetup& setup, double bytes) {
  return bytes / setup.gpu.memory_bytes_per_microsecond;
}

double repack_microseconds(const GemmSetup& setup, const Operand& operand, const CostModel& model) {
  const Stack from = operand.k_major ? operand.given : operand.given.transposed();
  const double tiles =
      real(from.distinct * ceil_div<std::int64_t>(from.rows, kernels::repack_tile_rows) *
           ceil_div<std::int64_t>(from.columns, kernels::repack_tile_columns));
  const double tile = (from.contiguous_rows() ? model.repack_tile : model.repack_strided_tile) +
                      (setup.plan.makes_pieces() ? model.repack_pieces_tile : 0);
  return longest(model.overlap, transfer(setup, from.bytes() + operand.stored.bytes()),
                 std::ceil(tiles / setup.gpu.multiprocessors) * tile);
}

int products_of_step(const GemmPlan& plan) { return plan.pairs_pieces ? 6 : 1; }

class LoopEstimate {
 public:
  LoopEstimate(const GemmSetup& setup, const CostModel& model) : setup_(setup), model_(model) {}

  double portable() const {
    const int loads = plan_.pairs_pieces ? 3 : 1;
    const double step =
        products_of_step(plan_) * thousands_ * portable_products() +
        loads * (model_.portable_step + portable_load(setup_.a) + portable_load(setup_.b));
    const int stages_ahead = setup_.stages - (plan_.pairs_pieces ? 2 : 1);
    const double stored = filled(problem_.m, tile_.rows) * filled(problem_.n, tile_.columns) / 1e3;
    const double epilogue =
        (is_activated_ ? thousands_ * model_.portable_activation : 0) +
        stored * store(model_.portable_unaligned_store, model_.portable_transposed_store,
                       model_.portable_part_store);
    const double loop = model_.portable_block + steps_ * step;
    const double latency =
        epilogue + longest(model_.overlap, loop * model_.portable_latency_ratio,
                           steps_ * loads * model_.portable_load_latency / stages_ahead);
    const int resident =
        setup_.gpu.blocks_fitting(setup_.block.shared_bytes, setup_.block.resident_blocks);
    return longest(model_.overlap, model_.portable_memory_ratio * memory_,
                   rounds_ * (loop + epilogue), std::ceil(rounds_ / resident) * latency);
  }

  double hopper() const {
    const double loop = steps_ * lines_ * products_of_step(plan_) * hopper_step() + cluster_sum();
    const double epilogue = hopper_epilogue();
    // The time from one tile's start to the next one's.
    double period = model_.hopper_tile + loop + epilogue;
    if (tile_.pingpong)
      period = std::max(loop + epilogue * model_.pingpong_store_ratio, period / 2);
    if (setup_.deferred_store && plan_.splits == 1) {
      period =
          model_.hopper_tile + std::max(loop + epilogue * model_.deferred_store_ratio, epilogue);
    }
    const double start = (is_cluster_ || is_cluster_split_ ? model_.cluster_launch : 0) +
                         doublings_ * model_.large_cluster_launch +
                         (tile_.rows + tile_.columns) * model_.first_stage_row;
    if (is_cluster_split_) period += start;
    // Memory serves fewer and longer runs better.
    const double open_rows =
        setup_.streams(larger_)
            ? larger_.extent / 128.0 / sharers(larger_) *
                  (lines_ > 1 && larger_.k_major ? model_.deep_open_rows_ratio : 1)
            : 1;
    const double memory_ratio = model_.hopper_memory_ratio +
                                open_rows * model_.open_rows_memory_ratio +
                                (1 - active_share_) * model_.idle_memory_ratio +
                                (!is_cluster_       ? model_.unclustered_memory_ratio
                                 : plan_.splits > 1 ? model_.split_cluster_memory_ratio
                                                    : 0);
    const double last_stores =
        transfer(setup_, setup_.out.bytes() / rounds_) * model_.last_store_memory_ratio;
    const double head_start = tile_.resident_blocks > 1 ? model_.half_block_head_start : 0;
    return start - head_start + active_share_ * model_.busy_launch + hopper_stalls() + hot_loads() +
           epilogue + last_stores +
           longest(model_.hopper_overlap, memory_ratio * memory_, busiest_pair(),
                   (rounds_ - 1) * period + loop);
  }

 private:
  /// What storing costs beyond aligned rows.
  double store(double unaligned, double transposed, double part) const {
    if (plan_.splits > 1) return part;
    if (const auto& ratio = setup_.needs.own_store_ratio) return *ratio * unaligned;
    if (setup_.turned_store) return model_.hopper_turned_piece;
    if (setup_.aligned_store) return 0;
    return setup_.out.array.column_stride != 1 && problem_.n > 1 ? transposed : unaligned;
  }

  double portable_load(const Operand& operand) const {
    const double cost = operand.access == Access::elements        ? model_.element_load
                        : operand.starts_aligned                  ? model_.aligned_load
                        : as_stored(operand.stored).whole_words() ? model_.word_load
                                                                  : model_.shifted_load;
    return operand.extent * cost * tile_.depth_bytes / 1e3;
  }

  double portable_products() const {
    const bool is_split = plan_.arithmetic == Arithmetic::split;
    double cost =
        product_microseconds(plan_.arithmetic, setup_.gpu, model_) * tile_.depth_bytes / 128;
    if (tile_.stops_early()) {
      cost *= model_.strip_split_ratio * padded(real(problem_.n), 16) /
              padded(real(problem_.n), tile_.columns);
    } else if (is_split || plan_.arithmetic == Arithmetic::fma) {
      // These stop at the end of K, to the next 8.
      const double k = real(std::max<std::int64_t>(problem_.k, 1));
      cost *= padded(k, 8) / padded(k, plan_.depth(DType::float32));
    }
    return is_split ? cost + model_.split_totals : cost;
  }

  /// The blocks of a cluster that get a tile by one multicast.
  uint32 sharers(const Operand& operand) const {
    return &operand == &setup_.a ? plan_.cluster.columns() : plan_.cluster.rows();
  }

  /// The rows that one block gets in a step, weighted by how many lines and sectors they touch.
  double tma_rows(const Operand& operand, std::int64_t extent) const {
    const Stack stored = as_stored(operand.stored);
    const bool is_cut = !operand.k_major && &operand == &setup_.b && tile_.has_part_panel();
    const double weight = 1 +
                          (stored.aligned_rows(128) && !is_cut ? 0 : model_.straddled_line_ratio) +
                          (stored.aligned_rows(32) ? 0 : model_.straddled_sector_ratio);
    return weight * loaded_share(operand) *
           padded(filled(extent, operand.extent), operand.k_major ? 1 : 64) *
           (setup_.work.across ? model_.across_row_ratio : 1);
  }

  /// Two multiprocessors share a way to memory, and blocks double up only beyond half the card.
  double busiest_pair() const {
    const double crowding = tile_.resident_blocks > 1 ? model_.half_block_pair_ratio
                                                      : padded(active_share_, 0.5) / active_share_;
    return larger_.stored.bytes() / 1e6 * crowding * model_.pair_megabyte;
  }

  /// Of its steps, the share that loads the operand.
  double loaded_share(const Operand& operand) const {
    return operand.is_held ? std::min(1.0, setup_.stages / (rounds_ * steps_)) : 1;
  }

  /// Blocks queue up for the few lines of a small operand.
  double hot_loads() const {
    const Operand& smaller = &larger_ == &setup_.a ? setup_.b : setup_.a;
    const Stack stored = as_stored(smaller.stored);
    const double width =
        padded(filled(smaller.stored.rows, smaller.extent), smaller.k_major ? 1 : 64);
    const double depth = smaller.k_major ? 1 : filled(problem_.k, smaller.depth) / smaller.depth;
    const double row = !stored.aligned_rows(32)    ? model_.hot_straddled_sector_row
                       : !stored.aligned_rows(128) ? model_.hot_straddled_line_row
                                                   : model_.hot_row;
    return rounds_ * steps_ * loaded_share(smaller) * width * depth / sharers(smaller) *
           active_share_ * row / (1 + stored.bytes() / 1e3 / model_.hot_kilobytes);
  }

  double hopper_step() const {
    const auto rows = [&](double multicast_power) {
      const auto own = [&](const Operand& operand, std::int64_t extent) {
        return tma_rows(operand, extent) / std::pow(sharers(operand), multicast_power);
      };
      return (own(setup_.a, problem_.m) + own(setup_.b, problem_.n)) / (plan_.pairs_pieces ? 2 : 1);
    };
    const double totals = plan_.pairs_pieces     ? model_.wgmma_paired_totals
                          : plan_.makes_pieces() ? model_.wgmma_pieces_totals
                                                 : 0;
    const double products = thousands_ * (1 - (1 - active_share_) * model_.idle_clock_ratio) *
                            (tile_.warps() > 8 ? model_.third_warpgroup_ratio : 1) *
                            (1 + doublings_ * model_.large_cluster_products_ratio) *
                            (model_.wgmma_products + totals +
                             (tile_.columns <= 128 ? model_.wgmma_narrow_products : 0));
    const double operands = tile_.rows / 64.0 * (64 + tile_.columns) * model_.wgmma_operand_row;
    const double latency = model_.hopper_load_latency +
                           (is_cluster_ ? model_.cluster_load_latency : 0) +
                           doublings_ * model_.large_cluster_load_latency;
    const double least =
        model_.hopper_least_step + (setup_.streams(larger_) ? model_.streamed_least_step : 0);
    const double own_loads = tile_.rows * setup_.needs.a_row_microseconds +
                             tile_.columns * setup_.needs.b_row_microseconds;
    return longest(model_.hopper_step_overlap, products, operands, least / lines_,
                   latency / (setup_.stages - 1) / lines_,
                   own_loads > 0 ? own_loads : rows(model_.multicast_tma_power) * model_.tma_row,
                   rows(model_.multicast_l2_power) * active_share_ * model_.l2_row);
  }

  double cluster_sum() const {
    const double sent = thousands_ * (1 - 1.0 / plan_.cluster_splits);
    return is_cluster_split_ ? model_.cluster_sum_wait + sent * model_.cluster_sum_sent : 0;
  }

  double hopper_epilogue() const {
    const double lines = real(tile_.columns * size_of(setup_.out.dtype)) / 128;
    const double pieces =
        real(tile_.accumulators_per_thread() * size_of(setup_.out.dtype)) / 64 *
        (tile_.has_part_panel() && plan_.splits == 1 ? std::ceil(lines) / lines : 1);
    const double full =
        std::min(1.0, real(problem_.m) / 16) * filled(problem_.n, tile_.columns) / tile_.columns;
    return pieces * (tile_.warps() > 4 ? model_.second_warpgroup_store_ratio : 1) *
           (model_.hopper_piece + (is_activated_ ? model_.hopper_activation_piece : 0) +
            full * store(model_.hopper_unaligned_piece, model_.hopper_transposed_piece,
                         model_.hopper_part_piece));
  }

  /// The time for which the products stop, and wait for memory.
  double hopper_stalls() const {
    const PartNeeds& needs = setup_.needs;
    const double a_bytes = setup_.a.stored.bytes();
    double time = setup_.stages < 4 ? model_.few_stages_stall_ratio * memory_ : 0;
    if (setup_.stages <= 4) time += needs.a_stalled_share * transfer(setup_, a_bytes);
    // Blocks that each fetch the same tile all wait for it. A multicast fetches it once.
    const std::int64_t readers =
        &larger_ == &setup_.a ? setup_.work.cluster_columns() : setup_.work.cluster_rows();
    if (readers == 1 || needs.reads_tables || (needs.a_access && !is_cluster_split_)) return time;
    const double ratio = sharers(larger_) > 1 ? model_.partly_shared_stall_ratio / sharers(larger_)
                         : is_cluster_split_  ? model_.cluster_split_stall_ratio
                         : plan_.splits > 1   ? model_.unshared_split_stall_ratio
                                              : model_.unshared_stall_ratio;
    const double few = readers == 2 ? model_.two_readers_stall_ratio : 1;
    return time + few * ratio * transfer(setup_, std::abs(a_bytes - setup_.b.stored.bytes()));
  }

  const GemmSetup& setup_;
  const CostModel& model_;
  const GemmProblem& problem_ = setup_.problem;
  const GemmPlan& plan_ = setup_.plan;
  const TileShape& tile_ = plan_.tile;
  const Operand& larger_ = setup_.a.stored.bytes() > setup_.b.stored.bytes() ? setup_.a : setup_.b;
  bool is_cluster_ = plan_.cluster.blocks() > 1;
  double doublings_ = std::max<int>(plan_.cluster.bits(), 1) - 1;  ///< Of a cluster of two.
  bool is_cluster_split_ = plan_.cluster_splits > 1;
  bool is_activated_ = plan_.splits == 1 && problem_.activation > Activation::relu;
  double thousands_ = tile_.rows * tile_.columns / 1e3;  ///< Of a tile's accumulators.
  double lines_ = tile_.depth_bytes / 128.0;             ///< Of a row in a step.
  double steps_ = ceil_div(setup_.work.k_steps, (plan_.splits * plan_.cluster_splits));
  double blocks_ = real(setup_.work.tiles() * plan_.cluster_splits);
  double rounds_ = std::ceil(blocks_ / usable_multiprocessors(plan_, setup_.gpu));
  double active_share_ = blocks_ / rounds_ / setup_.gpu.multiprocessors;
  double memory_ = memory_microseconds(setup_);
};

}  // namespace

double memory_microseconds(const GemmSetup& setup) {
  // What was just copied is read from L2, as far as it fits.
  const auto read = [&](const Operand& operand) {
    const double bytes = operand.stored.bytes();
    return operand.is_copied ? bytes * std::min(1.0, bytes / real(setup.gpu.l2_bytes)) : bytes;
  };
  const int splits = setup.plan.splits;
  const double written = splits > 1 ? 4 * outputs(setup.problem) * splits : setup.out.bytes();
  return transfer(setup, read(setup.a) + read(setup.b) +
                             (setup.problem.has_c() ? setup.c.bytes() : 0) + written);
}

double least_hopper_microseconds(const GemmSetup& setup) {
  const TileShape& tile = setup.plan.tile;
  const double steps = real(setup.work.tiles()) * setup.work.k_steps / setup.plan.splits;
  const double step =
      products_of_step(setup.plan) * tile.rows * tile.columns / 1e3 * CostModel{}.wgmma_products;
  return std::max(memory_microseconds(setup), steps * step / setup.gpu.multiprocessors);
}

double product_microseconds(Arithmetic arithmetic, const GpuProperties& gpu,
                            const CostModel& model) {
  if (arithmetic == Arithmetic::fma) return model.fma_products / gpu.fma_speed();
  if (arithmetic >= Arithmetic::bytes)
    return (arithmetic == Arithmetic::bytes ? 2 : 5) * model.half_products / gpu.mma_speed();
  return (arithmetic == Arithmetic::split ? model.split_products : model.half_products) /
         gpu.mma_speed();
}

double helper_microseconds(const GemmSetup& setup, const CostModel& model) {
  const double launch = model.launch + (setup.gpu.hopper ? 0 : model.unoverlapped_launch);
  double time = launch;
  for (const Operand* operand : {&setup.a, &setup.b}) {
    if (operand->is_copied) time += launch + repack_microseconds(setup, *operand, model);
  }
  if (setup.plan.splits == 1) return time;
  const double millions =
      outputs(setup.problem) / 1e6 * GpuProperties{}.multiprocessors / setup.gpu.multiprocessors;
  return time + launch + (setup.plan.splits > 8 ? model.many_parts : 0) +
         millions * (model.million_summed_outputs +
                     (setup.out.contiguous_rows() ? 0 : model.million_turned_outputs));
}

double loop_microseconds(const GemmSetup& setup, const CostModel& model) {
  const LoopEstimate estimate(setup, model);
  return helper_microseconds(setup, model) +
         (setup.plan.loop == Loop::hopper ? estimate.hopper() : estimate.portable());
}

}  // namespace wootz::detail::cuda
