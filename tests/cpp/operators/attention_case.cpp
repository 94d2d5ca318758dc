#include "operators/attention_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "check.h"
#include "wootz/ptx/types.h"

namespace wootz::test {
namespace {

constexpr double unbounded = INFINITY;
constexpr Index hidden_slot = -1;

bool is_coded(const Layout& cache) { return cache.dtype == DType::float8_e4m3fn; }

Index used_length(const AttentionCase& call, Index batch) {
  if (!call.kv_lengths) return call.size.keys;
  return std::clamp<Index>(call.kv_lengths->values[batch], 0, call.size.keys);
}

/// The row of `k` and `v` for each key of a head. Empty if a page is out of range.
std::optional<std::vector<Index>> cache_slots(const AttentionCase& call, Index batch, Index head) {
  const Index page_size = call.k.shape[2];
  std::vector<Index> slots;
  for (Index key = 0; key < used_length(call, batch); ++key) {
    const auto& table = call.page_table;
    const Index page =
        table ? table->values[batch * table->layout.shape[1] + key / page_size] : batch;
    if (page < -1 || page >= call.k.shape[0]) return std::nullopt;
    slots.push_back(page == -1 ? hidden_slot
                               : (page * call.size.key_heads + head) * page_size + key % page_size);
  }
  return slots;
}

/// They stay finite in float16. Unused slots are left as they are.
void add_attention_outliers(Random& random, const AttentionCase& call, AttentionValues& values) {
  const auto replace = [&](std::vector<double>& array, double value) {
    double& element = array[random.between(0, std::ssize(array) - 1)];
    if (std::isfinite(element)) element = value;
  };
  for (Index left = random.pick({1, 4, 30}); left > 0; --left) {
    replace(values.q, 60 * random.real());
    replace(values.k, 100 * random.real());
    replace(values.v, 30000 * random.real());
  }
  // Whether an added -inf hides a NaN score is not defined, nor what a hidden row of v does.
  if (call.mask && call.mask->layout.dtype != DType::boolean) return;
  if (random.one_in(2)) replace(values.q, NAN);
  if (random.one_in(4)) replace(values.k, NAN);
}

/// Queries are large enough for the weights to differ widely.
AttentionValues draw_attention_values(Random& random, const AttentionCase& call) {
  const double unused = call.has_special_values ? random.pick({unbounded, -unbounded}) : NAN;
  AttentionValues values{std::vector<double>(element_count(call.q.shape)),
                         std::vector<double>(element_count(call.k.shape), unused),
                         std::vector<double>(element_count(call.v.shape), unused)};
  const AttentionSize& size = call.size;
  const auto draw = [&] { return random.real(); };
  std::ranges::generate(values.q, [&] { return 6 * draw(); });
  for (Index head = 0; head < size.batch * size.key_heads; ++head) {
    const auto slots = cache_slots(call, head / size.key_heads, head % size.key_heads);
    for (const Index slot : slots.value_or(std::vector<Index>{})) {
      if (slot == hidden_slot) continue;
      std::generate_n(&values.k[slot * size.depth], size.depth, draw);
      std::generate_n(&values.v[slot * size.value_depth], size.value_depth, draw);
    }
  }
  if (call.has_special_values) add_attention_outliers(random, call, values);
  if (call.edit) call.edit(values);
  return values;
}

/// The first `columns` of each row of a cache, as they count.
std::vector<double> cache_values(const AttentionCase& call, const Array& cache, Index columns,
                                 const CacheScale& scale) {
  const ConstView view = cache;
  const std::vector<double> stored = cache.values();
  std::vector<double> values;
  for (Index row = 0; row < std::ssize(stored) / view.shape[3]; ++row) {
    double factor = scale.factor;
    if (call.head_scales && view.dtype == DType::float8_e4m3fn)
      factor *= call.head_scales->values[row / view.shape[2] % view.shape[1]];
    for (Index i = 0; i < columns; ++i) values.push_back(factor * stored[row * view.shape[3] + i]);
  }
  return values;
}

/// The definition, one query at a time.
struct AttentionReference {
  const AttentionCase& call;
  AttentionValues values;
  std::vector<double> mask, sinks;
  Bounded& out;
  Bounded& lse;
  const AttentionSize& size = call.size;
  DType dtype = promote(is_coded(call.k) ? call.q.dtype : promote(call.q.dtype, call.k.dtype),
                        is_coded(call.v) ? call.q.dtype : call.v.dtype);
  bool is_tf32 = dtype == DType::float32 && call.options.precision == Precision::tf32;

