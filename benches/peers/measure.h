/* The options, the method and the output of `udma perf`, for every peer's program. */
#ifndef MEASURE_H
#define MEASURE_H

#include <err.h>
#include <getopt.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    WORD = sizeof(uint64_t),
    MAX_BATCH = 32,
    BATCH_BYTES = 256 << 10,
    SLOT_ALIGN = 64,
    ROUND_NS = 250000,
    FEWEST_ROUNDS = 3,
    MOST_ROUNDS = 4096,
    MOST_SIZES = 64,
    /* A prime, so that a misplaced piece does not match. */
    PERIOD = 251,
};

static struct {
    const char *ops, *memory;
    size_t sizes[MOST_SIZES], size_count, largest, offset;
    /* For a row's latency, and as much again for its stream. */
    double budget_ns;
} options = {.ops = "", .memory = "allocated", .largest = WORD, .budget_ns = 125e6};

static inline void add_sizes(char *list)
{
    for (char *size; (size = strsep(&list, ",")) && options.size_count < MOST_SIZES;) {
        size_t bytes = strtoul(size, &size, 10);
        bytes <<= *size == 'K' ? 10 : *size == 'M' ? 20 : *size == 'G' ? 30 : 0;
        options.sizes[options.size_count++] = bytes;
        options.largest = bytes > options.largest ? bytes : options.largest;
    }
}

static inline void read_options(int argc, char **argv)
{
    static const struct option NAMES[] = {{"op", 1, 0, 'o'},     {"size", 1, 0, 's'},
                                          {"offset", 1, 0, 'f'}, {"memory", 1, 0, 'm'},
                                          {"time", 1, 0, 't'},   {0}};
    for (int option; (option = getopt_long(argc, argv, "", NAMES, NULL)) != -1;) {
        switch (option) {
        case 'o': options.ops = optarg; break;
        case 's': add_sizes(optarg); break;
        case 'f': options.offset = strtoul(optarg, NULL, 10); break;
        case 'm': options.memory = optarg; break;
        case 't': options.budget_ns = strtod(optarg, NULL) * 1e6 / 2; break;
        default: errx(2, "give --op A,B --size 8,4K [--offset N] [--memory KIND] [--time 20ms]");
        }
    }
}

static inline bool is_asked(const char *op)
{
    for (const char *at = options.ops; (at = strstr(at, op)); at++)
        if ((at == options.ops || at[-1] == ',') && strchr(",", at[strlen(op)]))
            return true;
    return false;
}

static inline bool is_allocated(void)
{
    return strcmp(options.memory, "allocated") == 0;
}

/* `batch` operations of `size` bytes, each in a slot of its own, `offset` into it on the far side. */
struct shape {
    size_t size, batch, offset;
};

static inline size_t stride(struct shape shape)
{
    return (shape.offset + shape.size + SLOT_ALIGN - 1) / SLOT_ALIGN * SLOT_ALIGN;
}

static inline size_t stream_batch(size_t size)
{
    size_t fit = BATCH_BYTES / size;
    return fit < 1 ? 1 : fit > MAX_BATCH ? MAX_BATCH : fit;
}

/* Whole periods of the bytes that `rank` sends from `offset` on. None is 0, as fresh memory is. */
enum { RUN = 64 * PERIOD };
static inline const uint8_t *pattern(int rank, size_t offset)
{
    static uint8_t bytes[RUN + PERIOD];
    if (!bytes[0])
        for (size_t at = 0; at < sizeof bytes; at++)
            bytes[at] = (uint8_t)(1 + at % PERIOD);
    return bytes + (offset + 100 * (size_t)rank) % PERIOD;
}

static inline void fill(uint8_t *bytes, size_t len, int rank, size_t offset)
{
    for (size_t at = 0; at < len; at += RUN)
        memcpy(bytes + at, pattern(rank, offset), len - at < RUN ? len - at : RUN);
}

static inline bool holds(const uint8_t *bytes, size_t len, int rank, size_t offset)
{
    for (size_t at = 0; at < len; at += RUN)
        if (memcmp(bytes + at, pattern(rank, offset), len - at < RUN ? len - at : RUN) != 0)
            return false;
    return true;
}

/* Keeps one of two ranks to every other core, unless a launcher has already bound it to one. */
static inline void keep_apart(int rank)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores) || CPU_COUNT(&cores) < 2)
        return;
    for (size_t core = 0, nth = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && (int)(nth++ % 2) != rank)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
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
    double end = now_ns() + options.budget_ns;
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

static inline void print_row(const char *op, struct shape shape, int ranks, double latency_ns,
                             double stream_ns)
{
    printf("{\"op\":\"%s\",\"size\":%zu,\"batch\":%zu,\"offset\":%zu,\"memory\":\"%s\","
           "\"ranks\":%d,\"latency_ns\":%.2f,\"stream_ns\":%.2f}\n",
           op, shape.size, shape.batch, shape.offset, options.memory, ranks, latency_ns, stream_ns);
    fflush(stdout);
}

#endif
