// Copies a list of pieces. The list is the kernel's parameter, so it needs no memory, and a graph keeps it.

// The low 48 bits of each word are an offset. The high 16 are a half of the size, which is in bytes.
struct Piece { unsigned long long to, from; };

// A warp copies a tile at a time. Each piece is shared among the same number of slices, which take turns at its tiles.
const unsigned tile = 4096, warp = 32;

template <int N> struct List {
  char *dst;
  const char *src;
  unsigned count, slices;
  Piece pieces[N];
};

// Copies up to a tile, between addresses that are equal modulo the word's size.
template <typename Word> static __device__ void copy_tile(char *dst, const char *src, unsigned size, unsigned lane) {
  unsigned head = min(size, unsigned(-(size_t)dst % sizeof(Word))), words = (size - head) / sizeof(Word), tail = head + words * sizeof(Word);
  Word *to = (Word *)(dst + head);
  const Word *from = (const Word *)(src + head);
  // Several loads are on their way before the first store waits for one. That is what fills the link.
  const unsigned depth = 8;
  unsigned i = lane;
  for (; i + (depth - 1) * warp < words; i += depth * warp) {
    Word held[depth];
#pragma unroll
    for (unsigned j = 0; j < depth; j++) held[j] = from[i + j * warp];
#pragma unroll
    for (unsigned j = 0; j < depth; j++) to[i + j * warp] = held[j];
  }
#pragma unroll 1
  for (; i < words; i += warp) to[i] = from[i];
  if (lane < head) dst[lane] = src[lane];
  if (tail + lane < size) dst[tail + lane] = src[tail + lane];
}

static __device__ __noinline__ void copy_slice(char *dst, const char *src, unsigned size, unsigned slice, unsigned slices) {
  unsigned lane = threadIdx.x % warp, apart = (size_t)dst ^ (size_t)src;
  for (unsigned at = slice * tile; at < size; at += slices * tile) {
    unsigned n = min(tile, size - at);
    if (apart % 16 == 0) {
      copy_tile<uint4>(dst + at, src + at, n, lane);
    } else if (apart % 4 == 0) {
      copy_tile<unsigned>(dst + at, src + at, n, lane);
    } else {
      copy_tile<char>(dst + at, src + at, n, lane);
    }
  }
}

template <int N> static __device__ void copy_list(const List<N> &list) {
  const unsigned long long offset = (1ull << 48) - 1;
  unsigned warps = gridDim.x * blockDim.x / warp;
  for (unsigned i = (blockIdx.x * blockDim.x + threadIdx.x) / warp; i < list.count * list.slices; i += warps) {
    Piece p = list.pieces[i / list.slices];
    copy_slice(list.dst + (p.to & offset), list.src + (p.from & offset), p.to >> 48 | p.from >> 48 << 16, i % list.slices, list.slices);
  }
}

// A launch takes longer, and more of its stream's queue, the larger its parameter is.
extern "C" {
__global__ void cubind_scatter_60(const __grid_constant__ List<60> list) { copy_list(list); }
__global__ void cubind_scatter_252(const __grid_constant__ List<252> list) { copy_list(list); }
__global__ void cubind_scatter_2040(const __grid_constant__ List<2040> list) { copy_list(list); }
}
