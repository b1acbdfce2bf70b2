/* Judges blocks of float32 results against glibc's vectorised float64 functions. */
#include <stdint.h>
#include <string.h>

#define VECTORISED _Pragma("omp declare simd notinbranch") __attribute__((const)) double
VECTORISED sin(double); VECTORISED cos(double); VECTORISED tan(double);
VECTORISED asin(double); VECTORISED acos(double); VECTORISED atan(double);
VECTORISED sinh(double); VECTORISED cosh(double); VECTORISED tanh(double);
VECTORISED asinh(double); VECTORISED acosh(double); VECTORISED atanh(double);
VECTORISED exp(double); VECTORISED expm1(double); VECTORISED log(double); VECTORISED log1p(double);

#define INF __builtin_inf()
#define NAN __builtin_nan("")
#define ABS __builtin_fabs
#define TOP 0x1p128 /* What an infinity counts as. */

static inline double clamp(double x, double limit) {
  double below = x > limit ? limit : x;
  return below < -limit ? -limit : below;
}

static inline uint64_t bits_of(double x) {
  uint64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

/* glibc is slow outside a domain and on overflow, so it is given `safe` in place of x. Every
   function has reached its float32 limit by 200. */
#define REFERENCE(name, safe, call, result)                                        \
  void exact_##name(const float *restrict xs, double *restrict ys, long count) {   \
    for (long i = 0; i < count; i++) { double x = xs[i]; ys[i] = safe; }           \
    for (long i = 0; i < count; i++) { double y = ys[i]; ys[i] = call; }           \
    for (long i = 0; i < count; i++) { double x = xs[i], y = ys[i]; ys[i] = result; } \
  }

static inline double mish(double x) {
  double e = exp(x), n = e * (e + 2);
  return x * (n / (n + 2));
}

REFERENCE(cos, x, cos(y), y)
REFERENCE(tan, x, tan(y), y)
REFERENCE(acos, ABS(x) <= 1 ? x : 0, acos(y), ABS(x) <= 1 ? y : NAN)
REFERENCE(sin, x, sin(y), y)
REFERENCE(asin, ABS(x) <= 1 ? x : 0, asin(y), ABS(x) <= 1 ? y : NAN)
REFERENCE(atan, x, atan(y), y)
REFERENCE(sinh, clamp(x, 200), sinh(y), y)
REFERENCE(cosh, clamp(x, 200), cosh(y), y)
REFERENCE(asinh, x, asinh(y), y)
REFERENCE(acosh, x >= 1 ? x : 2, acosh(y), x >= 1 ? y : NAN)
REFERENCE(atanh, ABS(x) <= 1 ? x : 0, atanh(y), ABS(x) <= 1 ? y : NAN)
REFERENCE(relu, x, y, x < 0 ? 0 : x)
REFERENCE(tanh, clamp(x, 200), tanh(y), y)
REFERENCE(exp, clamp(x, 200), exp(y), y)
REFERENCE(expm1, clamp(x, 200), expm1(y), x == 0 ? x : y)
REFERENCE(softsign, clamp(x, TOP), y / (1 + ABS(y)), y)
REFERENCE(brelu, x, y, x < 0 ? 0 : x > 24 ? 24 : x)
REFERENCE(leaky_relu, x, y, x < 0 ? 0.01 * x : x)
REFERENCE(thresholded_relu, x, y, x <= 1 ? 0 : x)
REFERENCE(logit, x > 0 && x < 1 ? x / (1 - x) : 1, log(y),
          x == 0 ? -INF : x == 1 ? INF : x > 0 && x < 1 ? y : NAN)
REFERENCE(mish, clamp(x, 200), mish(y), x > 20 ? x : y)

/* A wrong NaN, a zero of the wrong sign or a result out of range is infinitely wrong. */
static inline double ulp_error(double result, double exact, double low, double high) {
  double got = clamp(result, TOP), wanted = clamp(exact, TOP), size = ABS(wanted), per_ulp;
  size = size < 0x1p-126 ? 0x1p-126 : size;
  size = size > 0x1p127 ? 0x1p127 : size;
  uint64_t bits = ((uint64_t)(2 * 1023 + 23) << 52) - (bits_of(size) & (uint64_t)0x7FF << 52);
  memcpy(&per_ulp, &bits, sizeof bits);
  double error = ABS(got - wanted) * per_ulp;
  error = (error != error) | (result < low) | (result > high) ? INF : error;
  error = (wanted == 0) & (__builtin_copysign(1, got) != __builtin_copysign(1, wanted)) ? INF : error;
  return (got != got) & (wanted != wanted) ? 0 : error;
}

static int is_correctly_rounded(const float *results, const double *exact, long count, float sign) {
  uint32_t differences = 0;
  for (long i = 0; i < count; i++) {
    union { float value; uint32_t bits; } got = {results[i]}, wanted = {sign * (float)exact[i]};
    uint32_t both_nan = -((got.value != got.value) & (wanted.value != wanted.value));
    differences |= (got.bits ^ wanted.bits) & ~both_nan;
  }
  return !differences;
}

/* The worst error of `results` against `sign * exact`; `errors` receives them all. Most blocks
   are correctly rounded throughout, which is much quicker to see, and count as 0. */
double judge(const float *restrict results, const double *restrict exact, double *restrict errors,
             long count, double sign, double low, double high) {
  double worst = 0;
  if (is_correctly_rounded(results, exact, count, sign)) return 0;
  for (long i = 0; i < count; i++) errors[i] = ulp_error(results[i], sign * exact[i], low, high);
#pragma omp simd reduction(max : worst)
  for (long i = 0; i < count; i++) worst = errors[i] > worst ? errors[i] : worst;
  return worst;
}
