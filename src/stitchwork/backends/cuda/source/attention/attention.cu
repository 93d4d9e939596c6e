// One pass of attention. A block owns `ROWS` positions of one side, queries or keys, and those of
// the other side pass through shared memory, `COLUMNS` at a time. Their scores stay in registers.
//
// Each side has a tile of keys or queries, and a tile of values or of the result's gradient.
// Features that do not fit come in `SLICES`. A block then gives one slice of its results, and takes
// that slice last, so that it is still there when the weights are ready.

constexpr bool IS_GRADIENT = ROLE != RESULT, OWNS_KEYS = ROLE == KEY_GRADIENTS;
constexpr int PIECE = 16 / sizeof(Element), SCORES = COLUMNS / LANES;
constexpr int HEADS_AT_ONCE = 16;

// Exponentials are powers of two. An added mask may be too large to be scaled for that, so then
// the scores are scaled only once their peak is subtracted.
constexpr double LOG2_E = 1.4426950408889634;
constexpr Real EARLY_SCALE = ADDS_MASK ? SCALE : SCALE * LOG2_E, LATE_SCALE = ADDS_MASK ? LOG2_E : 1;
constexpr Real LOWEST = sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
#define INFINITE Real(__int_as_float(0x7f800000))

// A stack is a batch entry and a key head. Its members are the query heads that share that key.
struct Strides {
  int64 stack[STACK_RANK], member, row;
};

struct Problem {
  const Element *query, *key, *value, *grad;
  const Mask* mask;
  Element* results[2];
  const Real* baseline;
  Real* statistics;
  Strides of_query, of_key, of_value, of_grad, of_mask, of_results[2];
  int64 mask_step, stack_shape[STACK_RANK], stacks, members, queries, keys;
};

// The positions of one head from `start` on.
struct Span {
  int member;
  int64 start;
};

template <class T>
struct Rows {
  T* first;
  int64 member_stride, stride;

  __device__ Rows(T* data, const Strides& strides, const Problem& p, uint32 stack)
      : first(data), member_stride(strides.member), stride(strides.row) {
#pragma unroll
    for (int axis = STACK_RANK - 1; axis >= 0; --axis) {
      first += (axis ? stack % uint32(p.stack_shape[axis]) : stack) * strides.stack[axis];
      stack /= uint32(p.stack_shape[axis]);
    }
  }
  __device__ T* at(Span span) const {
    return first + span.member * member_stride + span.start * stride;
  }
};

struct Shared {
  Tile<ROWS, KEY_WIDTH> own_keys;
  Tile<COLUMNS, KEY_WIDTH> passing_keys[STAGES];
  Tile<COLUMNS, VALUE_WIDTH> passing_values[STAGES];
  alignas(16) Real peak[STAGES][COLUMNS], log_total[STAGES][COLUMNS], baseline[STAGES][COLUMNS];
  Scratch scratch;
  Tile<ROWS, VALUE_WIDTH> own_values;  // Only gradients are given room for it.
};
static_assert(sizeof(Shared) - !IS_GRADIENT * sizeof(Shared::own_values) <= SHARED_BYTES);

// Copies to shared memory in the background. What does not exist becomes zeros.
template <int Bytes>
__device__ __forceinline__ void copy(uint32 target, const void* source, bool exists) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
                 "r"(exists ? 16 : 0));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source),
                 "n"(Bytes), "r"(exists ? Bytes : 0));
  }
}

__device__ __forceinline__ void await_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
#ifdef IN_WARP_GROUPS
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

template <int Features, int Height, int Width>
__device__ __forceinline__ void fetch(Tile<Height, Width>& tile, const Rows<const Element>& rows,
                                      Span span, int64 length, int slice) {
  constexpr int DOWN = THREADS / 8;
  const int row = threadIdx.x / 8, piece = threadIdx.x % 8;
  const int height = min(length - span.start, int64(Height)), left = slice * Width + piece * PIECE;
  const Element* first = rows.at(span) + row * rows.stride + left;
  EACH(i, (Height + DOWN - 1) / DOWN) EACH(k, Width / PIECE / 8) {
    if (Height % DOWN && row + i * DOWN >= Height) continue;
    const bool is_feature = Features == SLICES * Width || left + 8 * k * PIECE < Features;
    copy<16>(tile.address(row + i * DOWN, piece + 8 * k),
             first + i * DOWN * rows.stride + 8 * k * PIECE, is_feature && row + i * DOWN < height);
  }
}

template <int Features, int Width>
__device__ __forceinline__ void store(const Sums<Width>& sums, const Real (&factors)[HELD],
                                      const Rows<Element>& rows, Span span, int height, int slice) {
  EACH(i, HELD) EACH(run, Width / LANES / RUN) {
    const int feature = slice * Width + feature_of(run * RUN);
    Element values[RUN];
    EACH(j, RUN) values[j] = Element(sums[i][run * RUN + j] * factors[i]);
    if (row_of(i) < height && feature < Features) {
      store_vector(rows.at(span) + row_of(i) * rows.stride + feature, values);
    }
  }
}

