// A block takes several rows. A thread counts the elements that go ahead of its own.

extern "C" __global__ void sort_rows(const Bits* x, void* result, int64 rows, int length,
                                     int count) {
  extern __shared__ Bits keys[];
  const int rows_per_block = blockDim.x / length, position = threadIdx.x % length;
  const int64 row = int64(blockIdx.x) * rows_per_block + threadIdx.x / length;
  const Bits element = row < rows ? x[row * length + position] : PADDING;
  const Bits key = keys[threadIdx.x] = key_of(element);
  __syncthreads();

  const Bits* others = keys + (threadIdx.x - position);
  int rank = 0;
  for (int k = 0; k < length; ++k) rank += k < position ? others[k] <= key : others[k] < key;
  if (row < rows && rank < count) put(result, row * count + rank, element, position);
}
