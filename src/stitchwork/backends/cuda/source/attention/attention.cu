// One pass of attention. A block owns `ROWS` positions of one side, queries or keys, and those of
// the other side pass through shared memory, `COLUMNS` at a time. Their scores stay in registers.
//
// Each side has a tile of keys or queries, and a tile of values or of the result's gradient.
// Features that do not fit come in `SLICES`. A block then gives one slice of its results, and takes
// that slice last, so that it is still there when the weights are ready.

constexpr bool IS_GRADIENT = ROLE != RESULT, OWNS_KEYS = ROLE == KEY_GRADIENTS;
constexpr int PIECE = 16 / sizeof(Element), SCORES = COLUMNS / LANES;
constexpr int HEADS_AT_ONCE = 16;

// Exponentials are powers of two. The factor for that comes after the peak is subtracted, so that
// nothing overflows, and it takes in the scale where that changes no order and no mask.
constexpr bool SCALES_LATE = !ADDS_MASK && Real(SCALE) > 0;
constexpr Real EARLY_SCALE = SCALES_LATE ? 1 : SCALE;
constexpr Real LATE_SCALE = (SCALES_LATE ? SCALE : 1) * 1.4426950408889634;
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
  int64 mask_key_step, stack_shape[STACK_RANK], stacks, members, queries, keys;
};

// The positions of one head.
template <class T>
struct Rows {
  T* first;
  int64 stride;

