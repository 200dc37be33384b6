#include "passes/fuse/space.h"

static bool same_extents(Space a, Space b) {
  for (int i = 0; a.rank == b.rank && i < a.rank; i++)
    if (a.sizes[i].constant != b.sizes[i].constant)
      return false;
  return a.rank == b.rank;
}

bool space_refine(Arena *arena, Space a, Space b, Space *refined) {
  if (same_extents(a, b)) {
    *refined = a;
    return true;
  }
  Size sizes[2 * NPU_MAX_RANK];
  int first = COUNT(sizes);
  int64_t left = 1, right = 1; // What remains of the current size of each.
  while (a.rank || b.rank || left != 1 || right != 1) {
    if ((left == 1 && !a.rank) || (right == 1 && !b.rank))
      return false;
    left = left == 1 ? a.sizes[--a.rank].constant : left;
    right = right == 1 ? b.sizes[--b.rank].constant : right;
    int64_t size = min64(left, right);
    if (left == right) {
      sizes[--first] = size == DYNAMIC ? a.sizes[a.rank] : static_size(size);
      left = right = 1;
    } else if (size > 0 && max64(left, right) % size == 0) {
      sizes[--first] = static_size(size);
      left /= size;
      right /= size;
    } else {
      return false;
    }
  }
  int rank = COUNT(sizes) - first;
  *refined = (Space){rank, arena_copy(arena, sizes + first, sizeof(Size) * (size_t)rank)};
  return true;
}

IndexMap space_counters(Arena *arena, Space coarse, Space fine) {
  IndexMap counters = index_map_new(arena, coarse.rank, fine.rank);
  for (int row = coarse.rank, next = fine.rank; row-- > 0;) {
    int64_t scale = 1;
    do {
      map_row(counters, row)[next--] = scale;
      scale *= fine.sizes[next].constant;
    } while (scale != coarse.sizes[row].constant);
  }
  return counters;
}
