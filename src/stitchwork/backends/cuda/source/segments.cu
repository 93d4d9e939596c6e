// result[r] folds weights[k] * source[picks[k]], for k from starts[r] up to starts[r + 1].
//
// A team within one warp takes a strip of a row's columns. It has `lanes` threads side by side,
// each with `width` columns, and `members` such groups that take the entries in turn. So that a
// long row does not hold up one team, `fold_pieces` first folds each piece of `piece` entries that
// lies within one row. The order of all operations is fixed.
//
// The includer defines `Value`, `Pick`, `Wide` (the type of a total), `width`, `is_sum` and
// `is_weighted`.

#define PARAMETERS                                                                             \
  const Value *__restrict__ source, const Pick *__restrict__ picks,                            \
      const int64 *__restrict__ starts, const Value *__restrict__ weights,                     \
      Value *__restrict__ result, Wide *__restrict__ partials, int64 sources, int64 columns,   \
      int64 rows, int64 piece, int lanes, int members

constexpr Wide identity = is_sum ? 0 : 1;
constexpr int in_flight = 4;

__device__ Wide fold(Wide a, Wide b) { return is_sum ? a + b : a * b; }

struct Team {
  int64 columns;
  int lanes, members, member;
  int64 task, first_column;
  Wide totals[width];

  __device__ Team(int64 columns, int lanes, int members)
      : columns(columns), lanes(lanes), members(members), member(threadIdx.x / lanes % members) {
    const uint64 team = (uint64(blockIdx.x) * blockDim.x + threadIdx.x) / (lanes * members);
    const uint64 strips = (columns - 1) / (lanes * width) + 1;
    task = team / strips;
    first_column = (team - task * strips) * lanes * width + threadIdx.x % lanes;
    EACH(c, width) totals[c] = identity;
  }

  __device__ int64 column(int c) const { return first_column + c * lanes; }

  // Takes in `weight(k) * matrix[pick(k)]` for each k of a range whose pick is below `limit`.
  template <class T, class PickOf, class WeightOf>
  __device__ void take(int64 first, int64 end, const T* matrix, uint64 limit, PickOf pick,
                       WeightOf weight) {
    for (int64 k = first + member; k < end; k += in_flight * members) {
      uint64 picked[in_flight];
      T factors[in_flight], terms[in_flight][width];
      EACH(j, in_flight) picked[j] = k + j * members < end ? pick(k + j * members) : limit;
      EACH(j, in_flight) {
        factors[j] = picked[j] < limit ? weight(k + j * members) : 1;
        EACH(c, width) {
          const bool exists = picked[j] < limit && column(c) < columns;
          terms[j][c] = exists ? matrix[picked[j] * columns + column(c)] : T(identity);
        }
      }
      EACH(j, in_flight) {
        EACH(c, width) totals[c] = fold(totals[c], Wide(factors[j]) * Wide(terms[j][c]));
      }
    }
  }

  // Every thread of the warp must come here.
  template <class T>
  __device__ void store(T* matrix, bool is_wanted) {
    for (int gap = lanes; gap < lanes * members; gap *= 2) {
      EACH(c, width) totals[c] = fold(totals[c], __shfl_xor_sync(~0u, totals[c], gap));
    }
    EACH(c, width) {
      if (is_wanted && member == 0 && column(c) < columns) {
        matrix[task * columns + column(c)] = T(totals[c]);
      }
    }
  }
};

#define TAKE_ENTRIES(first, end)                                                               \
  team.take(first, end, source, sources, [=](int64 k) { return uint64(int64(picks[k])); },     \
            [=](int64 k) { return is_weighted ? weights[k] : Value(1); })

extern "C" __global__ void fold_pieces(PARAMETERS) {
  Team team(columns, lanes, members);
  const int64 first = team.task * piece;
  int64 low = 0, high = rows;  // They close in on the first start that lies beyond `first`.
  while (low < high) {
    const int64 middle = (low + high) / 2;
    if (starts[middle] > first) high = middle; else low = middle + 1;
  }
  const bool is_within_a_row = first + piece <= starts[low];
  if (is_within_a_row) TAKE_ENTRIES(first, first + piece);
  team.store(partials, is_within_a_row);
}

extern "C" __global__ void fold_rows(PARAMETERS) {
  Team team(columns, lanes, members);
  if (team.task < rows) {
    int64 first = starts[team.task];
    const int64 end = starts[team.task + 1];
    if (end - first >= 2 * piece) {
      const int64 first_piece = (first + piece - 1) / piece, end_piece = end / piece;
      TAKE_ENTRIES(first, first_piece * piece);
      team.take(first_piece, end_piece, partials, end_piece, [](int64 k) { return uint64(k); },
                [](int64) { return Wide(1); });
      first = end_piece * piece;
    }
    TAKE_ENTRIES(first, end);
  }
  team.store(result, team.task < rows);
}
