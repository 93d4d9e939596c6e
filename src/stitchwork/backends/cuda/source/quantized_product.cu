// A few rows times a matrix of packed codes, which are decoded in registers.
//
// A block has `ROWS` rows and `TILES` tiles of 16 columns, and its warps take turns along the
// depth. At each step, lane `4 * line + quarter` has one *piece*, 16 bytes of codes from one group,
// of the columns `line` and `line + 8` in each tile. That is how tensor cores take their first
// operand. They number the depth in another way, but in the same way for both operands.

constexpr int PER_WORD = 32 / BITS, PIECE = 4 * PER_WORD, COLUMNS = 16 * TILES, OWN = 2 * TILES;
constexpr uint32 MASK = (1 << BITS) - 1, SIGN = IS_SIGNED << BITS - 1;

// `word & mask ^ origin`. If the origin is a float whose units are at the code's lowest bit, this
// is their sum, and comes sooner than by a conversion.
__device__ __forceinline__ uint32 added_to(uint32 origin, uint32 word, uint32 mask) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(origin));
  return word;
}

struct Piece {
  Elements<uint32, 4> words;
  const Parameter* table;
  Parameter scale_and_zero[2];

  __device__ __forceinline__ void load(const uint4* codes, const Parameter* parameters) {
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words.at[0]), "=r"(words.at[1]), "=r"(words.at[2]), "=r"(words.at[3]) : "l"(codes));
    table = parameters;
    if constexpr (PARAMETERS == 1) scale_and_zero[0] = *parameters;
    if constexpr (PARAMETERS == 2) load_vector(scale_and_zero, parameters, true);
  }

  __device__ __forceinline__ float weight(int number) const {
    const uint32 half = words.at[number / PER_WORD] >> number % 2 * 16;
    const int low = number % PER_WORD / 2 * BITS;
    if constexpr (PARAMETERS > 2) return float(table[half >> low & MASK]);
    const uint32 origin = 127 + 23 - low << 23 | SIGN << low;
    const float code = bitcast<float>(added_to(origin, half, MASK << low)) - bitcast<float>(origin);
    return (PARAMETERS == 2 ? code - float(scale_and_zero[1]) : code) * float(scale_and_zero[0]);
  }
};

using Sums = float[ROWS][COLUMNS];

#ifdef HALF_IN_PTX

constexpr int MANTISSA = IS_BFLOAT16 ? 7 : 10, BIAS = IS_BFLOAT16 ? 127 : 15;

__device__ __forceinline__ uint32 twice(uint32 half) { return half * 0x10001; }

