// CUDA's math library. It is built on the approximate instructions, so its last bits may differ from a GPU's.
#include "program.h"

// Threads 0 to 7 get special values, and the rest values of many sizes.
template <typename T> __device__ T argument(const unsigned *in, int n) {
  const T special[8] = {0, -(T)0, 1, -1, 1 / (T)in[0] / (T)1e30, 1 / (T)0, -1 / (T)0, (T)0 / (T)0};
  unsigned word = in[64 * n + THREAD];
  if (THREAD < 8) return special[(THREAD + 3 * n) % 8];
  return scalbn((T)(int)word, THREAD % 8 == 0 ? -12 : (int)(THREAD % 8) - 34);
}

template <typename T> __device__ void functions(const unsigned *in, T *out) {
  T x = argument<T>(in, 0), y = argument<T>(in, 1), size = fabs(x), whole;
  int exponent;
  T values[] = {
      sin(x), cos(x), tan(x), asin(x), acos(x), atan(x), atan2(x, y), sinh(x), cosh(x), tanh(x),
      asinh(x), acosh(size), atanh(x), exp(x), exp2(x), exp10(x), expm1(x), log(size), log2(size), log10(size),
      log1p(x), pow(size, y), sqrt(x), rsqrt(size), cbrt(x), rcbrt(x), hypot(x, y), erf(x), erfc(x), erfinv(x),
      tgamma(size), lgamma(size + 3), normcdf(x), sinpi(x), cospi(x), fmod(x, y), remainder(x, y), x / y, floor(x), round(x),
      rint(x), fdim(x, y), nextafter(x, y), frexp(x, &exponent), modf(x, &whole), logb(x), fmin(x, y), (T)llrint(y / 1024),
  };
  for (int i = 0; i < 48; i++) out[48 * THREAD + i] = values[i];
}

PROGRAM(float_functions, "1", "40", 0, 1920, "f32 ulp 8") { functions(in, (float *)out); }
PROGRAM(double_functions, "1", "40", 0, 3840, "f64 ulp 8") { functions(in, (double *)out); }

PROGRAM(fast_functions, "1", "64", 0, 448, "f32 ulp 16 abs 19") {
  float x = 0.1f + 3 * unit(in[THREAD]), *o = (float *)out + 7 * THREAD;
  o[0] = __sinf(x), o[1] = __cosf(x), o[2] = __expf(x), o[3] = __logf(x), o[4] = __powf(x, 1.5f), o[5] = __fdividef(2, x);
  o[6] = __saturatef(x - 1);
}

PROGRAM(rounding_intrinsics, "1", "64", 0, 512, "exact") {
  float x = argument<float>(in, 0), y = 1 + unit(in[THREAD]);
  double u = argument<double>(in, 1), v = __drcp_rn(y);
  float *o = (float *)out + 8 * THREAD;
  o[0] = __fadd_rd(x, y), o[1] = __fmul_ru(x, y), o[2] = __fdiv_rz(x, y), o[3] = __frsqrt_rn(y);
  if (THREAD >= 8) ((double *)o)[2] = __fma_rd(u, v, y), ((double *)o)[3] = __dsqrt_ru(v);
}
