/* Puts, gets, signals, atomics and waits, on the heap and on variables. */
#include "check.h"

/* The C11 names reach each typed one, with a context and without. */
#define MOVE(T)                                                                  \
    do {                                                                         \
        static T cells[12];                                                      \
        T mine[] = {(T)(me + 1), (T)(me + 2), (T)(me + 3)}, got[9] = {0};        \
        shmem_p(cells, mine[2], next);                                           \
        shmem_put(ctx, cells + 1, mine, 2, next);                                \
        shmem_put_nbi(cells + 3, mine, 1, next);                                 \
        shmem_iput(ctx, cells + 4, mine, 3, 2, 2, next);                         \
        shmem_ctx_quiet(ctx);                                                    \
        shmem_barrier_all();                                                     \
        T wanted[] = {3, 1, 2, 1, 1, 0, 0, 3};                                   \
        for (int i = 0; i < 8; i++)                                              \
            CHECK(cells[i] == (wanted[i] ? wanted[i] + previous : 0));           \
        CHECK(shmem_g(ctx, cells, next) == mine[2]);                             \
        shmem_get(got, cells + 1, 2, next);                                      \
        shmem_iget(got + 2, cells + 4, 2, 3, 2, next);                           \
        shmem_get_nbi(ctx, got + 5, cells, 1, next);                             \
        shmem_ctx_quiet(ctx);                                                    \
        CHECK(got[0] == mine[0] && got[1] == mine[1] && got[2] == mine[0]);      \
        CHECK(got[3] == 0 && got[4] == mine[2] && got[5] == mine[2] && !got[6]); \
    } while (0)

#define COUNT(T)                                                      \
    do {                                                              \
        static T total, word, fetched[2];                             \
        T local = 0;                                                  \
        shmem_atomic_add(&total, 2, 0);                               \
        shmem_atomic_inc(ctx, &total, 0);                             \
        shmem_atomic_set(&word, (T)-2, next);                         \
        shmem_fence();                                                \
        CHECK(shmem_atomic_fetch_inc(&word, next) == (T)-2);          \
        CHECK(shmem_atomic_fetch_add(ctx, &word, 6, next) == (T)-1);  \
        CHECK(shmem_atomic_compare_swap(&word, 4, 9, next) == 5);     \
        CHECK(shmem_atomic_compare_swap(&word, 5, 7, next) == 5);     \
        CHECK(shmem_atomic_swap(&word, 12, next) == 7);               \
        shmem_atomic_fetch_add_nbi(fetched, &word, 1, next);          \
        shmem_quiet();                                                \
        shmem_atomic_swap_nbi(fetched + 1, &word, 3, next);           \
        shmem_quiet();                                                \
        shmem_atomic_fetch_nbi(ctx, &local, &word, next);             \
        shmem_ctx_quiet(ctx);                                         \
        CHECK(fetched[0] == 12 && fetched[1] == 13 && local == 3);    \
        shmem_barrier_all();                                          \
        CHECK(shmem_atomic_fetch(&total, 0) == (T)(3 * n));           \
    } while (0)

static void bitwise_and_real_atomics(void)
{
    static uint32_t bits = 0xf00;
    static double real = 0.5;
    shmem_atomic_or(&bits, 1u << me, 0);
    shmem_barrier_all();
    CHECK(shmem_atomic_fetch(&bits, 0) == 0xf00 + (1u << n) - 1);
    shmem_barrier_all();
    CHECK(shmem_atomic_fetch_and(&bits, 0x300, next) >> 8 == 0xf);
    CHECK(shmem_atomic_fetch_xor(&bits, 0x101, next) == 0x300);
    CHECK(shmem_atomic_fetch(&bits, next) == 0x201);
    CHECK(shmem_double_swap(&real, -2.25, next) == 0.5 && shmem_fetch(&real, next) == -2.25);
}

static void short_and_dense_transfers(void)
{
    static char bytes[8];
    static short cells[6];
    char text[8] = {0};
    short got[6] = {0};
    shmem_putmem(bytes, "ab", 1, next);
    shmem_putmem(bytes + 3, "cde", 2, next);
    shmem_short_iput(cells, (short[]){1, 2, 3}, 1, 1, 2, next);
    shmem_short_iput(cells + 3, (short[]){4, 5, 6}, 2, 3, 1, next);
    shmem_short_iput(cells + 5, (short[]){7}, 2, 3, 0, next);
    shmem_barrier_all();
    CHECK(!memcmp(bytes, "a\0\0cd\0\0", 8) && !memcmp(cells, (short[]){1, 2, 0, 4, 0, 0}, 12));
    shmem_getmem(text, bytes + 3, 1, next);
    shmem_getmem(text + 2, bytes + 3, 2, next);
    shmem_short_iget(got, cells, 1, 1, 2, next);
    shmem_short_iget(got + 4, cells + 3, 3, 2, 1, next);
    CHECK(!memcmp(text, "c\0cd\0\0\0", 8) && !memcmp(got, (short[]){1, 2, 0, 0, 4, 0}, 12));
}