__device__ __forceinline__ uint32 fma_pairs(uint32 a, uint32 b, uint32 c) {
  asm("fma.rn." HALF_IN_PTX "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

__device__ __forceinline__ uint32 subtract_pairs(uint32 a, uint32 b) {
  return fma_pairs(b, twice(0x8000 | BIAS << MANTISSA), a);
}

// An even weight and the next, as halves. Where those hold every operand, both are made at once.
__device__ __forceinline__ uint32 pair_of_weights(const Piece& piece, int number) {
  if constexpr (PARAMETERS > 2 || !HAS_HALF_PARAMETERS || BITS > MANTISSA) {
    uint32 pair;
    asm("cvt.rn." HALF_IN_PTX "x2.f32 %0, %1, %2;"
        : "=r"(pair) : "f"(piece.weight(number + 1)), "f"(piece.weight(number)));
    return pair;
  }
  const int position = number % PER_WORD / 2 * BITS, low = position % (IS_BFLOAT16 ? 4 : 8);
  const uint32 word = piece.words.at[number / PER_WORD] >> position - low;
  const uint32 origin = twice(BIAS + MANTISSA - low << MANTISSA | SIGN << low);
  const uint16* bits = reinterpret_cast<const uint16*>(piece.scale_and_zero);
  const uint32 codes = subtract_pairs(added_to(origin, word, twice(MASK << low)), origin);
  const uint32 steps = PARAMETERS == 2 ? subtract_pairs(codes, twice(bits[1])) : codes;
  return fma_pairs(steps, twice(bits[0]), twice(0x8000));
}

// On tensor cores, eight rows at a time.
struct Accumulator {
  static constexpr int OCTETS = (ROWS + 7) / 8;
  float sums[TILES][OCTETS][4] = {};

  __device__ __forceinline__ void add(const Piece (&pieces)[OWN], const Element* x, int64 pitch,
                                      int last_row, bool exists) {
    EACH(part, PIECE / 8) {
      uint32 b[OCTETS][4];
      EACH(octet, OCTETS) {
        const Element* row = x + min(8 * octet + int(threadIdx.x % 32 / 4), last_row) * pitch;
        load_vector(b[octet], reinterpret_cast<const uint32*>(row + 8 * part), exists);
      }
      EACH(tile, TILES) EACH(half, 2) {
        uint32 a[4];
        const int first = 8 * part + 4 * half;
        EACH(k, 4) a[k] = pair_of_weights(pieces[2 * tile + k % 2], first + k / 2 * 2);
        EACH(octet, OCTETS) {
          float(&c)[4] = sums[tile][octet];
          asm("mma.sync.aligned.m16n8k16.row.col.f32." HALF_IN_PTX "." HALF_IN_PTX ".f32"
              " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
              : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
              : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[octet][2 * half]),
                "r"(b[octet][2 * half + 1]));
        }
      }
    }
  }

  __device__ __forceinline__ void store(Sums& of_warp) const {
    EACH(tile, TILES) EACH(octet, OCTETS) EACH(k, 4) {
      const int row = 8 * octet + threadIdx.x % 4 * 2 + k % 2;
      const int column = 16 * tile + k / 2 * 8 + threadIdx.x % 32 / 4;
      if (row < ROWS) of_warp[row][column] = sums[tile][octet][k];
    }
  }
};

#else

// In true float32.
struct Accumulator {
  float sums[ROWS][OWN] = {};

  __device__ __forceinline__ void add(const Piece (&pieces)[OWN], const Element* x, int64 pitch,
                                      int last_row, bool exists) {
    EACH(part, PIECE / 4) {
      float weights[OWN][4];
      EACH(own, OWN) EACH(k, 4) weights[own][k] = pieces[own].weight(4 * part + k);
      EACH(row, ROWS) {
        float b[4];
        load_vector(b, x + min(row, last_row) * pitch + 4 * part, exists);
        EACH(own, OWN) EACH(k, 4) sums[row][own] = fmaf(weights[own][k], b[k], sums[row][own]);
      }
    }
  }

  __device__ __forceinline__ void store(Sums& of_warp) const {
    EACH(row, ROWS) EACH(own, OWN) {
      const float sum = merge_in_warp<4, 4>(sums[row][own], [](float a, float b) { return a + b; });
      if (threadIdx.x % 4 == 0) of_warp[row][8 * own + threadIdx.x % 32 / 4] = sum;
    }
  }
};

#endif

// `codes` is `[steps, columns, 4]`, and `parameters` is `[groups, column_groups, PARAMETERS]`.
extern "C" __global__ void __launch_bounds__(32 * WARPS)
multiply(const Element* __restrict__ x, const uint4* __restrict__ codes,
         const Parameter* __restrict__ parameters, const Element* bias, const Element* residual,
         Element* y, uint32 rows, uint32 columns, uint32 pieces, uint32 pieces_per_group,
         uint32 column_groups) {
  const uint32 row_blocks = (rows + ROWS - 1) / ROWS;
  const uint32 top = blockIdx.x % row_blocks * ROWS, left = blockIdx.x / row_blocks * COLUMNS;
  const uint32 warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int64 pitch = int64(pieces) * PIECE;

  // Rows, columns and pieces past the end repeat the last one, and count for nothing.
  uint32 own_columns[OWN], own_groups[OWN];
  EACH(own, OWN) {
    own_columns[own] = min(left + 8 * own + line, columns - 1);
    own_groups[own] = own_columns[own] / (columns / column_groups);
  }
  Piece coming[OWN];
  const auto load = [&](uint32 first) {
    const uint32 piece = min(first + quarter, pieces - 1), group = piece / pieces_per_group;
    const uint4* of_step = codes + int64(piece / 4) * columns * 4 + piece % 4;
    const Parameter* of_group = parameters + int64(group) * column_groups * PARAMETERS;
    EACH(own, OWN) {
      coming[own].load(of_step + int64(own_columns[own]) * 4,
                       of_group + int64(own_groups[own]) * PARAMETERS);
    }
  };

  Accumulator accumulator;
  load(4 * warp);
#pragma unroll 1
  for (uint32 first = 4 * warp; first < pieces; first += 4 * WARPS) {
    Piece current[OWN];
    EACH(own, OWN) current[own] = coming[own];
    if (first + 4 * WARPS < pieces) load(first + 4 * WARPS);
    accumulator.add(current, x + top * pitch + int64(first + quarter) * PIECE, pitch,
                    ROWS == 1 ? 0 : rows - top - 1, first + quarter < pieces);
  }

  __shared__ Sums sums[WARPS];
  accumulator.store(sums[warp]);
  __syncthreads();
#pragma unroll 1
  for (uint32 k = threadIdx.x; k < ROWS * COLUMNS; k += 32 * WARPS) {
    const uint32 row = top + k / COLUMNS, column = left + k % COLUMNS;
    if (row >= rows || column >= columns) continue;
    const int64 place = int64(row) * columns + column;
    float sum = 0;
    EACH(other, WARPS) sum += sums[other][k / COLUMNS][k % COLUMNS];
    if (HAS_BIAS) sum += float(bias[column]);
    if (HAS_RESIDUAL) sum += float(residual[place]);
    y[place] = Element(HAS_RELU ? maximum(sum, 0.0f) : sum);
  }
}
