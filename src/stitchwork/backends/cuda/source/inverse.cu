// Gauss-Jordan elimination with row pivoting, in place, a panel of columns at a time.
//
// No row is moved or scaled before `finish`. Once a column is eliminated, it holds what its pivot's
// row has added to each row so far, and so ends up as a column of the inverse. One block eliminates
// a panel, in shared memory if it fits, and then the whole GPU updates the other columns. A small
// matrix is a single panel.
//
// The includer defines `Value` and `strip`.

// `work` is column-major. `saved` has a panel's pivot rows as they were, `pitch` apart.
#define PARAMETERS                                                                             \
  const Value *matrices, Value *result, Value *work, Value *saved, Value *pivots,              \
      int *pivot_rows, int *row_steps, int *is_singular, int64 batch, int64 n, int64 pitch,    \
      int panel_width, int is_shared, int first, int width

constexpr int unused = -1, in_flight = 8;

struct Candidate {
  int magnitude, row;
};

__device__ int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Leading bits that order as magnitudes do, with NaN first. Only a zero has 0.
__device__ int magnitude(float x) { return __float_as_int(x) & 0x7fffffff; }
__device__ int magnitude(double x) { return (__double2hiint(x) & 0x7fffffff) | (x != 0); }

__device__ Candidate best_in_warp(Candidate own) {
  const int greatest = __reduce_max_sync(~0u, own.magnitude);
  return {greatest, __reduce_min_sync(~0u, own.magnitude == greatest ? own.row : 0x7fffffff)};
}

// It is the one barrier of a step. Steps take turns with two lists, so they need no second.
__device__ int best_row(Candidate own, int step) {
  __shared__ Candidate of_warp[2][32];
  own = best_in_warp(own);
  if (threadIdx.x % 32 == 0) of_warp[step % 2][threadIdx.x / 32] = own;
  __syncthreads();
  return best_in_warp(of_warp[step % 2][min(threadIdx.x % 32, blockDim.x / 32 - 1)]).row;
}

extern "C" __global__ void start(PARAMETERS) {
  const int64 t = thread_number(), row = t % n, column = t / n % n, m = t / n / n;
  if (m >= batch) return;
  work[t] = matrices[(m * n + row) * n + column];
  if (column == 0) row_steps[m * n + row] = unused;
  if (column == 0 && row == 0) is_singular[m] = false;
}

// Each thread keeps to its own rows, but for reading the pivot's, which that step leaves alone.
template <class Index>
__device__ __forceinline__ void eliminate_panel(Value* panel, Index n, int first, int width,
                                                Value* pivots, int* pivot_rows, int* row_steps,
                                                int* is_singular) {
  int pivot_row = 0;
  for (int k = 0;; ++k) {
    Value* column = panel + k * n;
    Candidate own = {-1, 0};
    for (int row = threadIdx.x; row < n && k < width; row += blockDim.x) {
      const int size = row_steps[row] == unused ? magnitude(column[row]) : -1;
      if (size > own.magnitude) own = {size, row};
    }
    const int last_row = pivot_row;
    pivot_row = best_row(own, k);
    // Only now has everyone read the last pivot.
    if (k > 0 && last_row % blockDim.x == threadIdx.x) column[last_row - n] = 0;
    if (k == width) break;
    const Value pivot = column[pivot_row];
    for (int row = threadIdx.x; row < n; row += blockDim.x) {
      if (row == pivot_row) {
        pivots[first + k] = pivot, pivot_rows[first + k] = row, row_steps[row] = first + k;
        if (pivot == 0) *is_singular = true;
        continue;
      }
      const Value factor = -column[row] / pivot;
      for (int j = 0; j < width; j += in_flight) {
        Value sums[in_flight];
        EACH(c, in_flight) {
          const Value* other = panel + (j + c) * n;
          if (j + c < width && j + c != k) sums[c] = fma(factor, other[pivot_row], other[row]);
        }
        EACH(c, in_flight) if (j + c < width && j + c != k) panel[(j + c) * n + row] = sums[c];
      }
      column[row] = factor;
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(1024) eliminate(PARAMETERS) {
  extern __shared__ Value shared[];
  const int64 m = blockIdx.x;
  Value *matrix = work + m * n * n, *panel = matrix + first * n;
  pivots += m * n, pivot_rows += m * n, row_steps += m * n, is_singular += m;
  if (is_shared) {
    const int count = width * n;
#pragma unroll in_flight
    for (int k = threadIdx.x; k < count; k += blockDim.x) shared[k] = __ldcg(panel + k);
    __syncthreads();
    eliminate_panel(shared, int(n), first, width, pivots, pivot_rows, row_steps, is_singular);
    for (int k = threadIdx.x; k < count; k += blockDim.x) panel[k] = shared[k];
  } else {
    eliminate_panel(panel, n, first, width, pivots, pivot_rows, row_steps, is_singular);
  }
}

extern "C" __global__ void save_pivot_rows(PARAMETERS) {
  const int64 t = thread_number(), column = t % n, k = t / n % width, m = t / n / width;
  if (m >= batch) return;
  const int row = pivot_rows[m * n + first + k];
  saved[(m * panel_width + k) * pitch + column] = work[(m * n + column) * n + row];
}

// A thread takes a strip of one row.
extern "C" __global__ void update(PARAMETERS) {
  const int64 t = thread_number(), strips = pitch / strip;
  const int64 row = t % n, left = t / n % strips * strip, m = t / n / strips;
  if (m >= batch) return;
  Value* own = work + m * n * n + row;
  Value sums[strip];
  EACH(c, strip) sums[c] = own[min(left + c, n - 1) * n];
#pragma unroll 4
  for (int k = 0; k < width; ++k) {
    Value terms[strip];
    load_vector(terms, saved + (m * panel_width + k) * pitch + left, true);
    const Value factor = own[(first + k) * n];
    EACH(c, strip) sums[c] = fma(factor, terms[c], sums[c]);
  }
  EACH(c, strip) {
    const int64 column = left + c;
    if (column < first || (column >= first + width && column < n)) own[column * n] = sums[c];
  }
}

extern "C" __global__ void finish(PARAMETERS) {
  const int64 t = thread_number(), column = t % n, row = t / n % n, m = t / n / n;
  if (m >= batch) return;
  const int step = row_steps[m * n + column];
  const Value sum = work[(m * n + step) * n + pivot_rows[m * n + row]] + (step == row);
  result[t] = is_singular[m] ? Value(nanf("")) : sum / pivots[m * n + row];
}
