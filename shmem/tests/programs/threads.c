/* Threads share contexts, use overlapping teams at once, and go on while another waits. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 3, TURNS = 100 };
static shmem_team_t teams[THREADS];
static shmem_ctx_t shared;
static long total, finished, sums[THREADS];

static void *work(void *argument)
{
    long thread = (shmem_team_t *)argument - teams;
    shmem_ctx_t own;
    shmem_team_t child;
    CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &own));
    for (int turn = 0; turn < TURNS; turn++) {
        shmem_atomic_inc(&total, next);
        shmem_atomic_inc(shared, &total, next);
        shmem_atomic_inc(own, &total, next);
    }
    CHECK(!shmem_team_split_strided(teams[thread], 0, 1, n, NULL, 0, &child));
    for (int turn = 0; turn < 10; turn++) {
        sums[thread] = thread + turn;
        shmem_sum_reduce(child, sums + thread, sums + thread, 1);
        CHECK(sums[thread] == n * (thread + turn));
    }
    shmem_ctx_destroy(own);
    shmem_ctx_quiet(shared);
    shmem_quiet();
    shmem_atomic_inc(&finished, next);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    start(SHMEM_THREAD_MULTIPLE);
    CHECK(!shmem_ctx_create(0, &shared));
    for (int i = 0; i < THREADS; i++)
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n, NULL, 0, teams + i));
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(threads + i, NULL, work, teams + i));
    shmem_barrier_all();
    shmem_wait_until(&finished, SHMEM_CMP_EQ, THREADS);
    CHECK(total == 3 * THREADS * TURNS);
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_join(threads[i], NULL));
    shmem_finalize();
}
