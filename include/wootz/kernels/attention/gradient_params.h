#pragma once

// What the host passes to the kernels of attention's backward pass.
//
// A block of its loops owns some keys and streams the queries past them, or the other way round.
// Each side has a scoring operand, Q or K, and a weighing one, dO or V. The scoring operands'
// product is S, and the weighing ones' is dP.

#include "wootz/kernels/attention/params.h"
#include "wootz/kernels/attention/query_terms.h"
#include "wootz/kernels/loops/flat_layout.h"

namespace wootz::kernels {

template <class Scoring, class Weighing = Scoring>
struct Operands {
  Scoring scoring;
  Weighing weighing;
};

/// All that decides a score's gradient, but the two products.
struct GradientRules {
  int queries;
  int keys;
  int left;
  int right;
  int depth;
  int value_depth;
  IntegerArray lengths;
  HeadArray mask;
  HeadArray terms;  ///< Of QueryTerms.
  ScoreOptions scores;
  Dropout dropout;
};

/// A unit is one part of the columns, in one split of the steps, of one head of the owned side.
struct GradientSchedule {
  TileOrder order;
  FastDivisor column_parts;
  FastDivisor splits;
  FastDivisor heads;
  FastDivisor group;
  HeadArray kinds;  ///< Of (sequence, query head, block of queries, block of keys).
};

/// The floats of a block of queries in `query_sums`, which lie as two warpgroups hold them.
inline constexpr int query_sum_floats = 2 * 64 * 64;

struct GradientParams {
  GradientRules rules;
  GradientSchedule schedule;
  /// dK and dV, or dQ alone. With splits, each head's follow each other as heads.
  Operands<HeadArray> gradients;
  HeadArray query_sums;  ///< Its rows are blocks of queries.
};

template <class Array>
struct GradientLoopParams {
  Operands<Array> own;
  Operands<Array> streamed;
  GradientParams loop;
};

struct FindTermsParams {
  GradientRules rules;
  HeadArray out, d_out, lse, d_lse, sinks;
  FastDivisor row_tiles;
  FastDivisor heads;
  const TileList* list;  ///< Of packed sequences.
  float* cleared;
  int64 cleared_floats;
};

struct MaskGradientParams {
  GradientRules rules;
  Operands<HeadArray> queries, keys;
  /// Counts of sequences, heads, blocks of queries and blocks of keys. One of each two is 1.
  FastDivisor owned[4];
  FastDivisor summed[4];
  uint32 turns;  ///< Through all that is summed.
  FastDivisor splits;
  FastDivisor group;
  HeadArray out;  ///< Each head's splits follow each other as heads.
  int out_rows;
  int out_columns;
};

struct SumTermsParams {
  const float* from;
  void* to;
  FlatLayout first_terms;  ///< Of each result.
  FlatLayout later_terms;  ///< From there.
  FlatLayout results;
  int64 result_count;
  int64 term_count;
};

inline constexpr int find_terms_rows = 32;
inline constexpr int find_terms_threads = 8 * find_terms_rows;
inline constexpr int sum_terms_threads = 256;

}  // namespace wootz::kernels
