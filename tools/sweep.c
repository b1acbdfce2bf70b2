/* Judges blocks of float32 results against float64 ones. */
#include <stdint.h>
#include <string.h>

#define INF __builtin_inf()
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

struct rules {
  double low, high;     /* The range of the results. */
  double least;         /* Errors are in ULP of at least this magnitude. */
  double zero_has_sign; /* 1 or 0. */
};

/* A wrong NaN, a zero of the wrong sign or a result out of range is infinitely wrong. */
static inline double ulp_error(double result, double exact, const struct rules *rules) {
  double got = clamp(result, TOP), wanted = clamp(exact, TOP), size = ABS(wanted), per_ulp;
  size = size < rules->least ? rules->least : size;
  size = size > 0x1p127 ? 0x1p127 : size;
  uint64_t bits = ((uint64_t)(2 * 1023 + 23) << 52) - (bits_of(size) & (uint64_t)0x7FF << 52);
  memcpy(&per_ulp, &bits, sizeof bits);
  double error = ABS(got - wanted) * per_ulp;
  error = (error != error) | (result < rules->low) | (result > rules->high) ? INF : error;
  double turned = ABS(__builtin_copysign(1, got) - __builtin_copysign(1, wanted));
  error = (wanted == 0) & (turned * rules->zero_has_sign != 0) ? INF : error;
  return (got != got) & (wanted != wanted) ? 0 : error;
}

static int is_correctly_rounded(const float *results, const double *exact, long count) {
  uint32_t differences = 0;
  for (long i = 0; i < count; i++) {
    union { float value; uint32_t bits; } got = {results[i]}, wanted = {(float)exact[i]};
    uint32_t both_nan = -((got.value != got.value) & (wanted.value != wanted.value));
    differences |= (got.bits ^ wanted.bits) & ~both_nan;
  }
  return !differences;
}

/* The worst error of `results` against `exact`; `errors` receives them all. Most blocks
   are correctly rounded throughout, which is much quicker to see, and count as 0. */
double judge(const float *restrict results, const double *restrict exact, double *restrict errors,
             long count, const struct rules *restrict rules) {
  double worst = 0;
  if (is_correctly_rounded(results, exact, count)) return 0;
  for (long i = 0; i < count; i++) errors[i] = ulp_error(results[i], exact[i], rules);
#pragma omp simd reduction(max : worst)
  for (long i = 0; i < count; i++) worst = errors[i] > worst ? errors[i] : worst;
  return worst;
}
