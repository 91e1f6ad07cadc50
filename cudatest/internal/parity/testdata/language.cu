// The corners of CUDA C++: calls, memory spaces, and threads that wait for each other.
#include "program.h"

__device__ __noinline__ unsigned ackermann(unsigned m, unsigned n) {
  return m == 0 ? n + 1 : ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}

// Each call hands the next a pointer into its own frame.
__device__ __noinline__ void descend(unsigned *above, int depth) {
  unsigned own[3] = {above[0] * 3, above[1] + depth, above[2] ^ 77};
  if (depth > 0) descend(own, depth - 1);
  above[depth % 3] += own[(depth + 1) % 3];
}

PROGRAM(recursion, "2", "40", 0, 160, "exact") {
  unsigned start[3] = {in[THREAD], 1, 2};
  descend(start, THREAD % 6);
  out[2 * THREAD] = ackermann(THREAD % 3, THREAD % 2);
  out[2 * THREAD + 1] = start[0] + start[1] + start[2];
}

struct Record {
  char tag;
  double weight;
  short parts[5];
  bool flag;
};

struct Three {
  char a, b, c;
};

__device__ __noinline__ Record change(Record r, int i, Three t, signed char small, float4 v) {
  r.parts[i % 5] += r.tag + t.a * t.b - t.c + small;
  r.weight += v.w, r.flag = !r.flag;
  return r;
}

__device__ __noinline__ Three rotate(Three t) { return {t.b, t.c, t.a}; }

PROGRAM(structs_by_value, "1", "70", 0, 70, "exact") {
  unsigned x = in[THREAD];
  Record r = {(char)x, 0.5 * (x >> 20), {1, -2, 3, (short)(x >> 8), 5}, (x & 256) != 0};
  Record changed = change(r, THREAD, rotate({(char)(x >> 4), -3, 9}), x >> 24, make_float4(0, 0, 0, x & 15));
  for (int i = 0; i < 5; i++) out[THREAD] = 33 * out[THREAD] + changed.parts[i] + 7 * r.parts[i];
  out[THREAD] += (unsigned)changed.weight + changed.flag;
}

struct Shape {
  unsigned size;
  __device__ virtual unsigned area() const = 0;
  __device__ virtual ~Shape() {}
};
struct Square : Shape {
  __device__ unsigned area() const override { return size * size; }
};
struct Line : Shape {
  __device__ unsigned area() const override { return size + __popc(size); }
};

__device__ unsigned triple(unsigned x) { return 3 * x; }
__device__ unsigned invert(unsigned x) { return ~x; }
__device__ unsigned reverse(unsigned x) { return __brev(x); }
__device__ unsigned (*steps[3])(unsigned) = {triple, invert, reverse};

PROGRAM(indirect_calls, "1", "64", 0, 64, "exact") {
  Square square;
  Line line;
  Shape *volatile shape = in[THREAD] & 1 ? (Shape *)&square : &line;
  shape->size = steps[in[THREAD] % 3](in[64 + THREAD]);
  out[THREAD] = shape->area();
}

PROGRAM(heap, "3", "50", 0, 150, "exact") {
  int n = 1 + THREAD % 5;
  unsigned *words = (unsigned *)malloc(4 * n);
  for (int i = 0; i < n; i++) words[i] = in[THREAD + i];
  Shape *shape = THREAD % 2 ? (Shape *)new Square : new Line;
  shape->size = words[in[THREAD] % n];
  out[THREAD] = shape->area();
  delete shape;
  free(words);
}

__device__ __align__(16) float triple_of[3] = {1, 2, 4};
__device__ __align__(4) unsigned char three_bytes[3] = {10, 20, 40};

// The compiler loads four elements where the source names three.
PROGRAM(widened_loads, "1", "96", 12, 96, "exact") {
  extern __shared__ float sums[];
  __shared__ float4 points[32];
  unsigned t = threadIdx.x;
  if (t % 32 == 0) sums[t / 32] = t;
  if (t < 32) points[t] = make_float4(t, 1, 2, 3);
  __syncthreads();
  float x = sums[0] + sums[1] + sums[2] + triple_of[0] + triple_of[1] + triple_of[2] + three_bytes[0] + three_bytes[1] + three_bytes[2];
  if (t < 32) x += points[t].x + points[t].y + points[t].z;
  if (t >= 64) points[t - 64].w = 5;
  __syncthreads();
  out[t] = x + points[t % 32].w;
}

