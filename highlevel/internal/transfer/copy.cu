// The transfer engine's own GPU code.

// The GPU's end of the copies that test whether the copy queues are free.
// Each direction has a half.
__device__ char cubind_probe[2 * 32768];

template <typename Word> static __device__ unsigned copy_words(char *dst, const char *src, unsigned size) {
  unsigned words = size / sizeof(Word);
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    ((Word *)dst)[i] = ((const Word *)src)[i];
  }
  return words * sizeof(Word);
}

// Copies size bytes, in the widest words that both addresses allow.
extern "C" __global__ void cubind_copy(char *dst, const char *src, unsigned size) {
  size_t both = (size_t)dst | (size_t)src;
  unsigned done = 0;
  if (both % 16 == 0) {
    done = copy_words<uint4>(dst, src, size);
  } else if (both % 4 == 0) {
    done = copy_words<unsigned>(dst, src, size);
  }
  copy_words<char>(dst + done, src + done, size - done);
}
