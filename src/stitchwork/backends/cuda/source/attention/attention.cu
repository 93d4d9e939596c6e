// One pass of attention. A block owns `ROWS` positions of one side, queries or keys, and those of
// the other side pass through shared memory, `COLUMNS` at a time. Their scores stay in registers.
//
// Each side has a tile of keys or queries, and a tile of values or of the result's gradient.
// Features that do not fit come in `SLICES`. A block then gives one slice of its results, and takes
// that slice last, so that it is still there when the weights are ready.

constexpr bool IS_GRADIENT = ROLE != RESULT, OWNS_KEYS = ROLE == KEY_GRADIENTS;
constexpr int PIECE = 16 / sizeof(Element), SCORES = COLUMNS / LANES;
constexpr int HEADS_AT_ONCE = 16;

// A block's second group of warps trails the first by half a trip, so that one of them multiplies
// while the other takes exponentials. That occupies one more stage.
constexpr int GROUP = 128, TILES_AHEAD = STAGES - THREADS / GROUP;

// Exponentials are powers of two. The factor for that comes after the peak is subtracted, so that
// nothing overflows, and it takes in the scale where that changes no order and no mask.
constexpr bool SCALES_LATE = !ADDS_MASK && !HAS_FILL && SCALE > 0x1p-100 && SCALE < 0x1p100;
constexpr Real EARLY_SCALE = SCALES_LATE ? 1 : SCALE;
constexpr Real LATE_SCALE = (SCALES_LATE ? SCALE : 1) * 1.4426950408889634;
constexpr Real LOWEST = sizeof(Real) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
// A peak below this may be scaled, and rounded, before it is subtracted: one instruction does both.
constexpr Real MODEST_PEAK = 256 / LATE_SCALE;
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
  alignas(16) Real of_queries[OWNS_KEYS ? STAGES : 1][3][COLUMNS];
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

// Until the oldest stage has arrived, and all threads are done with the one to be filled next.
__device__ __forceinline__ void await_stage() {
  asm volatile("cp.async.wait_group %0;" ::"n"(TILES_AHEAD ? TILES_AHEAD - 1 : 0) : "memory");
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
    if constexpr (HAS_MASK && !ADDS_MASK) if (!entries[i][j]) x = HAS_FILL ? FILL : -INFINITE;
  }
  const int lead = place.first_query - place.first_key, width = place.width;
  if (width >= COLUMNS && (!CAUSAL || lead >= (OWNS_KEYS ? ROWS : COLUMNS) - 1)) return;
  EACH(i, HELD) EACH(j, SCORES) {
    const int ahead = OWNS_KEYS ? row_of(i) - column_of(j) : column_of(j) - row_of(i);
    if (column_of(j) >= width || (CAUSAL && ahead > lead)) scores[i][j] = -INFINITE;
  }
}

// If a row's NaN weights are to become zeros, only its total may learn of them.
__device__ __forceinline__ Real for_sums(Real factor) {
  return NAN_ROWS == ZEROED ? fmax(factor, Real(0)) : factor;
}

// The online softmax of a thread's rows. Each lane has its own part of a total. A peak is renewed
// only when a score passes its limit, which is rare after the first block.
struct Softmax {
  static constexpr Real SLACK = (IS_GRADIENT ? 2 : 4) / LATE_SCALE;
  Real peak[HELD], limit[HELD], total[HELD] = {};

  __device__ Softmax() { EACH(i, HELD) peak[i] = LOWEST, limit[i] = -INFINITE; }

  // Turns scores into weights, and scales the sums so far to match.
  template <int Count>
  __device__ __forceinline__ void weigh(Sums<COLUMNS>& scores, Real (&sums)[HELD][Count]) {
    Real highest[HELD], shift[HELD];
    bool is_due = false;
    EACH(i, HELD) {
      highest[i] = scores[i][0];
      EACH(j, SCORES - 1) highest[i] = fmax(highest[i], scores[i][j + 1]);
      is_due |= highest[i] >= limit[i];
      shift[i] = -peak[i] * LATE_SCALE;
    }
    if (__any_sync(~0u, is_due)) {
      EACH(i, HELD) {
        const auto greater = [](Real a, Real b) { return fmax(a, b); };
        const Real risen = over_row(fmax(peak[i], highest[i]), greater);
        const Real decay = power_of_two((peak[i] - risen) * LATE_SCALE);
        EACH(j, Count) sums[i][j] *= for_sums(decay);
        EACH(j, SCORES) scores[i][j] -= risen;
        total[i] *= decay, peak[i] = risen, shift[i] = 0;
        limit[i] = fabs(risen) < MODEST_PEAK ? risen + SLACK : -INFINITE;
      }
    }
    EACH(i, HELD) {
      EACH(j, SCORES) scores[i][j] = power_of_two(fma(scores[i][j], LATE_SCALE, shift[i]));
      Real added = scores[i][0];
      EACH(j, SCORES - 1) added += scores[i][j + 1];
      total[i] += added;
      EACH(j, SCORES) scores[i][j] = for_sums(scores[i][j]);
    }
  }
};