PROGRAM(jump_table, "1", "96", 0, 96, "exact") {
  unsigned x = in[THREAD];
  for (int i = 0; i < 20; i++) {
    switch (in[100 + 20 * THREAD + i] % 13) {
      case 0: x += in[x % 999]; break;
      case 1: x *= 77; continue;
      case 2: x ^= x >> 7;
      case 3: x = x / 3 + i; break;
      case 4: x = __byte_perm(x, i, 0x1403); break;
      case 5: x -= in[i]; break;
      case 6: x = __umulhi(x, 0x9e3779b9); break;
      case 7: if (x % 16 == 0) i = 20; break;
      case 8: x |= 5 << i; break;
      case 9: x = __funnelshift_l(x, x, i); break;
      case 10: x += __clz(x); break;
      default: x = ~x;
    }
    x++;
  }
  unsigned entry = x % 3;
  asm volatile("{\n table: .branchtargets zero, one, two;\n brx.idx %1, table;\n"
               "zero: add.u32 %0, %0, 100;\n one: add.u32 %0, %0, 20;\n two: add.u32 %0, %0, 3;\n }"
               : "+r"(x) : "r"(entry));
  out[THREAD] = x;
}

struct __attribute__((packed)) Packed {
  char first;
  const int *pointer;
};

__constant__ float weights[4] = {0.5f, -1.25f, 3, 1e-40f};
__device__ int primes[6] = {2, 3, 5, 7};
__device__ int *middle = &primes[2];
__device__ const float *heaviest = &weights[2];
__device__ Packed packed = {9, &primes[3]};
__device__ const char *words[2] = {"zero", "one"};
__device__ double halves[2][2] = {{0.5, 1.5}, {-2.5}};

PROGRAM(initialised_globals, "1", "8", 0, 32, "exact") {
  unsigned t = threadIdx.x;
  out[t] = __float_as_uint(weights[t % 4]);
  out[8 + t] = primes[t % 6] + 10 * middle[t % 2] + 100 * *packed.pointer + 1000 * packed.first;
  out[16 + t] = words[t % 2][t / 2];
  out[24 + t] = (int)(4 * halves[t % 2][t / 2 % 2] * *heaviest);
}

__device__ __noinline__ unsigned inspect(const void *p) {
  return *(const unsigned *)p << 4 | __isGlobal(p) | __isShared(p) << 1 | __isLocal(p) << 2 | __isConstant(p) << 3;
}

PROGRAM(generic_addresses, "1", "36", 144, 36, "exact") {
  __shared__ unsigned fixed[36];
  extern __shared__ unsigned dynamic[];
  unsigned t = threadIdx.x, own[2] = {in[t], t};
  fixed[t] = t + 1, dynamic[t] = t + 100;
  __syncthreads();
  const void *places[5] = {in + t, fixed + 35 - t, dynamic + 35 - t, own + t % 2, weights + t % 4};
  out[t] = inspect(places[t % 5]);
}

PROGRAM(wide_integers, "1", "64", 0, 256, "exact") {
  unsigned long long a = ((const unsigned long long *)in)[THREAD], b = ((const unsigned long long *)in)[64 + THREAD] >> THREAD | 1;
  __int128 product = (__int128)(long long)a * (long long)b;
  ((unsigned long long *)out)[2 * THREAD] = a / b + (long long)a % (long long)b + __umul64hi(a, b) + __ffsll(a);
  ((unsigned long long *)out)[2 * THREAD + 1] = (product + a) / (b + 2) + (product >> 70);
}

PROGRAM(simd_intrinsics, "1", "128", 0, 512, "exact") {
  unsigned a = in[THREAD], b = in[128 + THREAD], c = in[256 + THREAD], *o = out + 4 * THREAD;
  o[0] = __vadd4(a, b) + __vaddss2(a, b) + __vsubus4(a, b) + __vabsdiffs4(a, b) + __vavgu2(a, b) + __vhaddu4(a, b) + __vneg2(a);
  o[1] = __vcmpgts4(a, b) + __vsetleu2(a, b) + __vmaxs4(a, b) + __vminu2(a, b) + __vsads4(a, b) + __vabsss2(a);
  o[2] = __viaddmax_s16x2_relu(a, b, c) + __vimin3_s32(a, b, c) + __dp4a((int)a, (int)b, (int)c) + __dp2a_hi(a, b, c);
  o[3] = __mul24(a, b) + __usad(a, b, c) + __hadd((int)a, (int)b) + __urhadd(a, b) + __fns(a, b % 32, 2);
}

