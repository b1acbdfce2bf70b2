// Runs a quantized pooling, an activation and a concat on the program's own threads.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#include "ops.h"

using Bytes = std::vector<uint8_t>;
constexpr int thread_count = 4;

// A real program would hand the work to its pool, which the first argument points to.
static void run_on_threads(void *, void (*work)(void *, int), void *job) {
    std::vector<std::thread> others;
    for (int t = 1; t < thread_count; t++) others.emplace_back(work, job, t);
    work(job, 0);
    for (auto &other : others) other.join();
}

static Bytes allocate(const lw_spec &dense) {
    return Bytes(dense.shape[0] * dense.strides[0]);
}

static void check(int status) {
    if (status == 0) return;
    std::fprintf(stderr, "%s\n", ops_message(status));
    std::exit(1);
}

int main() {
    Bytes image = allocate(ops_pool_inputs[0]), pooled = allocate(ops_pool_outputs[0]);
    Bytes active = allocate(ops_act_outputs[0]), joined = allocate(ops_join_outputs[0]);
    std::generate(image.begin(), image.end(), std::minstd_rand());
    check(ops_act_validate(ops_pool_outputs, ops_act_outputs));

    // The calls run in turn, so they can share their scratch.
    Bytes scratch(std::max({ops_pool_scratch_bytes(thread_count),
                            ops_act_scratch_bytes(thread_count),
                            ops_join_scratch_bytes(thread_count)}));
    const lw_threads threads = {thread_count, nullptr, run_on_threads};
    auto call = [&](auto run, std::initializer_list<const void *> inputs, void *output) {
        check(run(inputs.begin(), &output, scratch.data(), &threads));
    };
    call(ops_pool_run, {image.data()}, pooled.data());
    call(ops_act_run, {pooled.data()}, active.data());
    call(ops_join_run, {pooled.data(), active.data()}, joined.data());

    // Compares with plain loops. Each result must be a nearest step to the real value.
    const int64_t line = ops_pool_inputs[0].strides[1], channels = ops_pool_inputs[0].shape[3];
    const int64_t width = ops_pool_outputs[0].shape[2];
    for (int64_t i = 0; i < int64_t(pooled.size()); i++) {
        const int64_t pixel = i / channels, c = i % channels;
        const uint8_t *x = &image[2 * (pixel / width * line + pixel % width * channels) + c];
        const uint8_t *y = &joined[2 * pixel * channels + c];
        const double mean = (x[0] + x[channels] + x[line] + x[line + channels]) / 4.0;
        const double leaky = y[0] < 128 ? 128 + (y[0] - 128) / 4.0 : y[0];
        if (std::abs(y[0] - mean) > 0.5 || std::abs(y[channels] - leaky) > 0.5) return 1;
    }
    std::printf("all %zu values are right\n", joined.size());
}