  __device__ Rows(T* data, const Strides& strides, const Problem& p, uint32 stack, int member)
      : first(data + member * strides.member), stride(strides.row) {
#pragma unroll
    for (int axis = STACK_RANK - 1; axis >= 0; --axis) {
      first += (axis ? stack % uint32(p.stack_shape[axis]) : stack) * strides.stack[axis];
      stack /= uint32(p.stack_shape[axis]);
    }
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

__device__ __forceinline__ void end_stage() { asm volatile("cp.async.commit_group;"); }

// Until the oldest stage has arrived, and all threads are done with the one before it.
__device__ __forceinline__ void await_stage() {
  asm volatile("cp.async.wait_group %0;" ::"n"(STAGES > 2 ? STAGES - 2 : 0) : "memory");
#ifdef IN_WARP_GROUPS
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

template <int Features, int Height, int Width>
__device__ __forceinline__ void fetch(Tile<Height, Width>& tile, const Rows<const Element>& rows,
                                      int start, int length, int slice) {
  constexpr int DOWN = THREADS / 8;
  static_assert(Height % DOWN == 0);
  const int piece = threadIdx.x % 8, left = slice * Width + piece * PIECE;
  const uint32 target = __cvta_generic_to_shared(&tile) + tile.offset(threadIdx.x / 8, piece);
  const char* first = reinterpret_cast<const char*>(rows.first + left);
  const int stride = rows.stride * sizeof(Element);
  EACH(i, Height / DOWN) EACH(k, Width / PIECE / 8) {
    const int row = start + i * DOWN + threadIdx.x / 8;
    const bool is_feature = Features == SLICES * Width || left + 8 * k * PIECE < Features;
    copy<16>(target + tile.offset(i * DOWN, 8 * k), first + int64(row) * stride + 128 * k,
             is_feature && row < length);
  }
}

template <int Features, int Width>
__device__ __forceinline__ void store(const Sums<Width>& sums, const Real (&factors)[HELD],
                                      const Rows<Element>& rows, int top, int height, int slice) {
  EACH(i, HELD) EACH(run, Width / LANES / RUN) {
    const int feature = slice * Width + feature_of(run * RUN);
    Element values[RUN];
    EACH(j, RUN) values[j] = Element(sums[i][run * RUN + j] * factors[i]);
    if (row_of(i) < height && feature < Features) {
      store_vector(rows.first + (top + row_of(i)) * rows.stride + feature, values);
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

// Where a block of scores lies. Only its first `height` rows and `width` columns exist.
struct Place {
  int first_query, first_key, height, width;
};

using Entries = Mask[HELD][SCORES];

__device__ __forceinline__ void read_mask(Entries& entries, const Rows<const Mask>& mask,
                                          int64 key_step, Place place) {
  const Mask* corner = mask.first + place.first_query * mask.stride + place.first_key * key_step;
  EACH(i, HELD) EACH(j, SCORES) {
    const int row = min(row_of(i), place.height - 1), column = min(column_of(j), place.width - 1);
    const int query = MASK_HAS_ROWS ? (OWNS_KEYS ? column : row) : 0;
    entries[i][j] = corner[query * mask.stride + (OWNS_KEYS ? row : column) * key_step];
  }
}

// Turns dot products into scores.
__device__ __forceinline__ void score(Sums<COLUMNS>& scores, const Entries& entries, Place place) {
  EACH(i, HELD) EACH(j, SCORES) {
    Real& x = scores[i][j];
    x = ADDS_MASK ? fma(x, EARLY_SCALE, Real(entries[i][j])) : x * EARLY_SCALE;
    if constexpr (HAS_MASK && !ADDS_MASK) if (!entries[i][j]) x = -INFINITE;
  }
  const int lead = place.first_query - place.first_key, width = place.width;
  if (width >= COLUMNS && (!CAUSAL || lead >= (OWNS_KEYS ? ROWS : COLUMNS) - 1)) return;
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
      Real highest = peak[i];
      EACH(j, SCORES) highest = fmax(highest, scores[i][j]);
      highest = over_row(highest, [](Real a, Real b) { return fmax(a, b); });
      EACH(j, SCORES) scores[i][j] = power_of_two((scores[i][j] - highest) * LATE_SCALE);
      Real added = scores[i][0];
      EACH(j, SCORES - 1) added += scores[i][j + 1];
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
  const int own_length = OWNS_KEYS ? p.keys : p.queries, length = OWNS_KEYS ? p.queries : p.keys;

  // A few heads run at a time, so that they stay in the cache, and their longest blocks first.
  const uint32 tiles = (own_length + ROWS - 1) / ROWS, owners = OWNS_KEYS ? 1 : p.members;
  const uint32 slice = blockIdx.x % SLICES, block = blockIdx.x / SLICES;
  const uint32 first_head = block / tiles / HEADS_AT_ONCE * HEADS_AT_ONCE;
  const uint32 heads = min(uint32(p.stacks) * owners - first_head, HEADS_AT_ONCE);
  const uint32 turn = block - first_head * tiles, head = first_head + turn % heads;
  const uint32 stack = head / owners, owner = head % owners;
  const int top = (OWNS_KEYS ? turn / heads : tiles - 1 - turn / heads) * ROWS;
  const int height = min(own_length - top, ROWS), begin = CAUSAL && OWNS_KEYS ? top : 0;
  const int end = CAUSAL && !OWNS_KEYS ? min(length, top + height) : length;
  const int64 all_queries = p.stacks * p.members * p.queries;

  Softmax softmax;
  Sums<KEY_WIDTH> key_sums = {};
  Sums<VALUE_WIDTH> value_sums = {};
  for (int member = owner; member < (OWNS_KEYS ? p.members : owner + 1) && begin < end; ++member) {
    const Rows query(p.query, p.of_query, p, stack, member), key(p.key, p.of_key, p, stack, 0);
    const Rows grad(p.grad, p.of_grad, p, stack, member), value(p.value, p.of_value, p, stack, 0);
    const Rows mask(p.mask, p.of_mask, p, stack, member);
    const int64 first_query = (stack * p.members + member) * p.queries;

    const auto fetch_own = [&](int slice) {
      fetch<KEY_FEATURES>(shared.own_keys, OWNS_KEYS ? key : query, top, own_length, slice);
      if constexpr (IS_GRADIENT) {
        fetch<VALUE_FEATURES>(shared.own_values, OWNS_KEYS ? value : grad, top, own_length, slice);
      }
    };
    const auto fetch_passing = [&](int start, int slice, int stage) {
      if (start < end) {
        const auto &keys = OWNS_KEYS ? query : key, &values = OWNS_KEYS ? grad : value;
        fetch<KEY_FEATURES>(shared.passing_keys[stage], keys, start, length, slice);
        fetch<VALUE_FEATURES>(shared.passing_values[stage], values, start, length, slice);
        if (OWNS_KEYS && threadIdx.x < COLUMNS) {
          const int column = start + threadIdx.x;
          const auto fetch_one = [&](Real* target, const Real* source) {
            const uint32 address = __cvta_generic_to_shared(target + threadIdx.x);
            copy<sizeof(Real)>(address, source + first_query + column, column < length);
          };
          fetch_one(shared.peak[stage], p.statistics);
          fetch_one(shared.log_total[stage], p.statistics + all_queries);
          fetch_one(shared.baseline[stage], p.baseline);
        }
      }
      end_stage();
    };

    if (OWNS_KEYS) __syncthreads();
    if (SLICES == 1 && member == owner) fetch_own(0);
    EACH(stage, STAGES - 1) fetch_passing(begin + stage * COLUMNS, 0, stage);
    Real baseline[HELD];
    if constexpr (ROLE == QUERY_GRADIENT) {
      EACH(i, HELD) baseline[i] = p.baseline[first_query + top + min(row_of(i), height - 1)];
    }

    for (int start = begin, stage = 0; start < end; start += COLUMNS) {
      const auto& keys = shared.passing_keys[stage];
      const auto& values = shared.passing_values[stage];
      const Place place = {OWNS_KEYS ? start : top, OWNS_KEYS ? top : start, height, end - start};
      Entries entries;
      if constexpr (HAS_MASK) read_mask(entries, mask, p.mask_key_step, place);
      Sums<COLUMNS> weights, slopes;
#pragma unroll 1
      for (int taken = 1; taken <= SLICES; ++taken) {
        if constexpr (STAGES == 1) {
          __syncthreads();
          if (SLICES > 1) fetch_own((slice + taken) % SLICES);
          fetch_passing(start, (slice + taken) % SLICES, 0);
        }
        await_stage();
        add_dots(weights, shared.own_keys, keys, taken == 1);
        if constexpr (IS_GRADIENT) add_dots(slopes, shared.own_values, values, taken == 1);
        if constexpr (STAGES > 1) {
          fetch_passing(start + (STAGES - 1) * COLUMNS, 0, (stage ? stage : STAGES) - 1);
        }
        finish<IS_GRADIENT && SLICES == 1>(weights);
        if constexpr (IS_GRADIENT && SLICES > 1) finish(slopes);
      }
      score(weights, entries, place);

      if constexpr (ROLE == RESULT) {
        softmax.weigh(weights, value_sums);
      } else if constexpr (ROLE == QUERY_GRADIENT) {
        softmax.weigh(weights, key_sums);
      } else {
        const Real *peak = shared.peak[stage], *log_total = shared.log_total[stage];
        EACH(j, SCORES) EACH(i, HELD) {
          const Real below = weights[i][j] - peak[column_of(j)];
          weights[i][j] = power_of_two(fma(below, LATE_SCALE, -log_total[column_of(j)]));
        }
      }
      if constexpr (ROLE != QUERY_GRADIENT) {
        add_weighted(value_sums, weights, values, shared.scratch);
      }
      if constexpr (IS_GRADIENT) {
        finish<OWNS_KEYS>(slopes);
        EACH(j, SCORES) EACH(i, HELD) {
          const Real mean = OWNS_KEYS ? shared.baseline[stage][column_of(j)] : baseline[i];
          weights[i][j] *= slopes[i][j] - mean;
        }
        add_weighted(key_sums, weights, keys, shared.scratch);
        finish(key_sums);
      }
      if constexpr (ROLE != QUERY_GRADIENT) finish(value_sums);
      stage = stage == STAGES - 1 ? 0 : stage + 1;
    }
  }

  Real shares[HELD], scaled_shares[HELD];
  EACH(i, HELD) {
    const Real total = over_row(softmax.total[i], [](Real a, Real b) { return a + b; });
    shares[i] = OWNS_KEYS ? 1 : total == 0 ? 0 : 1 / total;
    scaled_shares[i] = shares[i] * Real(SCALE);
    if (ROLE == QUERY_GRADIENT && slice == 0 && column_of(0) == 0 && row_of(i) < height) {
      Real* statistic = p.statistics + head * p.queries + top + row_of(i);
      statistic[0] = softmax.peak[i];
      statistic[all_queries] = total == 0 ? INFINITE : log2(total);
    }
  }
  if constexpr (IS_GRADIENT) {
    const Rows result(p.results[0], p.of_results[0], p, stack, owner);
    store<KEY_FEATURES, KEY_WIDTH>(key_sums, scaled_shares, result, top, height, slice);
  }
  if constexpr (ROLE != QUERY_GRADIENT) {
    const Rows result(p.results[OWNS_KEYS], p.of_results[OWNS_KEYS], p, stack, owner);
    store<VALUE_FEATURES, VALUE_WIDTH>(value_sums, shares, result, top, height, slice);
  }
}