static void signals(void)
{
    enum { LEN = 300001 };
    static uint64_t flag;
    unsigned char *inbox = shmem_malloc(2 * LEN), *mine = malloc(LEN);
    for (int i = 0; i < LEN; i++)
        mine[i] = (unsigned char)((i + me) % 251);
    shmem_putmem_signal(inbox, mine, LEN, &flag, 40, SHMEM_SIGNAL_SET, next);
    shmem_fence();
    shmem_put8_signal_nbi(inbox + LEN, mine, LEN, &flag, 1, SHMEM_SIGNAL_ADD, next);
    shmem_fence();
    shmem_putmem_signal(NULL, NULL, 0, &flag, 1, SHMEM_SIGNAL_ADD, next);
    CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_GT, 41) == 42 && shmem_signal_fetch(&flag) == 42);
    for (int i = 0; i < 2 * LEN; i++)
        CHECK(inbox[i] == (i % LEN + previous) % 251);
    shmem_free(inbox);
    free(mine);
}

static void waits(void)
{
    static int words[4];
    int skip[] = {0, 1, 0, 0}, none[] = {1, 1, 1, 1}, values[] = {-1, 9, 0, -1}, seen = 0;
    size_t indices[4];
    shmem_atomic_set(words, -1, next);
    shmem_atomic_set(words + 3, -1, next);
    shmem_wait_until_all_vector(words, 4, skip, SHMEM_CMP_EQ, values);
    CHECK(shmem_test(words, SHMEM_CMP_LT, 0) && !shmem_test(words, SHMEM_CMP_GE, 0));
    CHECK(shmem_test_all(words, 4, NULL, SHMEM_CMP_LE, 0));
    CHECK(!shmem_test_all_vector(words, 4, NULL, SHMEM_CMP_EQ, values));
    CHECK(shmem_test_any(words, 4, NULL, SHMEM_CMP_GT, 0) == SIZE_MAX);
    CHECK(shmem_wait_until_some(words, 4, indices, skip, SHMEM_CMP_NE, 0) == 2);
    CHECK(indices[0] == 0 && indices[1] == 3);
    while (seen != (1 << 0 | 1 << 3))
        seen |= 1 << shmem_wait_until_any(words, 4, NULL, SHMEM_CMP_EQ, -1);
    CHECK(shmem_wait_until_any(words, 4, none, SHMEM_CMP_EQ, 7) == SIZE_MAX);
    CHECK(shmem_wait_until_some(words, 0, NULL, NULL, SHMEM_CMP_EQ, 7) == 0);
    shmem_wait_until_all(words, 4, none, SHMEM_CMP_EQ, 7);
}

static void locks(void)
{
    static long lock, count;
    for (int turn = 0; turn < 20; turn++) {
        if (turn % 2 || shmem_test_lock(&lock))
            shmem_set_lock(&lock);
        shmem_long_p(&count, shmem_long_g(&count, n - 1) + 1, n - 1);
        shmem_clear_lock(&lock);
    }
    shmem_barrier_all();
    CHECK(shmem_long_g(&count, n - 1) == 20 * n && lock == 0);
}

static void heap(void)
{
    int local, *block = shmem_align(4096, 64);
    CHECK((uintptr_t)block % 4096 == 0 && !shmem_malloc(0) && !shmem_calloc(SIZE_MAX, 2));
    CHECK(shmem_ptr(block, me) == block && (n == 1 || !shmem_ptr(block, next)));
    CHECK(shmem_addr_accessible(&me, next) && !shmem_addr_accessible(&local, next));
    CHECK(!shmem_addr_accessible(block, n) && !shmem_pe_accessible(-1));
    shmem_int_p(block + 15, me + 1, next);
    block = shmem_realloc(block, 1 << 20);
    CHECK(!shmem_realloc(block, (size_t)1 << 50) && block[15] == previous + 1);
    memset(block, 0xff, 1 << 20);
    CHECK(!shmem_realloc(block, 0));
    block = shmem_calloc(1 << 18, sizeof *block);
    for (int i = 0; i < 1 << 18; i++)
        CHECK(block[i] == 0);
    shmem_free(block);
}

int main(void)
{
    shmem_ctx_t ctx;
    start(SHMEM_THREAD_SINGLE);
    CHECK(shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx) == 0);
    MOVE(char);
    MOVE(short);
    MOVE(float);
    MOVE(uint64_t);
    MOVE(long double);
    COUNT(int);
    COUNT(size_t);
    shmem_ctx_destroy(ctx);
    bitwise_and_real_atomics();
    short_and_dense_transfers();
    signals();
    waits();
    locks();
    heap();
    shmem_finalize();
}
