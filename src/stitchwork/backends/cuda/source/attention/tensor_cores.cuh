// The two products of attention in a half type. A warp owns 16 rows, and four lanes share each.
//
// On Hopper, four warps multiply together, straight from shared memory, and the sums are ready only
// after `finish`. Elsewhere each warp loads fragments. The sums lie alike in both.

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define IN_WARP_GROUPS
#endif

constexpr int LANES = 4, LANE_STEP = 1, RUN = 2, PANEL = 64;
static_assert(HELD == 2 && COLUMNS == PANEL);

template <int Width>
using Sums = float[HELD][Width / LANES];

__device__ __forceinline__ int row_of(int i) {
  return threadIdx.x / 32 * 16 + 8 * i + threadIdx.x % 32 / 4;
}
__device__ __forceinline__ int column_of(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }
__device__ __forceinline__ int feature_of(int j) { return column_of(j); }

// Panels of 128 bytes across, whose pieces are shuffled within each row to spread over the banks.
template <int Rows, int Width>
struct alignas(1024) Tile {
  uint4 pieces[Width / PANEL][Rows][8];
  static __device__ uint32 offset(uint32 row, uint32 piece) {
    return (piece / 8 * Rows + row) * 128 + (piece ^ row) % 8 * 16;
  }
};

struct Scratch {};

// Sixteen columns of weights, rounded, as the left operand of a product.
__device__ __forceinline__ uint4 fragment_of(const Sums<COLUMNS>& weights, int step) {
  uint32 words[4];
  EACH(k, 4) {
    const float* pair = &weights[k % 2][4 * step + k / 2 * 2];
    asm("cvt.rn." ELEMENT_IN_PTX "x2.f32 %0, %1, %2;"
        : "=r"(words[k])
        : "f"(pair[1]), "f"(pair[0]));
  }
  return {words[0], words[1], words[2], words[3]};
}

#define TYPES ".f32." ELEMENT_IN_PTX "." ELEMENT_IN_PTX
#define EIGHT_COLUMNS(j) \
  "+f"(sums[0][j]), "+f"(sums[0][j + 1]), "+f"(sums[1][j]), "+f"(sums[1][j + 1])

#ifdef IN_WARP_GROUPS

#define PANEL_COLUMNS(j)                                                                \
  EIGHT_COLUMNS(j), EIGHT_COLUMNS(j + 2), EIGHT_COLUMNS(j + 4), EIGHT_COLUMNS(j + 6),   \
      EIGHT_COLUMNS(j + 8), EIGHT_COLUMNS(j + 10), EIGHT_COLUMNS(j + 12), EIGHT_COLUMNS(j + 14)
#define MULTIPLY_PANEL                                                        \
  "wgmma.mma_async.sync.aligned.m64n64k16" TYPES                              \
  " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"   \
  " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "

// Says that the pieces are shuffled within 128 bytes, and that eight rows take 1,024.
__device__ __forceinline__ uint64 descriptor(const void* tile, uint32 offset) {
  const uint32 start = uint32(__cvta_generic_to_shared(tile)) / 16 + offset / 16;
  return 1ull << 62 | 64ull << 32 | start;
}

// Keeps the compiler from moving any use of the sums across this point.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[HELD][Count]) {
  EACH(i, HELD) EACH(j, Count) asm volatile("" : "+f"(sums[i][j])::"memory");
}

template <int Width>
__device__ __forceinline__ void add_dots(Sums<COLUMNS>& sums, const Tile<ROWS, Width>& own,
                                         const Tile<COLUMNS, Width>& passing, bool is_first) {
  const uint32 top = ROWS == 64 ? 0 : __shfl_sync(~0u, threadIdx.x / 128 * 64, 0);
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;");
  EACH(step, Width / 16) {
    asm volatile("{ .reg .pred adds; setp.ne.u32 adds, %34, 0;" MULTIPLY_PANEL
                 "%32, %33, adds, 1, 1, 0, 0; }"
                 : PANEL_COLUMNS(0)
                 : "l"(descriptor(own.pieces[0][top], own.offset(0, 2 * step))),
                   "l"(descriptor(&passing, passing.offset(0, 2 * step))),
                   "r"(int(step > 0 || !is_first)));
  }
  asm volatile("wgmma.commit_group.sync.aligned;");
}

template <int Width>
__device__ __forceinline__ void add_weighted(Sums<Width>& sums, const Sums<COLUMNS>& weights,
                                             const Tile<COLUMNS, Width>& passing, Scratch&) {
  uint4 a[COLUMNS / 16];
  EACH(step, COLUMNS / 16) a[step] = fragment_of(weights, step);
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;");
  EACH(step, COLUMNS / 16) EACH(panel, Width / PANEL) {
    asm volatile(MULTIPLY_PANEL "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;"
                 : PANEL_COLUMNS(16 * panel)
                 : "r"(a[step].x), "r"(a[step].y), "r"(a[step].z), "r"(a[step].w),
                   "l"(descriptor(&passing, passing.offset(16 * step, 8 * panel))));
  }
  asm volatile("wgmma.commit_group.sync.aligned;");
}

// Waits for all products but the `Later` most recent.
template <int Later = 0, int Count>
__device__ __forceinline__ void finish(float (&sums)[HELD][Count]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Later) : "memory");
  pin(sums);
}

#else

#define LOAD_FRAGMENT(into, modifier, tile, row, piece)                                       \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(into.x), "=r"(into.y), "=r"(into.z), "=r"(into.w)                       \
               : "r"(uint32(__cvta_generic_to_shared(&tile)) + tile.offset(row, piece))       \
               : "memory")

template <int Count>
__device__ __forceinline__ void add_sixteen_columns(float (&sums)[HELD][Count], int first, uint4 a,
                                                    uint4 b) {
  EACH(half, 2) {
    asm("mma.sync.aligned.m16n8k16.row.col" TYPES ".f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : EIGHT_COLUMNS(first + 2 * half)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(half ? b.z : b.x), "r"(half ? b.w : b.y));
  }
}

template <int Width>
__device__ __forceinline__ void add_dots(Sums<COLUMNS>& sums, const Tile<ROWS, Width>& own,
                                         const Tile<COLUMNS, Width>& passing, bool is_first) {
  if (is_first) EACH(i, HELD) EACH(j, COLUMNS / LANES) sums[i][j] = 0;
  const uint32 lane = threadIdx.x % 32;
  EACH(step, Width / 16) {
    uint4 a, b;
    LOAD_FRAGMENT(a, "", own, threadIdx.x / 32 * 16 + lane % 16, 2 * step + lane / 16);
    EACH(n, COLUMNS / 16) {
      const uint32 row = 16 * n + lane / 16 * 8 + lane % 8;
      LOAD_FRAGMENT(b, "", passing, row, 2 * step + lane / 8 % 2);
      add_sixteen_columns(sums, 4 * n, a, b);
    }
  }
}

template <int Width>
__device__ __forceinline__ void add_weighted(Sums<Width>& sums, const Sums<COLUMNS>& weights,
                                             const Tile<COLUMNS, Width>& passing, Scratch&) {
  const uint32 lane = threadIdx.x % 32;
  EACH(step, COLUMNS / 16) {
    uint4 a = fragment_of(weights, step), b;
    EACH(n, Width / 16) {
      LOAD_FRAGMENT(b, ".trans", passing, 16 * step + lane % 16, 2 * n + lane / 16);
      add_sixteen_columns(sums, 4 * n, a, b);
    }
  }
}

template <int Later = 0, class Any>
__device__ __forceinline__ void finish(Any&) {}

#endif
