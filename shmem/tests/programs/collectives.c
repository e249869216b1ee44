/* Teams and collectives. Calls follow each other with no barrier, on the same arrays. */
#include <complex.h>

#include "check.h"

enum { MOST_PES = 18, LONG = 9001 };
static long source[LONG], dest[LONG];

static void fill(int member, int count)
{
    for (int i = 0; i < count; i++)
        source[i] = 100000L * member + i;
}

static void exercise(shmem_team_t team)
{
    int self = shmem_team_my_pe(team), size = shmem_team_n_pes(team);
    for (int root = 0; root < size; root++) {
        fill(self, 3);
        CHECK(shmem_broadcast(team, dest, source, 3, root) == 0);
        CHECK(dest[0] == 100000L * root && dest[2] == 100000L * root + 2);
    }
    /* A root that never waits must not overrun the others. Seven longs are the most that it mails. */
    for (int turn = 0; turn < 22; turn++) {
        int count = turn < 20 ? 7 : 8, root = turn < 21 ? 0 : size - 1;
        fill(self + turn, count);
        shmem_broadcast(team, dest, source, (size_t)count, root);
        CHECK(dest[count - 1] == 100000L * (root + turn) + count - 1);
    }
    /* Nor may a collect that is short enough to be mailed. */
    for (int turn = 0; turn < 20; turn++) {
        fill(self + turn, 1);
        shmem_fcollect(team, dest, source, 1);
        for (int member = 0; member < size; member++)
            CHECK(dest[member] == 100000L * (member + turn));
    }
    fill(self, 3);
    shmem_fcollect(team, dest, source, 3);
    for (int i = 0; i < 3 * size; i++)
        CHECK(dest[i] == 100000L * (i / 3) + i % 3);
    shmem_collect(team, dest, source, (size_t)self % 3);
    for (int member = 0, at = 0; member < size; member++)
        for (int i = 0; i < member % 3; i++)
            CHECK(dest[at++] == 100000L * member + i);
    /* Only a PE's own `source` counts, and an empty one may be null. */
    shmem_long_collect(team, dest, self % 3 ? source + self % 2 : NULL, (size_t)self % 3);
    for (int member = 0, at = 0; member < size; member++)
        for (int i = 0; i < member % 3; i++)
            CHECK(dest[at++] == 100000L * member + member % 2 + i);

    fill(self, 6 * size);
    shmem_alltoall(team, dest, source, 2);
    for (int i = 0; i < 2 * size; i++)
        CHECK(dest[i] == 100000L * (i / 2) + 2 * self + i % 2);
    memset(dest, 0, sizeof dest);
    shmem_alltoalls(team, dest, source, 2, 3, 2);
    for (int i = 0; i < 2 * size; i++)
        CHECK(dest[2 * i] == 100000L * (i / 2) + 3 * (2 * self + i % 2) && !dest[2 * i + 1]);

    for (int count = 1; count <= LONG; count = count == 1 ? 9 : count + LONG - 9) {
        fill(self, count);
        shmem_max_reduce(team, dest, source, (size_t)count);
        shmem_sum_reduce(team, source, source, (size_t)count);
        for (int i = 0; i < count; i++) {
            CHECK(dest[i] == 100000L * (size - 1) + i);
            CHECK(source[i] == 100000L * size * (size - 1) / 2 + (long)size * i);
        }
    }
    shmem_sync(team);
}

static void other_types(void)
{
    static long double half;
    static double complex turn;
    static unsigned char bits;
    static signed char least;
    half = 0.5L, turn = I, bits = (unsigned char)(1 << me), least = (signed char)(1 - me);
    shmem_sum_reduce(SHMEM_TEAM_WORLD, &half, &half, 1);
    shmem_prod_reduce(SHMEM_TEAM_WORLD, &turn, &turn, 1);
    shmem_xor_reduce(SHMEM_TEAM_WORLD, &bits, &bits, 1);
    shmem_min_reduce(SHMEM_TEAM_WORLD, &least, &least, 1);
    const double complex powers[] = {1, I, -1, -I};
    CHECK(half == n / 2.0L && turn == powers[n % 4] && least == 2 - n);
    CHECK(bits == (unsigned char)((1 << n) - 1));
}

