// Running folds along the middle axis of [outer, length, inner], which read and write memory once.
//
// A *line* is a strip of `across * width` columns, down the whole length. A team of threads keeps a
// *piece* of a line in registers: each of its `members` has `repeats` vectors. A vector lies along
// the axis (`depth` elements) or over columns (`width`), and a warp's vectors are neighbours.
// Where rows are misaligned, a vector `is_spread`: its columns lie `across` apart and move singly.
//
// If a line `is_chained`, it has many pieces, each a block. Their totals form a Fenwick tree of
// radix `members`: a piece sends the total of the largest aligned group of pieces that it ends, and
// receives those that cover what is ahead of it. So no long chain of waits forms, the order of the
// folds is fixed, and rounding errors grow only with the depth of the tree.
//
// The includer defines those constants, `threads`, `is_exclusive`, `is_reversed`, the types
// `Element` and `Value` (in which it is folded), `fold` and `identity`.

using Values = Elements<Value, width>;  // One for each of a thread's columns.

constexpr int team_threads = members * across;
constexpr int warp_members = team_threads < 32 ? members : 32 / across;
constexpr int team_warps = members / warp_members;
constexpr int lanes = depth * width;
constexpr bool is_vector = lanes > 1 && !is_spread;

__device__ constexpr int lane_at(int d, int w) {
  return (is_reversed ? depth - 1 - d : d) * width + w;
}

__device__ __forceinline__ Values nothing() {
  Values values;
  EACH(w, width) values.at[w] = identity();
  return values;
}

__device__ __forceinline__ Values fold(Values a, Values b) {
  EACH(w, width) a.at[w] = fold(a.at[w], b.at[w]);
  return a;
}

struct Folds {
  Values ahead, total;  // Of the members before this one, and of all.
};

__device__ __forceinline__ Folds fold_in_warp(Values own) {
  if constexpr (warp_members == 1) return {nothing(), own};
  constexpr int span = warp_members * across;
  const int lane = threadIdx.x % span, last = span - across + lane % across;
  const auto from_earlier = [](Values values, int gap) {
    return shuffled(values, [=](uint32 x) { return __shfl_up_sync(~0u, x, gap, span); });
  };
#pragma unroll
  for (int gap = across; gap < span; gap *= 2) {
    const Values earlier = from_earlier(own, gap);
    if (lane >= gap) own = fold(earlier, own);
  }
  return {either(lane < across, nothing(), from_earlier(own, across)),
          shuffled(own, [=](uint32 x) { return __shfl_sync(~0u, x, last, span); })};
}

__device__ __forceinline__ Folds fold_over_warps(Values of_own_warp) {
  if constexpr (team_warps == 1) return {nothing(), of_own_warp};
  __shared__ Values of_warp[threads / 32][across];
  const int warp = threadIdx.x / 32, rank = warp % team_warps, column = threadIdx.x % across;
  if (threadIdx.x % 32 < across) of_warp[warp][column] = of_own_warp;
  __syncthreads();
  Folds folds = {nothing(), nothing()};
  EACH(k, team_warps) {
    if (k == rank) folds.ahead = folds.total;
    folds.total = fold(folds.total, of_warp[warp - rank + k][column]);
  }
  if constexpr (is_chained) __syncthreads();
  return folds;
}

// The fold of the line's earlier pieces. `tree` has a mailbox for each piece, `across` apart.
__device__ __forceinline__ Values fold_over_pieces(Values own, uint32 piece,
                                                   Mailbox<Values>* tree) {
  const uint32 member = threadIdx.x / across;
  Values ahead = nothing();
  bool must_send = member == 0;
  for (uint32 group = piece, size = 1;; group /= members, size *= members) {
    const uint32 rank = group % members;
    if (must_send && rank != members - 1) {
      tree[int64(piece) * across].send(fold(ahead, own));
      must_send = false;
    }
    if (group == 0) return ahead;
    const int64 end = int64(group - rank + member + 1) * size;
    const Values sibling = member < rank ? tree[(end - 1) * across].receive() : nothing();
    ahead = fold(fold_over_warps(fold_in_warp(sibling).total).total, ahead);
  }
}

extern "C" __global__ void __launch_bounds__(threads, least_blocks)
scan(Mailbox<Values>* mailboxes, const Element* x, Element* y, int64 lines, int64 length,
     int64 inner, int64 strips, uint32 pieces) {
  if constexpr (is_one_column) inner = strips = 1;
  // Lines vary fastest, so that a piece starts well after those that it waits for.
  const int64 team = int64(blockIdx.x) * (threads / team_threads) + threadIdx.x / team_threads;
  const int64 line = is_chained ? blockIdx.x % uint32(lines) : team;
  const uint32 piece = is_chained ? blockIdx.x / uint32(lines) : 0;
  const int member = threadIdx.x / across % members, place = threadIdx.x % across;
  const int64 column = line % strips * (across * width) + place * (is_spread ? 1 : width);

  // Positions count from where the scan starts.
  constexpr int step = warp_members * depth;
  const int64 first = int64(piece) * (members * repeats * depth) +
                      member / warp_members * repeats * step + member % warp_members * depth;
  const int left = line < lines && column < inner ? min(length - first, int64(repeats * step)) : 0;
  const auto exists = [=](int r, int l) {
    return r * step < left && (l == 0 || column + l * across < inner);
  };
  const int64 row = line / strips * length + (is_reversed ? length - depth - first : first);
  const int64 stride = (is_reversed ? -step : step) * inner;
  x += row * inner + column, y += row * inner + column;

  wait_for_turn();
  Value loaded[repeats][lanes];
  EACH(r, repeats) {
    if constexpr (is_vector) {
      load_vector(loaded[r], x + r * stride, exists(r, 0));
    } else {
      EACH(l, lanes) loaded[r][l] = exists(r, l) ? x[r * stride + l * across] : Element();
    }
  }

  // What lies past the end comes last, so its value reaches no result.
  Values values[repeats][depth], of_warp = nothing();
  EACH(r, repeats) {
    Values own = nothing();
    EACH(d, depth) {
      Values element;
      EACH(w, width) element.at[w] = loaded[r][lane_at(d, w)];
      const Values inclusive = d ? fold(own, element) : element;
      values[r][d] = is_exclusive ? own : inclusive;
      own = inclusive;
    }
    const Folds folds = fold_in_warp(own);
    const Values ahead = fold(of_warp, folds.ahead);
    EACH(d, depth) values[r][d] = fold(ahead, values[r][d]);
    of_warp = fold(of_warp, folds.total);
  }

  auto [ahead, total] = fold_over_warps(of_warp);
  if (is_chained && pieces > 1) {
    Mailbox<Values>* tree = mailboxes + line * pieces * across + place;
    ahead = fold(fold_over_pieces(total, piece, tree), ahead);
  }

  EACH(r, repeats) {
    Element results[lanes];
    EACH(d, depth) EACH(w, width) {
      results[lane_at(d, w)] = Element(fold(ahead.at[w], values[r][d].at[w]));
    }
    if constexpr (is_vector) {
      if (exists(r, 0)) store_vector(y + r * stride, results);
    } else {
      EACH(l, lanes) if (exists(r, l)) y[r * stride + l * across] = results[l];
    }
  }
}
