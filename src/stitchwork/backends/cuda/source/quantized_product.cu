// A few rows times a matrix of packed codes, which are decoded in registers.
//
// A block has `ROWS` rows and `TILES` tiles of 16 columns, and its warps take turns along the
// depth. At each step, lane `4 * line + quarter` has one *piece*, 16 bytes of codes from one group,
// of the columns `line` and `line + 8` in each tile. That is how tensor cores take their first
// operand. They number the depth in another way, but in the same way for both operands.

constexpr int PER_WORD = 32 / BITS, PIECE = 4 * PER_WORD, COLUMNS = 16 * TILES, OWN = 2 * TILES;

// One piece of one column.
struct Piece {
  Elements<uint32, 4> words;
  const Parameter* table;
  Parameter scale_and_zero[2];

  __device__ __forceinline__ void load(const uint4* codes, const Parameter* parameters) {
    words = bitcast<Elements<uint32, 4>>(*codes);
    table = parameters;
    if constexpr (PARAMETERS == 1) scale_and_zero[0] = *parameters;
    if constexpr (PARAMETERS == 2) load_vector(scale_and_zero, parameters, true);
  }

  __device__ __forceinline__ float weight(int number) const {
    constexpr uint32 mask = (1 << BITS) - 1, sign = IS_SIGNED << BITS - 1;
    const int position = number % PER_WORD * BITS, low = position % 16;
    const uint32 half = words.at[number / PER_WORD] >> position - low;
    if constexpr (PARAMETERS > 2) return float(table[half >> low & mask]);
    // Where it lies, the code becomes the units of a float, which is quicker than a conversion.
    const uint32 origin = 150 - low << 23 | sign << low;
    uint32 shifted;  // half & mask ^ origin
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(shifted) : "r"(half), "r"(mask << low), "r"(origin));
    const float code = bitcast<float>(shifted) - bitcast<float>(origin);
    return (PARAMETERS == 2 ? code - float(scale_and_zero[1]) : code) * float(scale_and_zero[0]);
  }
};

using Sums = float[ROWS][COLUMNS];

#ifdef HALF_IN_PTX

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
        EACH(k, 4) {
          const Piece& piece = pieces[2 * tile + k % 2];
          const int first = 8 * part + 4 * half + k / 2 * 2;
          asm("cvt.rn." HALF_IN_PTX "x2.f32 %0, %1, %2;"
              : "=r"(a[k]) : "f"(piece.weight(first + 1)), "f"(piece.weight(first)));
        }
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

extern "C" __global__ void __launch_bounds__(32 * WARPS)
multiply(const Element* __restrict__ x, const uint4* __restrict__ codes,
         const Parameter* __restrict__ parameters, const Element* bias, const Element* residual,
         Element* y, uint32 rows, uint32 columns, uint32 groups, uint32 pieces_per_group,
         uint32 columns_per_group) {
  const uint32 row_blocks = (rows + ROWS - 1) / ROWS, pieces = groups * pieces_per_group;
  const uint32 top = blockIdx.x % row_blocks * ROWS, left = blockIdx.x / row_blocks * COLUMNS;
  const uint32 warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const int64 pitch = int64(pieces) * PIECE;

  // Rows, columns and pieces past the end repeat the last one, and count for nothing.
  const uint4* own_codes[OWN];
  const Parameter* own_parameters[OWN];
  EACH(own, OWN) {
    const uint32 column = min(left + 8 * own + line, columns - 1);
    own_codes[own] = codes + int64(column) * pieces;
    own_parameters[own] = parameters + int64(column / columns_per_group) * groups * PARAMETERS;
  }
  const auto load = [&](Piece(&loaded)[OWN], uint32 first) {
    const uint32 piece = min(first + quarter, pieces - 1), group = piece / pieces_per_group;
    EACH(own, OWN) loaded[own].load(own_codes[own] + piece, own_parameters[own] + group * PARAMETERS);
  };

  Accumulator accumulator;
  Piece coming[AHEAD][OWN];
  EACH(step, AHEAD) load(coming[step], 4 * (warp + step * WARPS));
  for (uint32 start = 4 * warp; start < pieces; start += 4 * WARPS * AHEAD) {
    EACH(step, AHEAD) {
      const uint32 first = start + 4 * WARPS * step, piece = first + quarter;
      if (first >= pieces) break;
      Piece current[OWN];
      EACH(own, OWN) current[own] = coming[step][own];
      if (first + 4 * WARPS * AHEAD < pieces) load(coming[step], first + 4 * WARPS * AHEAD);
      accumulator.add(current, x + top * pitch + int64(piece) * PIECE, pitch,
                      ROWS == 1 ? 0 : rows - top - 1, piece < pieces);
    }
  }

  __shared__ Sums sums[WARPS];
  accumulator.store(sums[warp]);
  __syncthreads();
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