  struct Term {
    double score;
    double error;
    Index slot;
  };

  /// After an outlier, every addition of a sum rounds at the outlier's size.
  double outlier_error(Index additions) const {
    return call.has_special_values ? 0x1p-23 * static_cast<double>(additions) : 0;
  }

  double bias(const Dims& index) const {
    if (!call.mask) return 0;
    const Dims& shape = call.mask->layout.shape;
    Index position = 0;
    for (int axis = 0; axis < shape.size(); ++axis) {
      position = position * shape[axis] + index[4 - shape.size() + axis] % shape[axis];
    }
    if (call.mask->layout.dtype != DType::boolean) return mask[position];
    return mask[position] != 0 ? 0 : -unbounded;
  }

  bool is_in_window(Index distance) const {
    const auto& [left, right] = call.options.window;
    return !(call.options.causal && distance > 0) && !(left && -distance > *left) &&
           !(right && distance > *right);
  }

  Term term(const double* q, Index slot, double added) const {
    const double* k = &values.k[slot * size.depth];
    double score = 0;
    double error = 0;
    for (Index i = 0; i < size.depth; ++i) {
      score += q[i] * k[i];
      error += std::abs(q[i] * k[i]);
    }
    const double scale = call.options.scale ? *call.options.scale : 1 / std::sqrt(size.depth);
    score *= scale;
    error *= std::abs(scale) * ((is_tf32 ? 0x1p-10 : 0x1p-20) + outlier_error(size.depth));
    if (const auto cap = call.options.softcap) {
      score = *cap * std::tanh(score / *cap);
      error += std::abs(score) * (dtype == DType::float32 && !is_tf32 ? 0x1p-20 : 0x1p-10);
    }
    // A huge bias absorbs the score in float64 too.
    return {score + added, error + (std::abs(added) < 1e30 ? 0x1p-22 * std::abs(added) : 0), slot};
  }

  void add_constant(double value, double log, double error) const {
    for (Index i = 0; i < size.value_depth; ++i) out.add(value, error);
    lse.add(log, error);
  }

  void add_query(Index batch, Index head, Index query, const std::vector<Index>& slots) const {
    const double* q =
        &values.q[((batch * size.query_heads + head) * size.queries + query) * size.depth];
    std::vector<Term> terms;
    if (call.sinks && sinks[head] != -unbounded) terms.push_back({sinks[head], 0, hidden_slot});
    for (Index key = 0; key < std::ssize(slots); ++key) {
      if (slots[key] == hidden_slot) continue;
      if (!is_in_window(key - (query + std::ssize(slots) - size.queries))) continue;
      const double added = bias({batch, head, query, key});
      if (added != -unbounded) terms.push_back(term(q, slots[key], added));
    }
    if (terms.empty()) return add_constant(0, -unbounded, 0);

    // A weight may be rounded to the type, in which it may also be subnormal.
    const double rounding =
        (is_tf32 ? 0x1p-10 : spacing(dtype, 1) / 2 + 0x1p-19) + outlier_error(std::ssize(terms));
    const double underflow = std::max(spacing(dtype, 0), 0x1p-120);
    double maximum = -unbounded;
    for (const Term& each : terms) maximum = std::max(maximum, each.score);
    double denominator = 0;
    double denominator_error = 0;
    std::vector<double> sums(size.value_depth);
    std::vector<double> errors(size.value_depth);
    for (const auto& [score, score_error, slot] : terms) {
      const double weight = std::exp(score - maximum);
      const double error = weight * (rounding + score_error) + std::min(underflow, 2 * weight);
      denominator += weight;
      denominator_error += error;
      for (Index i = 0; slot != hidden_slot && i < size.value_depth; ++i) {
        const double value = values.v[slot * size.value_depth + i];
        sums[i] += weight * value;
        errors[i] += error * std::abs(value);
      }
    }
    for (Index i = 0; i < size.value_depth; ++i) {
      const double value = sums[i] / denominator;
      out.add(value, (errors[i] + std::abs(value) * denominator_error) / denominator);
    }
    lse.add(maximum + std::log(denominator),
            denominator_error / denominator + 0x1p-21 * std::abs(maximum));
  }

