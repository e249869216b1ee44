/* What the test programs share. A check that fails ends the job. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <shmem.h>

static int me, n, next, previous;

#define CHECK(condition) check(condition, #condition, __LINE__)

static inline void check(int holds, const char *text, int line)
{
    if (holds)
        return;
    fprintf(stderr, "PE %d, line %d: failed: %s\n", me, line, text);
    exit(1);
}

static inline void start(int level)
{
    int provided = -1;
    CHECK(shmem_init_thread(level, &provided) == 0 && provided == level);
    me = shmem_my_pe();
    n = shmem_n_pes();
    next = (me + 1) % n;
    previous = (me + n - 1) % n;
}

#endif