__device__ __forceinline__ float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ double power_of_two(double x) { return exp2(x); }

template <class Merge>
__device__ __forceinline__ Real over_row(Real x, Merge merge) {
#pragma unroll
  for (int gap = 1; gap < LANES; gap *= 2) x = merge(x, __shfl_xor_sync(~0u, x, gap * LANE_STEP));
  return x;
}

// Turns dot products into scores. Of the block, only `height` by `width` exist.
__device__ __forceinline__ void score(Sums<COLUMNS>& scores, const Problem& p,
                                      const Rows<const Mask>& mask, Span queries, int64 first_key,
                                      int height, int width) {
  const Mask* corner = mask.at(queries) + first_key * p.mask_step;
  EACH(i, HELD) EACH(j, SCORES) {
    Real& x = scores[i][j];
    x *= EARLY_SCALE;
    if constexpr (HAS_MASK) {
      const int row = min(row_of(i), height - 1), column = min(column_of(j), width - 1);
      const int query = MASK_HAS_ROWS ? (OWNS_KEYS ? column : row) : 0;
      const Mask entry = corner[query * mask.stride + (OWNS_KEYS ? row : column) * p.mask_step];
      x = ADDS_MASK ? x + Real(entry) : Real(entry) != 0 ? x : -INFINITE;
    }
  }
  constexpr int KEYS = OWNS_KEYS ? ROWS : COLUMNS;
  const int lead = min(queries.start - first_key, int64(KEYS));
  if (width == COLUMNS && (!CAUSAL || lead >= KEYS - 1)) return;
  EACH(i, HELD) EACH(j, SCORES) {
    const int ahead = OWNS_KEYS ? row_of(i) - column_of(j) : column_of(j) - row_of(i);
    if (column_of(j) >= width || (CAUSAL && ahead > lead)) scores[i][j] = -INFINITE;
  }
}

// The online softmax of a thread's rows. Each lane has its own part of a total.
struct Softmax {
  Real peak[HELD], total[HELD] = {};

  __device__ Softmax() { EACH(i, HELD) peak[i] = LOWEST; }