static void active_set_of_even_pes(void)
{
    static long sync[4][SHMEM_SYNC_SIZE], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
    int size = (n + 1) / 2;
    if (me % 2 == 0) {
        source[0] = me, dest[0] = -1;
        shmem_broadcast64(dest, source, 1, size - 1, 0, 1, size, sync[0]);
        CHECK(dest[0] == (me / 2 == size - 1 ? -1 : 2 * (size - 1)));
        shmem_collect64(dest, source, 1, 0, 1, size, sync[1]);
        CHECK(dest[size - 1] == 2 * (size - 1));
        shmem_long_sum_to_all(dest, source, 1, 0, 1, size, work, sync[2]);
        CHECK(dest[0] == size * (size - 1));
        for (long turn = 1; turn < 4; turn++) {
            shmem_long_p(source + 1, turn, (me + 2) % (2 * size));
            shmem_barrier(0, 1, size, sync[3]);
            CHECK(source[1] == turn);
            shmem_sync(0, 1, size, sync[3]);
        }
    }
    shmem_barrier_all();
    for (int i = 0; i < 4 * SHMEM_SYNC_SIZE; i++)
        CHECK(sync[i / SHMEM_SYNC_SIZE][i % SHMEM_SYNC_SIZE] == SHMEM_SYNC_VALUE);
}

static void teams(void)
{
    shmem_team_t row, column, backwards, owner;
    shmem_team_config_t config = {3};
    CHECK(!shmem_team_split_2d(SHMEM_TEAM_WORLD, 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &row, NULL, 0,
                               &column));
    CHECK(shmem_team_my_pe(row) == me % 2 && shmem_team_my_pe(column) == me / 2);
    CHECK(shmem_team_n_pes(column) == (n + 1 - me % 2) / 2);
    CHECK(shmem_team_translate_pe(SHMEM_TEAM_WORLD, 0, column) == (me % 2 ? -1 : 0));
    config.num_contexts = 0;
    CHECK(!shmem_team_get_config(row, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
    exercise(row);
    exercise(column);

    /* A team's context counts PEs as the team does, and is completed with it. */
    static int inbox = -1;
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, n - 1, -1, n, NULL, 0, &backwards));
    CHECK(!shmem_team_create_ctx(backwards, 0, &ctx));
    CHECK(!shmem_ctx_get_team(ctx, &owner) && owner == backwards);
    shmem_ctx_int_p(ctx, &inbox, me, me);
    shmem_team_destroy(backwards);
    shmem_sync_all();
    CHECK(inbox == n - 1 - me);

    CHECK(shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, n + 1, NULL, 0, &owner));
    CHECK(owner == SHMEM_TEAM_INVALID && shmem_team_n_pes(owner) == -1);
    CHECK(shmem_team_create_ctx(owner, 0, &ctx) && ctx == SHMEM_CTX_INVALID);
    shmem_ctx_quiet(ctx);
}

static void running_out_of_teams(void)
{
    shmem_team_t team, last = SHMEM_TEAM_INVALID;
    int count = 0;
    for (; !shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team); count++)
        last = team;
    CHECK(count == 1024 - 4);
    shmem_team_destroy(last);
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team));
}

int main(void)
{
    start(SHMEM_THREAD_FUNNELED);
    CHECK(n <= MOST_PES);
    exercise(SHMEM_TEAM_WORLD);
    exercise(SHMEM_TEAM_SHARED);
    other_types();
    active_set_of_even_pes();
    teams();
    if (n == 1)
        running_out_of_teams();
    shmem_finalize();
}
