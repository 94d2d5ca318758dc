#include "cuda/gemm/setup.h"

namespace wootz::detail::cuda {
namespace {

constexpr int store_buffer_bytes = 16 * 128;

}  // namespace

GemmSetup::GemmSetup(const GemmProblem& problem, const GemmStacks& arrays, const GemmPlan& plan,
                     const GpuProperties& gpu, const PartNeeds& needs)
    : problem(problem),
      plan(plan),
      gpu(gpu),
      needs(needs),
      a{arrays.a,
        arrays.a,
        plan.repack_a,
        plan.tile.rows,
        plan.element(arrays.a.dtype),
        plan.depth(arrays.a.dtype)},
      b{arrays.b,
        arrays.b,
        plan.repack_b,
        plan.tile.columns,
        plan.element(arrays.b.dtype),
        plan.depth(arrays.b.dtype)},
      c(arrays.c),
      out(arrays.out) {
  if (plan.tile.rows == 0) return;
  for (Operand* operand : {&a, &b}) {
    if (operand == &a && needs.a_access) continue;
    if (operand->is_copied) repack(*operand);
    operand->k_major = operand->stored.row_major();
    operand->starts_aligned =
        as_stored(operand->stored).aligned_rows(16) && !(needs.cuts_k_anywhere && operand->k_major);
  }
  if (plan.pads_b && !b.k_major) b.extent = round_up(b.extent, 64);
  plan.has_bytes() ? read_bytes_along_k() : choose_accesses();
  if (needs.b_packing) count_in_words(*needs.b_packing);
  addend = choose_addend();
  choose_store();

  const auto k_blocks = static_cast<int>(
      ceil_div<std::int64_t>(std::max<std::int64_t>(problem.k, 1), plan.depth(problem.a.dtype)));
  const bool across = plan.cluster.rows() > 1;  // L2 serves a cluster faster along its band.
  work = {.rows = problem.m,
          .columns = problem.n,
          .matrices = problem.batch_count(),
          .tile_rows = a.extent,
          .tile_columns = plan.tile.columns,
          .k_steps = plan.makes_pieces() && !plan.pairs_pieces ? 6 * k_blocks : k_blocks,
          .splits = plan.splits,
          .band = needs.band_elements / (across ? plan.tile.columns : plan.tile.rows),
          .cluster = plan.cluster,
          .across = across};
  if (plan.loop == Loop::hopper) fit_hopper();
  if (plan.loop == Loop::portable) fit_portable();
}

bool GemmSetup::fits() const {
  return stages >= (plan.pairs_pieces ? 3 : 2) &&
         !(plan.loop == Loop::portable && plan.tile.accumulators_per_thread() >= 128 &&
           addend == Addend::strided);
}

bool GemmSetup::reads_operands() const {
  return plan.loop != Loop::hopper ||
         (as_stored(a.stored).fits_tensor_map() && as_stored(b.stored).fits_tensor_map());
}

std::vector<int> GemmSetup::cluster_split_counts() const {
  std::vector<int> counts;
  if (plan.loop != Loop::hopper || plan.makes_pieces()) return counts;
  GemmPlan split = plan;
  for (const int blocks : {2, 4}) {
    split.cluster_splits = blocks;
    const int room = usable_multiprocessors(split, gpu) * block.resident_blocks;
    if (work.tiles() * blocks <= room && splittable_steps() >= 4 * blocks) counts.push_back(blocks);
  }
  return counts;
}

void GemmSetup::repack(Operand& operand) const {
  const bool k_major = operand.given.row_major() || plan.needs_k_major(operand.extent);
  Stack copy = k_major ? operand.given : operand.given.transposed();
  if (plan.makes_pieces()) copy.columns = 3 * round_up(copy.columns, 64);
  // Rows that start on cache lines load fastest, but would be mostly padding if they are short.
  const std::int64_t unit = (copy.columns > 256 ? 128 : 16) / size_of(operand.element);
  const std::int64_t pitch = round_up(copy.columns, unit);
  copy.array = {nullptr, pitch, 1, pitch * copy.rows};
  copy.dtype = operand.element;
  copy.pack_batch(problem.batch);
  operand.stored = k_major ? copy : copy.transposed();
}

void GemmSetup::count_in_words(Packing packing) {
  b.element = DType::uint32;
  b.k_major = packing.along_k;
  b.depth = packing.along_k ? a.depth * packing.bits / 32 : a.depth;
  if (!packing.along_k) b.extent = b.extent * packing.bits / 32;
  b.starts_aligned = (packing.along_k ? b.stored : b.stored.transposed()).aligned_rows(16);
  b.access = Access::aligned;  // Words need no shifting.
}

/// No instruction transposes bytes.
void GemmSetup::read_bytes_along_k() {
  for (Operand* operand : {&a, &b}) {
    operand->k_major = true;
    operand->starts_aligned = operand->stored.aligned_rows(16);
    operand->access = operand->starts_aligned ? Access::aligned : Access::elements;
  }
  a.access = needs.a_access.value_or(a.access);
}

void GemmSetup::choose_accesses() {
  // Small tiles can spare the memory that lets one variant serve every alignment.
  const bool is_large =
      plan.loop == Loop::own || (a.extent + b.extent) * plan.tile.depth_bytes > 20'000;
  const bool is_aligned = is_large && is_half(a.element) && a.starts_aligned && b.starts_aligned;
  for (Operand* operand : {&a, &b}) {
    if (plan.loop == Loop::hopper) break;
    const Stack& stored = operand->stored;
    const bool has_runs = stored.dtype == operand->element && as_stored(stored).contiguous_rows();
    operand->access = !has_runs    ? Access::elements
                      : is_aligned ? Access::aligned
                                   : Access::contiguous;
  }
  a.access = needs.a_access.value_or(a.access);
}

Addend GemmSetup::choose_addend() const {
  const bool is_listed = needs.rows == Rows::listed;
  if (!problem.has_c() || plan.splits > 1) return Addend::none;
  if (c.array.row_stride == 0 && !is_listed) return Addend::bias;
  // Wider values would take too many of the ring's stages.
  if (plan.loop == Loop::hopper && is_half(c.dtype) && plan.tile.columns % 64 == 0 &&
      c.fits_tensor_map() && !is_listed && !plan.b_in_registers && plan.cluster_splits == 1) {
    return Addend::ring;
  }
  const bool pairs = c.columns % 2 == 0 && c.aligned_rows(2 * size_of(c.dtype));
  return pairs ? Addend::pairs : Addend::strided;
}

void GemmSetup::choose_store() {
  const bool by_warpgroups = plan.loop == Loop::hopper && !plan.b_in_registers;
  const bool has_lines = by_warpgroups && plan.tile.columns >= 64;
  const bool may_use_tma = by_warpgroups && !needs.own_store_ratio && needs.rows == Rows::strided;
  const auto has_vectors = [](const Stack& stack) {
    return stack.columns * size_of(stack.dtype) % 16 == 0;
  };
  turned_store = may_use_tma && plan.tile.columns >= 32 && is_half(out.dtype) &&
                 !out.contiguous_rows() && has_vectors(out.transposed()) &&
                 out.transposed().fits_tensor_map();
  tma_store = (may_use_tma && has_lines) || turned_store;
  deferred_store = has_lines && is_half(out.dtype) && !plan.tile.pingpong &&
                   plan.tile.warps() <= 8 && !plan.makes_pieces() && !needs.has_own_step &&
                   !needs.own_store_ratio && plan.cluster_splits == 1 &&
                   (plan.splits > 1 || problem.activation <= Activation::relu);
  aligned_store = has_vectors(out) && (tma_store ? out.fits_tensor_map() : out.aligned_rows(16));
}

void GemmSetup::fit_hopper() {
  const int stage_bytes = a.stage_bytes() + b.stage_bytes();
  const int resident = std::max(plan.tile.resident_blocks, 1);
  const int room = (gpu.shared_bytes + 1024) / resident - 1024;
  const int warps = plan.tile.warps() * (plan.tile.pingpong ? 2 : 1);
  const auto warp_row_bytes =
      static_cast<int>(plan.tile.columns / plan.tile.warp_columns * size_of(out.dtype));
  const int buffer_bytes =
      plan.b_in_registers ? 16 * std::min(warp_row_bytes, 128) : store_buffer_bytes;
  const auto other_bytes = [&](int buffers) {
    return 1024 + round_up(warps * buffers * buffer_bytes, 1024);
  };
  const auto stages_beside = [&](int buffers) {
    return std::min((room - other_bytes(buffers)) / stage_bytes, 16);
  };
  // A second buffer speeds up stores, but is not worth one of few stages.
  store_buffers = stages_beside(2) < std::min(stages_beside(1), 6) ? 1 : 2;
  stages = stages_beside(store_buffers);
  block = {32 * warps + 128, stages * stage_bytes + other_bytes(store_buffers), resident};
}

// Smaller tiles wait for memory, and have more blocks to fill each other's gaps.
bool GemmSetup::interleaves() const {
  return plan.loop == Loop::portable && plan.arithmetic == Arithmetic::half &&
         !needs.has_own_step && needs.loads_whole_blocks &&
         plan.tile.accumulators_per_thread() >= 64 && plan.tile.depth_bytes == 128 &&
         a.access != Access::elements && b.access == Access::aligned;
}

// Registers must hold two slices of a warp's rows and columns.
bool GemmSetup::lags() const {
  const TileShape& tile = plan.tile;
  return interleaves() && tile.rows / tile.warp_rows + tile.columns / tile.warp_columns <= 128;
}

int GemmSetup::overhang_bytes() const {
  const auto bytes = [&](const Operand& operand) {
    if (operand.access != Access::contiguous || !is_half(operand.element)) return 0;
    return 16 * (operand.k_major ? operand.extent : plan.depth(operand.element));
  };
  return bytes(a) + bytes(b);
}

int GemmSetup::ring_or_stores(int ring_bytes) const {
  return std::max(ring_bytes, plan.tile.warps() * store_buffer_bytes);
}

void GemmSetup::fit_portable() {
  const int stage_bytes = a.stage_bytes() + b.stage_bytes();
  const int overhangs = overhang_bytes();
  stages = std::min((consumer_shared_bytes - 2048) / (stage_bytes + overhangs),
                    a.extent + b.extent > 128 && !plan.pairs_pieces ? 3 : 4);
  const int other_bytes = (stages * overhangs + 16) / 1024 * 1024 + 1024;
  const int all_bytes = other_bytes + stages * stage_bytes;

  const int sets = (plan.arithmetic == Arithmetic::split ? 3 : 1) +
                   int{plan.makes_pieces() || needs.doubles_accumulators};
  const int registers = sets * plan.tile.accumulators_per_thread();
  int resident = registers > 96 ? 2 : registers > 32 || !is_half(a.element) ? 3 : 4;
  if (needs.crowds_registers && plan.arithmetic == Arithmetic::fma) resident = 2;
  const bool is_tight = needs.crowds_registers || !is_half(a.element);
  if (resident == 3 && is_tight && 3 * all_bytes > gpu.multiprocessor_shared_bytes) resident = 2;
  if (plan.tile.resident_blocks > 0) resident = plan.tile.resident_blocks;

  // A short K leaves room for more blocks.
  const int used = needs.cuts_k_anywhere || plan.pairs_pieces
                       ? stages
                       : std::min(stages, ceil_div(work.k_steps, work.splits));
  block = {32 * plan.tile.warps(), ring_or_stores(other_bytes + used * stage_bytes), resident,
           all_bytes};
}

bool GemmSetup::streams(const Operand& operand) const {
  const bool is_a = &operand == &a;
  const Stack& own = operand.stored;
  const double other_bytes = (is_a ? b : a).stored.bytes();
  if (2 * (own.bytes() + other_bytes) <= real(gpu.l2_bytes)) return false;
  // A tall operand is a layer's input, which another branch may read next.
  const bool is_tall = own.rows > 16 * own.columns;
  if (is_tall && own.bytes() + other_bytes + out.bytes() <= 0.75 * real(gpu.l2_bytes)) return false;
  // The blocks of a split K run at the same time, and their parts are worth keeping.
  if (plan.splits > 1) return 4 * own.bytes() >= other_bytes;
  const std::int64_t readers =
      (is_a ? work.cluster_columns() : work.cluster_rows()) * work.matrices / own.distinct;
  const bool tiles_share_lines = !operand.k_major && !as_stored(own).aligned_rows(128);
  return readers == 1 && !tiles_share_lines && own.bytes() >= other_bytes;
}

}  // namespace wootz::detail::cuda