// Turns scores into weights, given each query's statistics. A modest peak is part of `log_total`.
__device__ __forceinline__ void weigh_columns(Sums<COLUMNS>& scores, const Real* peak,
                                              const Real* log_total) {
  bool has_peak = false;
  EACH(k, COLUMNS / 32) has_peak |= peak[threadIdx.x % 32 * (COLUMNS / 32) + k] != 0;
  if (__any_sync(~0u, has_peak)) EACH(j, SCORES) EACH(i, HELD) scores[i][j] -= peak[column_of(j)];
  EACH(j, SCORES) EACH(i, HELD) {
    scores[i][j] = power_of_two(fma(scores[i][j], LATE_SCALE, -log_total[column_of(j)]));
  }
}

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
  const bool trails = THREADS > GROUP && __shfl_sync(~0u, threadIdx.x / GROUP, 0);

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
          fetch_one(shared.of_queries[stage][0], p.statistics);
          fetch_one(shared.of_queries[stage][1], p.statistics + all_queries);
          fetch_one(shared.of_queries[stage][2], p.baseline);
        }
      }
      end_stage();
    };

    if (OWNS_KEYS) __syncthreads();
    if (SLICES == 1 && member == owner) fetch_own(0);
    EACH(stage, TILES_AHEAD) fetch_passing(begin + stage * COLUMNS, 0, stage);
    if (trails) {
      await_stage();
      fetch_passing(begin + TILES_AHEAD * COLUMNS, 0, TILES_AHEAD);
    }
    Real baseline[HELD];
    if constexpr (ROLE == QUERY_GRADIENT) {
      EACH(i, HELD) baseline[i] = p.baseline[first_query + top + min(row_of(i), height - 1)];
    }

    for (int start = begin, stage = 0; start < end; start += COLUMNS) {
      const auto& keys = shared.passing_keys[stage];
      const auto& values = shared.passing_values[stage];
      const auto& of_queries = shared.of_queries[OWNS_KEYS ? stage : 0];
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
        if (!trails) await_stage();
        add_dots(weights, shared.own_keys, keys, taken == 1);
        if constexpr (IS_GRADIENT) add_dots(slopes, shared.own_values, values, taken == 1);
        if constexpr (STAGES > 1) {
          if (trails && start + COLUMNS < end) await_stage();
          const int ahead = TILES_AHEAD + trails;
          fetch_passing(start + ahead * COLUMNS, 0, uint32(stage + ahead) % STAGES);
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
        weigh_columns(weights, of_queries[0], of_queries[1]);
      }
      if constexpr (ROLE != QUERY_GRADIENT) {
        add_weighted(value_sums, weights, values, shared.scratch);
      }
      if constexpr (IS_GRADIENT) {
        finish<OWNS_KEYS>(slopes);
        EACH(j, SCORES) EACH(i, HELD) {
          const Real mean = OWNS_KEYS ? of_queries[2][column_of(j)] : baseline[i];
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
    const bool is_zeroed = NAN_ROWS == ZEROED ? !(total > 0) : NAN_ROWS != KEPT && total == 0;
    shares[i] = OWNS_KEYS ? 1 : is_zeroed ? 0 : 1 / total;
    scaled_shares[i] = shares[i] * Real(SCALE);
    if (ROLE == QUERY_GRADIENT && slice == 0 && column_of(0) == 0 && row_of(i) < height) {
      Real* statistic = p.statistics + head * p.queries + top + row_of(i);
      const Real peak = softmax.peak[i], modest = fabs(peak) < MODEST_PEAK ? peak : 0;
      statistic[0] = total == 0 ? 0 : peak - modest;
      statistic[all_queries] = total == 0 ? INFINITE : fma(modest, LATE_SCALE, log2(total));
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
