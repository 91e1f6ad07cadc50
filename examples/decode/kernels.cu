// A toy model with the shape of a real one: each layer stores a value for the new token in a paged
// cache, and then mixes all of the sequence's values into the state.

const int layers = 8, page_tokens = 4;

// Where a sequence has got to. It lies in memory, because a graph's arguments cannot change between replays.
struct Step {
  int position;
  unsigned state;
};

// The table has the cache's page for each of the sequence's pages.
static __device__ int slot(const int *table, int layer, int position) {
  return (table[position / page_tokens] * layers + layer) * page_tokens + position % page_tokens;
}

__global__ void remember(unsigned *cache, const int *table, const Step *step, int layer) {
  cache[slot(table, layer, step->position)] = step->state * 2654435761u + layer;
}

__global__ void attend(Step *step, const unsigned *cache, const int *table, int layer) {
  unsigned sum = 0;
  for (int i = threadIdx.x; i <= step->position; i += 32) sum += cache[slot(table, layer, i)] * (2 * i + 1);
  for (int apart = 16; apart > 0; apart /= 2) sum += __shfl_down_sync(~0u, sum, apart);
  if (threadIdx.x == 0) step->state ^= sum >> 7;
}
