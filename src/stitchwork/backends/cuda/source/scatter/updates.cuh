// What the scatters share: one thread for each update, or for each element of the result.
//
// The includer defines `Given` (the type of the updates), `Index`, `Value` (that of the result) and
// `Bits` (an unsigned type of its size).

struct Strides {
  int64 outer, middle, inner;
};

#define PARAMETERS                                                                             \
  const Given *updates, const Index *indices, Value *result, uint64 *sums, int64 outer,        \
      int64 count, int64 inner, int64 length, int64 update_outer, int64 update_middle,         \
      int64 update_inner, int64 index_outer, int64 index_middle, int64 index_inner

#define OWN_UPDATE                                                                             \
  own_update(updates, {update_outer, update_middle, update_inner}, indices,                    \
             {index_outer, index_middle, index_inner}, outer, count, inner, length)

struct Update {
  Value value;
  int64 target;  // An offset in the result, or -1 if there is no update.
};

__device__ int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ Update own_update(const Given* updates, Strides u, const Index* indices, Strides x,
                             int64 outer, int64 count, int64 inner, int64 length) {
  const uint64 n = thread_number(), slice = n / inner, o = slice / count;
  if (o >= outer) return {0, -1};
  const int64 i = n - slice * inner, j = slice - o * count;
  const Value value = updates[o * u.outer + j * u.middle + i * u.inner];
  const int64 index = indices[o * x.outer + j * x.middle + i * x.inner];
  return {value, index < 0 || index >= length ? -1 : (int64(o) * length + index) * inner + i};
}