// After threads have gone different ways, they are together again.
PROGRAM(reconvergence, "1", "64", 0, 192, "exact") {
  unsigned x = in[THREAD];
  if (__builtin_expect(x % 5 == 0, 0)) x = ackermann(1, x % 4);
  out[THREAD] = __ballot_sync(~0u, x & 1);
  while (x % 7 != 0) x /= 2 + in[x % 64] % 2;
  unsigned same = __match_any_sync(~0u, x % 3);
  out[64 + THREAD] = __shfl_sync(same, x, __ffs(same) - 1) + same;
  // The two halves meet in different instructions.
  if (threadIdx.x % 2) out[128 + THREAD] = __shfl_xor_sync(~0u, x + 1, 1);
  else out[128 + THREAD] = 2 * __shfl_xor_sync(~0u, x * 3, 1);
}

PROGRAM(early_exit, "2", "100", 0, 200, "exact") {
  __shared__ unsigned s[100];
  s[threadIdx.x] = in[THREAD];
  __syncthreads();
  if (threadIdx.x >= 45) return;
  unsigned other = s[99 - threadIdx.x];
  __syncthreads();
  s[threadIdx.x] += other;
  __syncthreads();
  out[THREAD] = s[44 - threadIdx.x];
}

__device__ void lock(unsigned *word) {
  while (atomicCAS(word, 0, 1) != 0) {}
  __threadfence();
}

__device__ void unlock(unsigned *word) {
  __threadfence();
  atomicExch(word, 0);
}

PROGRAM(global_lock, "6", "96", 0, 2, "exact") {
  lock(&out[0]);
  ((volatile unsigned *)out)[1] += in[THREAD];
  unlock(&out[0]);
}

PROGRAM(shared_lock, "3", "128", 0, 3, "exact") {
  __shared__ unsigned word, sum;
  if (threadIdx.x == 0) word = sum = 0;
  __syncthreads();
  lock(&word);
  sum += in[THREAD];
  unlock(&word);
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// The threads take turns from the last to the first, sleeping while they wait.
PROGRAM(turns, "1", "70", 0, 2, "exact") {
  volatile unsigned *turn = out, *hash = out + 1;
  while (*turn != blockDim.x - 1 - threadIdx.x) __nanosleep(20);
  __threadfence();
  *hash = 31 * *hash + in[THREAD];
  __threadfence();
  *turn = *turn + 1;
}

// No block goes on until all have arrived, so all must be under way at once.
PROGRAM(grid_barrier, "40", "64", 0, 81, "exact") {
  if (threadIdx.x == 0) {
    out[1 + blockIdx.x] = in[blockIdx.x];
    __threadfence();
    atomicAdd(out, 1);
    while (atomicAdd(out, 0) < gridDim.x) {}
    __threadfence();
  }
  __syncthreads();
  if (threadIdx.x == 63) out[41 + blockIdx.x] = ((volatile unsigned *)out)[gridDim.x - blockIdx.x];
}

// One warp produces and two consume, with barriers of their own. A fourth takes no part.
PROGRAM(named_barriers, "2", "128", 0, 128, "exact") {
  __shared__ unsigned box[32];
  unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, sum = 0;
  for (int i = 0; i < 5 && warp < 3; i++) {
    if (warp == 2) {
      if (i > 0) asm volatile("bar.sync 2, 96;" ::: "memory");
      box[lane] = in[THREAD + 300 * i];
      asm volatile("bar.arrive 1, 96;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 96;" ::: "memory");
      sum = 3 * sum + box[(lane + warp + 1) % 32];
      if (i < 4) asm volatile("bar.arrive 2, 96;" ::: "memory");
    }
  }
  if (warp < 2) out[64 * blockIdx.x + threadIdx.x] = sum;
}

PROGRAM(swap_loop, "2", "96", 0, 2, "exact") {
  __shared__ unsigned product;
  __shared__ bool odd;
  if (threadIdx.x == 0) product = 1, odd = false;
  __syncthreads();
  for (unsigned old = product, seen; (seen = atomicCAS(&product, old, old * (in[THREAD] | 1))) != old;) old = seen;
  if (in[THREAD] & 1) odd = true;
  __syncthreads();
  if (threadIdx.x == 0) out[blockIdx.x] = product + odd;
}

PROGRAM(clocks, "1", "1", 0, 2, "exact") {
  unsigned long long before, now;
  long long start = clock64();
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(before));
  do {
    __nanosleep(1000);
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - before < 2000000);
  out[0] = clock64() - start > 100000;
  out[1] = before > 1000000000;
}
