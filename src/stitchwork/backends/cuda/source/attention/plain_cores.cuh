// The two products of attention in float32 or float64, by fused multiply-adds.
//
// Eight lanes share each row. Lanes 1 apart have the same columns and lanes 2 apart the same rows,
// which lets shared memory serve a warp's 16-byte loads in half the time.

constexpr int LANES = 8, LANE_STEP = 2, RUN = 16 / sizeof(Real);

template <int Width>
using Sums = Real[HELD][Width / LANES];

__device__ __forceinline__ int lane_in_row() { return threadIdx.x / 2 % LANES; }
__device__ __forceinline__ int row_of(int i) {
  return threadIdx.x / 32 * 4 * HELD + 4 * i + threadIdx.x / 16 % 2 * 2 + threadIdx.x % 2;
}
__device__ __forceinline__ int column_of(int j) { return LANES * j + lane_in_row(); }
__device__ __forceinline__ int feature_of(int j) { return column_of(j / RUN) * RUN + j % RUN; }

struct alignas(16) Piece {
  Real at[RUN];
};

// A spare piece after each row spreads neighbouring rows over the banks.
template <int Rows, int Width>
struct Tile {
  Piece pieces[Rows][Width / RUN + 1];
  static __device__ uint32 offset(uint32 row, uint32 piece) {
    return row * sizeof pieces[0] + piece * 16;
  }
};

// Where the lanes of a row show each other their weights.
using Scratch = Tile<ROWS, COLUMNS>;

template <int Width>
__device__ __forceinline__ void add_dots(Sums<COLUMNS>& sums, const Tile<ROWS, Width>& own,
                                         const Tile<COLUMNS, Width>& passing, bool is_first) {
  if (is_first) EACH(i, HELD) EACH(j, COLUMNS / LANES) sums[i][j] = 0;
#pragma unroll 4
  for (int piece = 0; piece < Width / RUN; ++piece) {
    Piece a[HELD];
    EACH(i, HELD) a[i] = own.pieces[row_of(i)][piece];
    EACH(j, COLUMNS / LANES) {
      const Piece b = passing.pieces[column_of(j)][piece];
      EACH(k, RUN) EACH(i, HELD) sums[i][j] = fma(a[i].at[k], b.at[k], sums[i][j]);
    }
  }
}

template <int Width>
__device__ __forceinline__ void add_weighted(Sums<Width>& sums, const Sums<COLUMNS>& weights,
                                             const Tile<COLUMNS, Width>& passing, Scratch& shown) {
  __syncwarp();
  EACH(i, HELD) EACH(j, COLUMNS / LANES) {
    shown.pieces[row_of(i)][j * LANES / RUN + lane_in_row() / RUN].at[lane_in_row() % RUN] =
        weights[i][j];
  }
  __syncwarp();
  Sums<Width> block = {};  // Summing each block from zero keeps rounding error low.
#pragma unroll 4
  for (int piece = 0; piece < COLUMNS / RUN; ++piece) {
    Piece a[HELD];
    EACH(i, HELD) a[i] = shown.pieces[row_of(i)][piece];
    EACH(k, RUN) EACH(run, Width / LANES / RUN) {
      const Piece b = passing.pieces[piece * RUN + k][column_of(run)];
      EACH(i, HELD) EACH(j, RUN) {
        block[i][run * RUN + j] = fma(a[i].at[k], b.at[j], block[i][run * RUN + j]);
      }
    }
  }
  EACH(i, HELD) EACH(j, Width / LANES) sums[i][j] += block[i][j];
}

template <int Later = 0, class Any>
__device__ __forceinline__ void finish(Any&) {}
