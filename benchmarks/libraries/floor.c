/* Read an input once and write an output once, with no other work. */
#include <stddef.h>
#include <stdint.h>

#if defined(__AVX512F__)
#define WIDTH 64
#elif defined(__AVX2__)
#define WIDTH 32
#else
#define WIDTH 16
#endif
#define LINE 64
#define AHEAD 4096
#define PER_LINE (LINE / WIDTH)

typedef uint64_t vector __attribute__((vector_size(WIDTH), may_alias));

/* Each step reads `reads` lines from each of `streams` places, then writes one line. Every line
   read reaches a store, so that the compiler can drop none. */
static inline __attribute__((always_inline)) void
sweep(const vector *in, size_t in_lines, vector *out, size_t out_lines, size_t streams, int mix,
      int prefetch)
{
    size_t gap = in_lines / streams, reads = mix ? gap / out_lines : 0;
    size_t spare = mix ? gap % out_lines : 0, owed = 0, next = 0;
    vector sum[PER_LINE] = {0};
    if (!mix) {
        for (; next < gap; next++)
            for (size_t s = 0; s < streams; s++)
                for (int v = 0; v < PER_LINE; v++)
                    sum[v] ^= in[(s * gap + next) * PER_LINE + v];
    }
    for (size_t line = streams * gap; line < in_lines; line++)
        for (int v = 0; v < PER_LINE; v++)
            sum[v] ^= in[line * PER_LINE + v];
    for (size_t line = 0; line < out_lines; line++) {
        size_t stop = next + reads;
        if ((owed += spare) >= out_lines)
            owed -= out_lines, stop++;
        for (; next < stop; next++)
            for (size_t s = 0; s < streams; s++) {
                if (prefetch)
                    __builtin_prefetch((const char *)in + (s * gap + next) * LINE + AHEAD);
                for (int v = 0; v < PER_LINE; v++)
                    sum[v] ^= in[(s * gap + next) * PER_LINE + v];
            }
        for (int v = 0; v < PER_LINE; v++)
            out[line * PER_LINE + v] = sum[v];
    }
}

struct job {
    const vector *in;
    vector *out;
    size_t in_lines, out_lines, streams, mix, prefetch, threads;
};

static void part(const struct job *job, size_t i)
{
    size_t n = job->threads;
    size_t in_start = job->in_lines * i / n, out_start = job->out_lines * i / n;
    size_t in_lines = job->in_lines * (i + 1) / n - in_start;
    size_t out_lines = job->out_lines * (i + 1) / n - out_start;
    const vector *in = job->in + in_start * PER_LINE;
    vector *out = job->out + out_start * PER_LINE;
    int mix = job->mix;
    if (job->prefetch) {
        if (job->streams == 1)
            sweep(in, in_lines, out, out_lines, 1, 1, 1);
        else
            sweep(in, in_lines, out, out_lines, 2, 1, 1);
        return;
    }
    switch (job->streams) { /* constants let the loop over streams unroll */
    case 1: sweep(in, in_lines, out, out_lines, 1, mix, 0); break;
    case 2: sweep(in, in_lines, out, out_lines, 2, mix, 0); break;
    default: sweep(in, in_lines, out, out_lines, 4, mix, 0);
    }
}

void touch(const struct job *job)
{
    if (job->threads == 1) {
        part(job, 0);
        return;
    }
#pragma omp parallel for num_threads(job->threads) schedule(static)
    for (size_t i = 0; i < job->threads; i++)
        part(job, i);
}