  // Turns scores into weights, and scales the sums so far to match.
  template <int Count>
  __device__ __forceinline__ void weigh(Sums<COLUMNS>& scores, Real (&sums)[HELD][Count]) {
    EACH(i, HELD) {
      Real highest = peak[i], added = 0;
      EACH(j, SCORES) highest = fmax(highest, scores[i][j]);
      highest = over_row(highest, [](Real a, Real b) { return fmax(a, b); });
      EACH(j, SCORES) added += scores[i][j] = power_of_two((scores[i][j] - highest) * LATE_SCALE);
      const Real decay = power_of_two((peak[i] - highest) * LATE_SCALE);
      EACH(j, Count) sums[i][j] *= decay;
      total[i] = fma(total[i], decay, added);
      peak[i] = highest;
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) attend(const Problem p) {
  extern __shared__ Shared memory[];
  Shared& shared = memory[0];
  const int64 own_length = OWNS_KEYS ? p.keys : p.queries;
  const int64 passing_length = OWNS_KEYS ? p.queries : p.keys;

  // A few heads run at a time, so that they stay in the cache, and their longest blocks first.
  const uint32 tiles = (own_length + ROWS - 1) / ROWS, members = OWNS_KEYS ? 1 : p.members;
  const uint32 slice = blockIdx.x % SLICES, block = blockIdx.x / SLICES;
  const uint32 first_head = block / tiles / HEADS_AT_ONCE * HEADS_AT_ONCE;
  const uint32 heads = min(uint32(p.stacks) * members - first_head, HEADS_AT_ONCE);
  const uint32 turn = block - first_head * tiles, head = first_head + turn % heads;
  const uint32 stack = head / members, tile = OWNS_KEYS ? turn / heads : tiles - 1 - turn / heads;
  const Span own = {int(head % members), int64(tile) * ROWS};
  const int height = min(own_length - own.start, int64(ROWS));

  const Rows query(p.query, p.of_query, p, stack), key(p.key, p.of_key, p, stack);
  const Rows grad(p.grad, p.of_grad, p, stack), value(p.value, p.of_value, p, stack);
  const Rows mask(p.mask, p.of_mask, p, stack);
  const int64 all_queries = p.stacks * p.members * p.queries;
  const auto query_number = [&](Span span) {
    return (stack * p.members + span.member) * p.queries + span.start;
  };

  const auto fetch_own = [&](int slice) {
    fetch<KEY_FEATURES>(shared.own_keys, OWNS_KEYS ? key : query, own, own_length, slice);
    if constexpr (IS_GRADIENT) {
      fetch<VALUE_FEATURES>(shared.own_values, OWNS_KEYS ? value : grad, own, own_length, slice);
    }
  };
  const auto fetch_passing = [&](Span span, int slice, int stage) {
    const auto &keys = OWNS_KEYS ? query : key, &values = OWNS_KEYS ? grad : value;
    fetch<KEY_FEATURES>(shared.passing_keys[stage], keys, span, passing_length, slice);
    fetch<VALUE_FEATURES>(shared.passing_values[stage], values, span, passing_length, slice);
    if (OWNS_KEYS && threadIdx.x < COLUMNS) {
      const auto fetch_one = [&](Real* target, const Real* source) {
        copy<sizeof(Real)>(__cvta_generic_to_shared(target + threadIdx.x),
                           source + query_number(span) + threadIdx.x,
                           span.start + threadIdx.x < p.queries);
      };
      fetch_one(shared.peak[stage], p.statistics);
      fetch_one(shared.log_total[stage], p.statistics + all_queries);
      fetch_one(shared.baseline[stage], p.baseline);
    }
  };

  const int64 begin = CAUSAL && OWNS_KEYS ? own.start : 0;
  const int64 end = CAUSAL && !OWNS_KEYS ? min(p.keys, own.start + height) : passing_length;
  const int last_member = begin >= end ? -1 : OWNS_KEYS ? p.members - 1 : own.member;
  Span span = {own.member, begin};
  if (SLICES == 1 && begin < end) fetch_own(0);
  if (STAGES == 2 && begin < end) fetch_passing(span, 0, 0);

  Softmax softmax;
  Sums<KEY_WIDTH> key_sums = {};
  Sums<VALUE_WIDTH> value_sums = {};
  Real baseline[HELD];
  if constexpr (ROLE == QUERY_GRADIENT) {
    EACH(i, HELD) baseline[i] = p.baseline[query_number(own) + min(row_of(i), height - 1)];
  }

  for (int stage = 0; span.member <= last_member; stage ^= STAGES - 1) {
    const Span next = span.start + COLUMNS < end ? Span{span.member, span.start + COLUMNS}
                                                 : Span{span.member + 1, begin};
    const auto& keys = shared.passing_keys[stage];
    const auto& values = shared.passing_values[stage];
    Sums<COLUMNS> weights = {}, slopes = {};
#pragma unroll 1
    for (int taken = 1; taken <= SLICES; ++taken) {
      if constexpr (STAGES == 1) {
        __syncthreads();
        if (SLICES > 1) fetch_own((slice + taken) % SLICES);
        fetch_passing(span, (slice + taken) % SLICES, 0);
      }
      await_copies();
      add_dots(weights, shared.own_keys, keys);
      if constexpr (IS_GRADIENT) add_dots(slopes, shared.own_values, values);
      if (STAGES == 2 && next.member <= last_member) fetch_passing(next, 0, stage ^ 1);
      finish(weights);
      if constexpr (IS_GRADIENT) finish(slopes);
    }
    const int width = min(end - span.start, int64(COLUMNS));
    score(weights, p, mask, OWNS_KEYS ? span : own, (OWNS_KEYS ? own : span).start, height, width);

    if constexpr (ROLE == RESULT) {
      softmax.weigh(weights, value_sums);
    } else if constexpr (ROLE == QUERY_GRADIENT) {
      softmax.weigh(weights, key_sums);
    } else {
      EACH(j, SCORES) EACH(i, HELD) {
        const Real below = weights[i][j] - shared.peak[stage][column_of(j)];
        weights[i][j] = power_of_two(fma(below, LATE_SCALE, -shared.log_total[stage][column_of(j)]));
      }
    }
    if constexpr (ROLE != QUERY_GRADIENT) add_weighted(value_sums, weights, values, shared.scratch);
    if constexpr (IS_GRADIENT) {
      EACH(j, SCORES) EACH(i, HELD) {
        slopes[i][j] -= OWNS_KEYS ? shared.baseline[stage][column_of(j)] : baseline[i];
        slopes[i][j] *= weights[i][j];
      }
      add_weighted(key_sums, slopes, keys, shared.scratch);
      finish(key_sums);
    }
    if constexpr (ROLE != QUERY_GRADIENT) finish(value_sums);
    span = next;
  }

  Real shares[HELD], scaled_shares[HELD];
  EACH(i, HELD) {
    const Real total = over_row(softmax.total[i], [](Real a, Real b) { return a + b; });
    shares[i] = OWNS_KEYS ? 1 : total == 0 ? 0 : 1 / total;
    scaled_shares[i] = shares[i] * Real(SCALE);
    if (ROLE == QUERY_GRADIENT && slice == 0 && column_of(0) == 0 && row_of(i) < height) {
      Real* statistic = p.statistics + query_number(own) + row_of(i);
      statistic[0] = softmax.peak[i];
      statistic[all_queries] = total == 0 ? INFINITE : log2(total);
    }
  }
  if constexpr (IS_GRADIENT) {
    const Rows result(p.results[0], p.of_results[0], p, stack);
    store<KEY_FEATURES, KEY_WIDTH>(key_sums, scaled_shares, result, own, height, slice);
  }
  if constexpr (ROLE != QUERY_GRADIENT) {
    const Rows result(p.results[OWNS_KEYS], p.of_results[OWNS_KEYS], p, stack);
    store<VALUE_FEATURES, VALUE_WIDTH>(value_sums, shares, result, own, height, slice);
  }
}
