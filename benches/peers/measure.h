/* The method and the output of `udma perf`, for every peer's program. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    MAX_BATCH = 32,
    BATCH_BYTES = 256 << 10,
    SLOT_ALIGN = 64,
    /* For a row's latency, and as much again for its stream. */
    BUDGET_NS = 125000000,
    ROUND_NS = 250000,
    FEWEST_ROUNDS = 3,
    MOST_ROUNDS = 4096,
};

/* `batch` operations of `size` bytes, each in a slot of its own. */
struct shape {
    size_t size, batch;
};

static inline size_t slot_offset(struct shape shape, size_t slot)
{
    return slot * ((shape.size + SLOT_ALIGN - 1) / SLOT_ALIGN * SLOT_ALIGN);
}

static inline size_t stream_batch(size_t size)
{
    size_t fit = BATCH_BYTES / size;
    return fit < 1 ? 1 : fit > MAX_BATCH ? MAX_BATCH : fit;
}

/* The byte that `rank` sends from `offset`. It is never 0, which fresh memory holds. */
static inline uint8_t pattern(int rank, size_t offset)
{
    return (uint8_t)(1 + (offset + 100 * (size_t)rank) % 251);
}

static inline double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The median nanoseconds of a turn. `round` takes that many turns and returns their time. */
static inline double median_ns(double (*round)(uint32_t turns))
{
    static double samples[MOST_ROUNDS];
    size_t count = 0;
    uint32_t turns = 1;
    round(1);
    double end = now_ns() + BUDGET_NS;
    while (count < FEWEST_ROUNDS || (count < MOST_ROUNDS && now_ns() < end)) {
        double took = round(turns);
        samples[count++] = took / turns;
        if (took < ROUND_NS / 4.0)
            count = 0;
        if (took < ROUND_NS)
            turns *= 2;
    }
    qsort(samples, count, sizeof *samples, by_value);
    return samples[count / 2];
}

static inline void print_row(const char *device, const char *api, const char *op,
                             struct shape stream, double latency_ns, double stream_ns)
{
    printf("{\"op\":\"%s\",\"size\":%zu,\"latency_ns\":%.2f,\"stream_ns\":%.2f,"
           "\"device\":\"%s\",\"api\":\"%s\",\"batch\":%zu,\"both\":false}\n",
           op, stream.size, latency_ns, stream_ns, device, api, stream.batch);
    fflush(stdout);
}

#endif