  void add_all(Random& random) const {
    const Index work = size.batch * size.query_heads * size.queries * size.keys *
                       (size.depth + size.value_depth + 40);
    // A query that is left out must not be NaN, which with special values any may be.
    const Index sampling =
        call.has_special_values ? 1 : 1 + work / (on_gpu() ? 400'000'000 : 4'000'000);
    for (Index batch = 0; batch < size.batch; ++batch) {
      for (Index head = 0; head < size.query_heads; ++head) {
        const auto slots = cache_slots(call, batch, head / (size.query_heads / size.key_heads));
        for (Index query = 0; query < size.queries; ++query) {
          if (!slots) {
            add_constant(NAN, NAN, 0);
          } else if (random.one_in(sampling) || (head == 0 && query == size.queries - 1)) {
            add_query(batch, head, query, *slots);
          } else {
            add_constant(0, 0, unbounded);
          }
        }
      }
    }
  }
};

DType any_float_type(Random& random) {
  return random.pick({DType::float32, DType::float16, DType::bfloat16});
}

AttentionSize random_attention_size(Random& random, Index work) {
  const auto near = [&](std::initializer_list<Index> edges) {
    return std::max<Index>(1, random.pick(edges) + random.pick({0, 0, -1, 1, 5}));
  };
  while (true) {
    const Index key_heads = random.between(1, 3);
    AttentionSize size{random.between(1, 3),
                       key_heads * random.pick({1, 1, 2, 4, 7}),
                       key_heads,
                       near({1, 1, 1, 4, 16, 48, 128, 300}),
                       near({1, 16, 64, 128, 256, 600, 1100}),
                       near({1, 8, 16, 32, 64, 72, 128, 264})};
    if (random.one_in(3)) size.value_depth = near({1, 16, 40, 64, 128});
    const Index rows = size.query_heads * size.queries;
    const Index elements = rows + size.key_heads * size.keys;
    if (size.batch * (rows * size.keys + 100 * elements) * (size.depth + size.value_depth) <=
        work) {
      return size;
    }
  }
}

double lowest_value(DType dtype) {
  if (dtype == DType::float16) return -65504;
  return dtype == DType::bfloat16 ? -0x1.fep127 : -0x1.fffffep127;
}

/// Stripes that hide whole blocks, or noise that hides single keys. With special values, some or
/// all of those keys get the lowest value, and so count for a query that has no better one.
void add_random_mask(Random& random, AttentionCase& call) {
  const AttentionSize& size = call.size;
  const DType dtype = random.one_in(2) ? DType::boolean : any_float_type(random);
  const Index lowest_one_in = call.has_special_values ? random.pick({1, 1, 2, 50}) : 0;
  const Dims shape =
      random_broadcast(random, {size.batch, size.query_heads, size.queries, size.keys});
  const Index stripe = random.pick({0, 0, 40, 300});
  call.with_mask(random_layout(random, dtype, shape, false), [&](Index query, Index key) {
    const bool keeps = stripe > 0 ? (query + key) / stripe % 2 == 1 : !random.one_in(3);
    if (dtype == DType::boolean) return keeps ? 1.0 : 0.0;
    if (keeps) return 3 * random.real();
    return lowest_one_in > 0 && random.one_in(lowest_one_in) ? lowest_value(dtype) : -unbounded;
  });
}

void add_random_cache(Random& random, AttentionCase& call) {
  const auto any_integer_type = [&] {
    return random.pick({DType::int32, DType::int32, DType::int64, DType::int16});
  };
  std::vector<Index> lengths(call.size.batch);
  for (Index& length : lengths) length = random.between(-1, call.size.keys + 1);
  call.with_lengths(lengths, any_integer_type());
  if (random.one_in(2)) return;
  call.paged(random.pick({1, 3, 8, 16, 16, 48, 256}), any_integer_type());
  if (!call.page_table) return;
  auto& [layout, entries] = *call.page_table;
  layout = random_layout(random, layout.dtype, layout.shape, false);
  if (random.one_in(2)) entries[random.between(0, std::ssize(entries) - 1)] = -1;
}

}  // namespace

AttentionCase::AttentionCase(const AttentionSize& size, DType dtype)
    : size(size),
      q{dtype, {size.batch, size.query_heads, size.queries, size.depth}},
      k{dtype, {size.batch, size.key_heads, size.keys, size.depth}},
      v{dtype, {size.batch, size.key_heads, size.keys, size.value_depth}},
      out{dtype, {size.batch, size.query_heads, size.queries, size.value_depth}, {}, 64} {}

AttentionCase& AttentionCase::causal() {
  options.causal = true;
  return *this;
}

AttentionCase& AttentionCase::window(std::optional<Index> left, std::optional<Index> right) {
  options.window = {left, right};
  return *this;
}

AttentionCase& AttentionCase::scale(float scale) {
  options.scale = scale;
  return *this;
}

AttentionCase& AttentionCase::softcap(float softcap) {
  options.softcap = softcap;
  return *this;
}

AttentionCase& AttentionCase::with_lse() {
  lse = {DType::float32, {size.batch, size.query_heads, size.queries}, {}, 64};
  return *this;
}

AttentionCase& AttentionCase::with_sinks(DType dtype) {
  std::vector<double> logits(size.query_heads);
  for (Index head = 0; head < size.query_heads; ++head) logits[head] = 6.0 - head * 5 % 11;
  sinks = {{dtype, {size.query_heads}}, logits};
  return *this;
}

AttentionCase& AttentionCase::with_lengths(const std::vector<Index>& lengths, DType dtype) {
  kv_lengths = {{dtype, {size.batch}}, lengths};
  return *this;
}

AttentionCase& AttentionCase::paged(Index page_size, DType dtype) {
  const Index max_pages = (size.keys + page_size - 1) / page_size;
  size.keys = max_pages * page_size;
  std::vector<Index> entries(size.batch * max_pages, 30000);
  std::vector<Index*> used;
  for (Index i = 0; i < std::ssize(entries); ++i) {
    if (i % max_pages * page_size < used_length(*this, i / max_pages)) used.push_back(&entries[i]);
  }
  std::vector<Index> pool(used.size() + 2);
  std::iota(pool.begin(), pool.end(), 0);
  Random random(page_size);
  for (Index i = 0; i < std::ssize(used); ++i) {
    std::swap(pool[i], pool[random.between(i, std::ssize(pool) - 1)]);
    *used[i] = pool[i];
  }
  page_table = {{dtype, {size.batch, max_pages}}, entries};
  for (Layout* cache : {&k, &v}) {
    cache->shape = {std::ssize(pool), size.key_heads, page_size, cache->shape[3]};
  }
  return *this;
}

AttentionCase& AttentionCase::with_mask(const Layout& layout,
                                        const std::function<double(Index, Index)>& value) {
  const Dims shape = joined({1, 1}, layout.shape);
  const Index rows = shape[shape.size() - 2];
  const Index columns = shape[shape.size() - 1];
  std::vector<double> values(element_count(shape));
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = value(i / columns % rows, i % columns);
  mask = {layout, values};
  return *this;
}

AttentionCase& AttentionCase::heads_inside() {
  for (Layout* array : {&q, &k, &v, &out}) {
    const Dims& shape = array->shape;
    array->strides = {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1};
  }
  return *this;
}

AttentionCase& AttentionCase::misaligned() {
  for (Layout* array : {&q, &k, &v, &out}) {
    Dims padded = array->shape;
    padded[3] |= 1;
    array->strides = row_major_strides(padded);
    array->guard += 3;
  }
  return *this;
}

AttentionCase& AttentionCase::coded(float k_factor, float v_factor, bool per_head) {
  k.dtype = v.dtype = DType::float8_e4m3fn;
  options.k_scale.factor = k_factor;
  options.v_scale.factor = v_factor;
  std::vector<double> factors(size.key_heads);
  for (Index head = 0; head < size.key_heads; ++head) factors[head] = 0.75 - 1.25 * (head % 3);
  if (per_head) head_scales = {{DType::float32, {size.key_heads}}, factors};
  return *this;
}

AttentionCase& AttentionCase::latent() {
  values_in_keys = true;
  return *this;
}

AttentionCase& AttentionCase::with_values(const std::function<void(AttentionValues&)>& change) {
  edit = change;
  return *this;
}

void add_random_options(Random& random, AttentionCase& call) {
  if (random.one_in(2)) add_random_cache(random, call);
  if (random.one_in(call.has_special_values ? 2 : 3)) add_random_mask(random, call);
  if (random.one_in(3)) call.causal();
  if (random.one_in(4)) call.options.window.left = random.pick({0, 1, 20, 100, 300, -2});
  if (random.one_in(6)) call.options.window.right = random.pick({0, 3, 70, -5});
  if (random.one_in(4)) call.scale(random.pick({0.0F, -0.1F, 0.3F}));
  if (random.one_in(4)) call.softcap(random.pick({0.5F, 5.0F, 50.0F}));
  if (random.one_in(4)) call.with_sinks(any_float_type(random));
  if (call.sinks && call.has_special_values) {
    call.sinks->values[random.between(0, call.size.query_heads - 1)] = -unbounded;
  }
  if (random.one_in(2)) call.with_lse();
  if (call.lse) call.lse = random_layout(random, DType::float32, call.lse->shape, false);
}

AttentionCase random_attention_case(Random& random, Index work, bool has_special_values) {
  const DType dtype = any_float_type(random);
  AttentionCase call(random_attention_size(random, work), dtype);
  call.has_special_values = has_special_values;
  add_random_options(random, call);
  // Caches get no zero strides, under which NaN in unused slots would land in used ones.
  const bool mixes_types = random.one_in(5);
  for (Layout* array : {&call.q, &call.k, &call.v, &call.out}) {
    if (mixes_types) array->dtype = any_float_type(random);
    if (random.one_in(2)) continue;
    const bool may_repeat = array == &call.q || (array != &call.out && !call.kv_lengths);
    *array = random_layout(random, array->dtype, array->shape, may_repeat);
  }
  return call;
}

AttentionCase random_serving_case(Random& random, Index work) {
  AttentionCase call = random_attention_case(random, work, random.one_in(4));
  if (random.one_in(2)) {
    call.size.depth = round_up(call.size.depth, 16);
    call.size.value_depth = round_up(call.size.value_depth, 16);
    for (Layout* array : {&call.q, &call.k, &call.v, &call.out}) {
      const bool is_deep = array == &call.q || array == &call.k;
      array->shape[3] = is_deep ? call.size.depth : call.size.value_depth;
      *array = {call.q.dtype, array->shape, {}, 64};
    }
  }
  // A NaN in a hidden key would be one in its value too.
  if (call.size.value_depth <= call.size.depth && !call.has_special_values && random.one_in(3))
    call.v.dtype = call.latent().k.dtype;
  if (random.one_in(4)) return call;
  const DType plain = call.v.dtype;
  call.coded(random.pick({1.0F, 0.37F, -2.0F}), random.pick({1.0F, 0.01F}), random.one_in(2));
  if (!call.values_in_keys && random.one_in(6)) call.v.dtype = plain, call.options.v_scale = {};
  return call;
}

std::vector<double> upload_factors(std::optional<Array>& array,
                                   const std::optional<MaskInput>& input) {
  upload(input, array);
  if (!input || !array) return {};
  return input->layout.dtype == DType::boolean ? input->values : array->values();
}

std::string describe(const AttentionCase& call) {
  std::ostringstream text;
  text << describe("q", call.q) << describe("k", call.k) << describe("v", call.v)
       << describe("out", call.out);
  if (call.lse) text << describe("lse", *call.lse);
  if (call.mask) text << describe("mask", call.mask->layout);
  if (call.sinks) text << describe("sinks", call.sinks->layout);
  if (call.page_table) text << describe("page_table", call.page_table->layout);
  text << "\n ";
  for (Index batch = 0; call.kv_lengths && batch < std::min<Index>(call.size.batch, 8); ++batch) {
    text << " length " << call.kv_lengths->values[batch];
  }
  const AttentionOptions& options = call.options;
  if (options.causal) text << " causal";
  if (options.window.left) text << " left " << *options.window.left;
  if (options.window.right) text << " right " << *options.window.right;
  if (options.scale) text << " scale " << *options.scale;
  if (options.softcap) text << " softcap " << *options.softcap;
  return text.str();
}

void Bounded::add(double value, double error) {
  values.push_back(value);
  errors.push_back(error);
}

void Bounded::poison(Array& array) const {
  if (std::ranges::any_of(values, [](double x) { return std::isnan(x); })) return array.fill(4096);
  array.set({});
}

void Bounded::compare(const Array& array, const std::string& description) const {
  const ConstView view = array;
  const std::vector<double> results = array.values();
  CHECK(results.size() == values.size());
  for (Index i = 0; i < std::ssize(results); ++i) {
    const double distance = std::abs(results[i] - values[i]);
    if (results[i] == values[i] || distance <= errors[i]) continue;
    if (distance <= errors[i] + spacing(view.dtype, std::abs(values[i]) + errors[i]) / 2) continue;
    if (std::isnan(results[i]) && std::isnan(values[i])) continue;
    Dims index = row_major_strides(view.shape);
    for (int axis = 0; axis < index.size(); ++axis)
      index[axis] = i / index[axis] % view.shape[axis];
    std::ostringstream text;
    text.precision(9);
    text << "element " << to_string(index) << " is " << results[i] << ", not " << values[i]
         << " within " << errors[i] << description;
    fail(text.str());
  }
}

PreparedAttention::PreparedAttention(Random& random, const AttentionCase& call)
    : call_(call), q_(call.q), k_(call.k), v_(call.v), out_(call.out) {
  const AttentionValues drawn = draw_attention_values(random, call);
  q_.set(drawn.q);
  k_.set(drawn.k);
  v_.set(drawn.v);
  if (call.lse) lse_.emplace(*call.lse);
  if (const auto& lengths = call.kv_lengths) {
    kv_lengths_.emplace(lengths->layout).set_integers(lengths->values);
  }
  if (const auto& table = call.page_table) {
    page_table_.emplace(table->layout).set_integers(table->values);
  }
  upload(call.head_scales, head_scales_);
  const AttentionReference reference{
      call,
      {q_.values(), cache_values(call, k_, call.size.depth, call.options.k_scale),
       cache_values(call, call.values_in_keys ? k_ : v_, call.size.value_depth,
                    call.options.v_scale)},
      upload_factors(mask_, call.mask),
      upload_factors(sinks_, call.sinks),
      expected_out_,
      expected_lse_};
  reference.add_all(random);
}

void PreparedAttention::visit(const AttentionRunner& run) const {
  AttentionOptions options = call_.options;
  options.mask = view_of(mask_);
  options.sinks = view_of(sinks_);
  options.kv_lengths = view_of(kv_lengths_);
  options.page_table = view_of(page_table_);
  if (lse_) options.lse = static_cast<View>(*lse_);
  if (is_coded(call_.k)) options.k_scale.per_head = view_of(head_scales_);
  if (is_coded(call_.v)) options.v_scale.per_head = view_of(head_scales_);
  ConstView v = call_.values_in_keys ? k_ : v_;
  v.shape[3] = call_.size.value_depth;
  run(q_, k_, v, out_, options);
}

void PreparedAttention::check(const AttentionRunner& run, const std::string& label) {
  expected_out_.poison(out_);
  if (lse_) expected_lse_.poison(*lse_);
  visit(run);
  const std::string description = "\n  " + label + describe(call_);
  expected_out_.compare(out_, " in out" + description);
  if (lse_) expected_lse_.compare(*lse_, " in lse" + description);
}

void run_attention(const ConstView& q, const ConstView& k, const ConstView& v, const View& out,
                   const AttentionOptions& options) {
  scaled_dot_product_attention(q, k, v, out, options);
}

}  // namespace wootz::test
