/* Usage: runner FILE [TARGET]. Runs each plan of plans.h, and compares its arrays with FILE's.
 * TARGET is a position in the object's list. It prints the one that ran. */
#define _DEFAULT_SOURCE
#include <fenv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ops.h"
#include "plans.h"

#ifdef _WIN32
#include <windows.h>
#define PAGE 4096
typedef HANDLE thread;
#define THREAD(name) static DWORD WINAPI name(void *argument)
#define START(t, main, argument) (t = CreateThread(0, 0, main, argument, 0, 0))
#define JOIN(t) (WaitForSingleObject(t, INFINITE), CloseHandle(t))
#define RESERVE(size) VirtualAlloc(0, size, MEM_RESERVE, PAGE_NOACCESS)
#define ALLOW(start, size) VirtualAlloc(start, size, MEM_COMMIT, PAGE_READWRITE)
#define RELEASE(start, size) VirtualFree(start, 0, MEM_RELEASE)
#else
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))
typedef pthread_t thread;
#define THREAD(name) static void *name(void *argument)
#define START(t, main, argument) pthread_create(&t, 0, main, argument)
#define JOIN(t) pthread_join(t, 0)
#define RESERVE(size) mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
#define ALLOW(start, size) mprotect(start, size, PROT_READ | PROT_WRITE)
#define RELEASE(start, size) munmap(start, size)
#endif

#ifdef __x86_64__
extern int64_t ops_target;
#else
static int64_t ops_target;
#endif

enum { THREADS = 3, MOST_ARRAYS = 64 };

typedef struct {
    const char *name;
    int inputs, outputs;
    size_t (*scratch_bytes)(int);
    int (*run)(const void *const *, void *const *, void *, const lw_threads *);
} plan;

#define ROW(stem) {#stem, stem##_input_count, stem##_output_count, stem##_scratch_bytes, stem##_run},
static const plan plans[] = {PLANS(ROW)};

/* Bytes that have an unmapped page right before or right after them. */
typedef struct {
    char *mapping, *start;
    size_t mapped;
} guarded;

static guarded guard(size_t size, int at_end) {
    size_t inner = (size / PAGE + 1) * PAGE;
    guarded memory = {RESERVE(inner + 2 * PAGE), 0, inner + 2 * PAGE};
    ALLOW(memory.mapping + PAGE, inner);
    memory.start = memory.mapping + PAGE + (at_end ? inner - size : 0);
    return memory;
}

typedef struct {
    void (*work)(void *, int);
    void *job;
    int number;
} share;

THREAD(do_share) {
    share *own = argument;
    fesetround(FE_UPWARD);
    own->work(own->job, own->number);
    return 0;
}

static void together(void *launches, void (*work)(void *, int), void *job) {
    thread threads[THREADS];
    share shares[THREADS];
    for (int t = 0; t < THREADS; t++) {
        shares[t] = (share){work, job, t};
        START(threads[t], do_share, &shares[t]);
    }
    for (int t = 0; t < THREADS; t++) JOIN(threads[t]);
    ++*(int *)launches;
}

static void backwards(void *launches, void (*work)(void *, int), void *job) {
    for (int t = THREADS; t--;) work(job, t);
    ++*(int *)launches;
}

static void expect(int is_true, const plan *p, const char *complaint) {
    if (is_true) return;
    fprintf(stderr, "%s: %s\n", p ? p->name : "runner", complaint);
    exit(1);
}

static int64_t word(const char **file) {
    int64_t value;
    memcpy(&value, *file, sizeof value);
    *file += sizeof value;
    return value;
}

static int rounds_down(void) {
    volatile float one = 1, tiny = 1e-20f;
    return one - tiny < 1;
}

/* A NaN's sign and payload are not promised, and vary with an element's place in a vector loop.
 * `infinity` is that float's bits, or 0 if the elements are not floats. */
static int are_same(const char *ours, const char *theirs, size_t size, int width, uint64_t infinity) {
    if (!memcmp(ours, theirs, size)) return 1;
    uint64_t magnitude = (UINT64_C(1) << (8 * width - 1)) - 1;
    for (size_t at = 0; infinity && at < size; at += width) {
        uint64_t a = 0, b = 0;
        memcpy(&a, ours + at, width);
        memcpy(&b, theirs + at, width);
        if (a != b && ((a & magnitude) <= infinity || (b & magnitude) <= infinity)) return 0;
    }
    return infinity != 0;
}

/* A record is the message, and for each array its size, the offset of its first element, that
 * element's width and infinity, and its bytes before and after. Returns the next record. */
static const char *check(const plan *p, const char *file, const lw_threads *threads, int at_end) {
    const char *message = file, *after[MOST_ARRAYS];
    guarded memory[MOST_ARRAYS];
    void *arrays[MOST_ARRAYS];
    int64_t widths[MOST_ARRAYS], infinities[MOST_ARRAYS];
    size_t sizes[MOST_ARRAYS], scratch_bytes = p->scratch_bytes(threads ? threads->count : 1);
    file += strlen(message) + 1;
    for (int n = 0; n < p->inputs + p->outputs; n++) {
        sizes[n] = word(&file);
        memory[n] = guard(sizes[n], at_end);
        arrays[n] = memory[n].start + word(&file);
        widths[n] = word(&file);
        infinities[n] = word(&file);
        if (!sizes[n]) arrays[n] = 0;
        memcpy(memory[n].start, file, sizes[n]);
        after[n] = file + sizes[n];
        file += 2 * sizes[n];
    }
    guarded scratch = guard(scratch_bytes, at_end);
    expect(!at_end || (uintptr_t)scratch.start % 2, p, "the scratch is not at an odd address");
    memset(scratch.start, at_end ? 0xFF : 0x7B, scratch_bytes);
    int status = p->run((const void *const *)arrays, arrays + p->inputs, scratch.start, threads);
    expect(!strcmp(ops_message(status), message), p, ops_message(status));
    expect(rounds_down(), p, "the rounding mode was not restored");
    for (int n = 0; n < p->inputs + p->outputs; n++) {
        int is_same = are_same(memory[n].start, after[n], sizes[n], widths[n], infinities[n]);
        expect(is_same, p, "an array has other bits");
        RELEASE(memory[n].mapping, memory[n].mapped);
    }
    RELEASE(scratch.mapping, scratch.mapped);
    return file;
}

THREAD(check_all) {
    int launches = 0;
    const lw_threads pools[] = {{THREADS, &launches, together}, {THREADS, &launches, backwards}};
    const char *file = argument;
    fesetround(FE_DOWNWARD); /* No kernel may notice. */
    for (const plan *p = plans; p < plans + sizeof plans / sizeof *plans; p++) {
        check(p, file, 0, 0);
        check(p, file, 0, 1);
        check(p, file, &pools[0], 1);
        file = check(p, file, &pools[1], 1);
    }
    expect(launches, 0, "no call used the threads");
    return 0;
}

int main(int count, char **arguments) {
    FILE *stream = fopen(arguments[1], "rb");
    fseek(stream, 0, SEEK_END);
    size_t size = ftell(stream);
    char *file = malloc(size);
    rewind(stream);
    expect(fread(file, 1, size, stream) == size, 0, "cannot read the file");
    if (count > 2) ops_target = atoi(arguments[2]);
    thread callers[2];
    for (int t = 0; t < 2; t++) START(callers[t], check_all, file);
    for (int t = 0; t < 2; t++) JOIN(callers[t]);
    printf("%d\n", (int)ops_target);
    return 0;
}
