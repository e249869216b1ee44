// Every RMA call, on a ring of three ranks, each of which writes to the next.
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <unistd.h>

#include "check.h"

enum { LONG = 100000 };

static udma_rma *rma;
static size_t me, size, next, previous;

static void *alloc(size_t len)
{
    void *start;
    OK(udma_alloc(rma, len, &start));
    return start;
}

static udma_condition when(udma_type type, udma_compare compare, udma_value value)
{
    return (udma_condition){type, compare, value};
}

static void fill(uint8_t *bytes, size_t len, size_t rank)
{
    for (size_t i = 0; i < len; i++)
        bytes[i] = (uint8_t)((i + len + 50 * rank) % 251);
}

static bool holds(const uint8_t *bytes, size_t len, size_t rank)
{
    static uint8_t expected[LONG];
    fill(expected, len, rank);
    return memcmp(bytes, expected, len) == 0;
}

static void transfers(void)
{
    static uint8_t out[LONG], back[3][LONG];
    udma_route routes[4];
    size_t count;
    OK(udma_routes(rma, next, routes, 4, &count));
    CHECK(count == (udma_own_table_kind() == UDMA_TABLE_RELAY ? 4 : 2) && routes[0] == next);

    const size_t lengths[] = {0, 1, 8, 300, LONG};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        size_t len = lengths[i];
        uint8_t *far = alloc(3 * len + 1);
        fill(out, len, me);
        OK(udma_put(rma, far, out, len, next));
        OK(udma_put_nbi(rma, far + len, out, len, routes[count - 1]));
        OK(udma_put_striped_nbi(rma, far + 2 * len, out, len, routes, count));
        OK(udma_barrier(rma));
        OK(udma_get(rma, back[0], far, len, next));
        OK(udma_get_nbi(rma, back[1], far, len, next));
        OK(udma_get_striped_nbi(rma, back[2], far, len, routes, count));
        OK(udma_quiet_pe(rma, next));
        for (size_t way = 0; way < 3; way++)
            CHECK(holds(far + way * len, len, previous) && holds(back[way], len, me));
        OK(udma_free(rma, far));
    }
}

static void signals(void)
{
    uint64_t *wide = alloc(16), *data = alloc(16), mine = 100 + me;
    uint32_t *narrow = alloc(8);
    udma_value seen;
    wide[0] = wide[1] = narrow[0] = narrow[1] = 5;
    OK(udma_sync(rma));
    OK(udma_put_signal(rma, data, &mine, 8, &(udma_signal){wide, 2, UDMA_SIGNAL_SET}, next));
    OK(udma_wait_until(rma, wide, when(UDMA_U64, UDMA_NE, (udma_value){5}), &seen));
    CHECK(seen.u64 == 2 && data[0] == 100 + previous);
    udma_signal add = {wide + 1, 2, UDMA_SIGNAL_ADD};
    OK(udma_put_signal_nbi(rma, data + 1, &mine, 8, &add, next));
    OK(udma_wait_until(rma, wide + 1, when(UDMA_U64, UDMA_GT, (udma_value){5}), &seen));
    CHECK(seen.u64 == 7 && data[1] == 100 + previous);

    udma_signal set32 = {narrow, 2, UDMA_SIGNAL_SET32}, add32 = {narrow + 1, 2, UDMA_SIGNAL_ADD32};
    OK(udma_put_signal(rma, data, NULL, 0, &set32, next));
    OK(udma_put_signal(rma, data, NULL, 0, &add32, next));
    OK(udma_barrier(rma));
    CHECK(narrow[0] == 2 && narrow[1] == 7);
    set32.value = UINT64_C(1) << 32;
    FAILS(UDMA_ERR_INVALID, "4294967296", udma_put_signal(rma, data, NULL, 0, &set32, next));
}

static void reductions(void)
{
    // Each pair of patterns has another sum or maximum when it is read as another type.
    const struct {
        udma_type type;
        udma_reduce_op op;
        uint32_t before, operand, after;
        size_t count;
    } cases[] = {
        {UDMA_I8, UDMA_MAX, 0x01ff01ff, 0xff01ff01, 0x01010101, 4},
        {UDMA_U8, UDMA_MAX, 0x01ff01ff, 0xff01ff01, 0xffffffff, 4},
        {UDMA_I16, UDMA_MIN, 0x0001ffff, 0xffff0001, 0xffffffff, 2},
        {UDMA_U16, UDMA_MIN, 0x0001ffff, 0xffff0001, 0x00010001, 2},
        {UDMA_I32, UDMA_MAX, 0xffffffff, 0x00000001, 0x00000001, 1},
        {UDMA_U32, UDMA_MAX, 0x00000001, 0xffffffff, 0xffffffff, 1},
        {UDMA_F16, UDMA_SUM, 0x3c003c00, 0x3c003c00, 0x40004000, 2},
        {UDMA_BF16, UDMA_SUM, 0x3f803f80, 0x3f803f80, 0x40004000, 2},
        {UDMA_F32, UDMA_SUM, 0x3f800000, 0x3f800000, 0x40000000, 1},
    };
    uint32_t *far = alloc(16);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        uint32_t type = cases[i].type, op = cases[i].op, operand = cases[i].operand;
        uint32_t near = far[0] = far[1] = cases[i].before;
        udma_signal count = {far + 3, 1, UDMA_SIGNAL_ADD32};
        far[2] = operand;
        OK(udma_barrier(rma));
        OK(udma_reduce(rma, far, &operand, cases[i].count, type, op, next));
        OK(udma_reduce_nbi(rma, far + 1, &operand, cases[i].count, type, op, &count, next));
        OK(udma_get_reduce_nbi(rma, &near, far + 2, cases[i].count, type, op, next));
        OK(udma_barrier(rma));
        CHECK(far[0] == cases[i].after && far[1] == far[0] && near == far[0] && far[3] == i + 1);
    }
    FAILS(UDMA_ERR_UNSUPPORTED, "UDMA_F64", udma_reduce(rma, far, far, 1, UDMA_F64, 0, next));
    FAILS(UDMA_ERR_INVALID, "3 is not a udma_reduce_op", udma_reduce(rma, far, far, 1, 0, 3, next));
}

static void scattered(void)
{
    char *far = alloc(16), back[9] = "........";
    const size_t rows[] = {2, 0};
    OK(udma_put_strided(rma, far, "ab.cd", &(udma_strides){2, 2, 4, 3}, next));
    OK(udma_put_indexed(rma, far + 8, "efgh", 2, rows, 2, next));
    OK(udma_barrier(rma));
    CHECK(memcmp(far, "ab\0\0cd\0\0gh\0\0ef\0", 16) == 0);
    OK(udma_get_strided(rma, back, far, &(udma_strides){2, 1, 4, 2}, next));
    OK(udma_get_indexed(rma, back + 4, far + 8, 2, rows, 2, next));
    CHECK(strcmp(back, "a.c.efgh") == 0);
    udma_strides wrapping = {3, 1, SIZE_MAX / 2 + 1, 1};
    FAILS(UDMA_ERR_RANGE, "`remote`", udma_put_strided(rma, far, back, &wrapping, next));
}

static void atomics(void)
{
    uint64_t *word = alloc(32), old;
    udma_value value;
    // Each step's old value is the result of the one before it.
    const uint64_t steps[][3] = {
        {UDMA_AMO_SET, 12, 0},         {UDMA_AMO_ADD, 3, 12},         {UDMA_AMO_AND, 6, 15},
        {UDMA_AMO_OR, 3, 6},           {UDMA_AMO_XOR, 5, 7},          {UDMA_AMO_INCREMENT, 0, 2},
        {UDMA_AMO_COMPARE_SWAP, 9, 3}, {UDMA_AMO_COMPARE_SWAP, 1, 9}, {UDMA_AMO_FETCH, 0, 9},
    };
    for (size_t i = 0; i < sizeof steps / sizeof *steps; i++) {
        udma_amo amo = {UDMA_I32, (uint32_t)steps[i][0], {steps[i][1]}, {3}};
        OK(udma_atomic_fetch(rma, word, &amo, next, &value));
        CHECK(value.u32 == steps[i][2]);
    }
    OK(udma_fetch_add(rma, word, UINT64_C(1) << 40, next, &old));
    CHECK(old == 9);
    OK(udma_compare_swap(rma, word, (UINT64_C(1) << 40) + 9, 77, next, &old));

    udma_amo add_f64 = {UDMA_F64, UDMA_AMO_ADD, {.f64 = 0.5}, {0}};
    udma_amo add_f32 = {UDMA_F32, UDMA_AMO_ADD, {.f32 = 0.25F}, {0}};
    udma_pending pending;
    OK(udma_atomic_update(rma, word + 1, &add_f64, next));
    OK(udma_atomic_update(rma, word + 2, &add_f32, 0));
    OK(udma_fence(rma));
    OK(udma_atomic_fetch_nbi(rma, word + 1, &add_f64, next, &pending));
    OK(udma_quiet(rma));
    bool is_done;
    OK(udma_atomic_is_done(rma, &pending, &is_done));
    OK(udma_atomic_claim(rma, &pending, &value));
    CHECK(is_done && value.f64 == 0.5);
    FAILS(UDMA_ERR_INVALID, "once", udma_atomic_claim(rma, &pending, &value));
    double fetched;
    OK(udma_atomic_fetch_into_nbi(rma, &fetched, word + 1, &add_f64, next));
    OK(udma_barrier(rma));
    CHECK(fetched == 1);
    memcpy(&value, word + 2, sizeof value);
    CHECK(word[0] == 77 && value.f32 == (me == 0 ? 0.75F : 0));

    add_f32.type = UDMA_U8;
    FAILS(UDMA_ERR_UNSUPPORTED, "UDMA_U8", udma_atomic_update(rma, word, &add_f32, next));
    FAILS(UDMA_ERR_INVALID, "multiple of 8",
          udma_atomic_update(rma, (char *)word + 4, &add_f64, 0));
}

static void buffers(void)
{
    udma_device *device;
    udma_buffer *buffer;
    void *far = alloc(LONG), *data;
    bool is_done;
    OK(udma_rma_device(rma, &device));
    OK(udma_buffer_create(device, LONG, &buffer));
    OK(udma_device_close(device));
    OK(udma_buffer_data(buffer, &data));
    fill(data, LONG, me);
    FAILS(UDMA_ERR_RANGE, "PE 3", udma_put_buffer(rma, far, buffer, size));
    FAILS(UDMA_ERR_INVALID, "not in flight", udma_buffer_wait(rma, buffer));
    OK(udma_put_buffer(rma, far, buffer, next));
    FAILS(UDMA_ERR_INVALID, "is in flight", udma_get_buffer(rma, buffer, far, next));
    OK(udma_barrier(rma));
    OK(udma_buffer_is_done(rma, buffer, &is_done));
    OK(udma_buffer_wait(rma, buffer));
    OK(udma_get_buffer(rma, buffer, far, previous));
    OK(udma_buffer_wait(rma, buffer));
    CHECK(is_done && holds(far, LONG, previous) && holds(data, LONG, next));
    OK(udma_buffer_destroy(buffer));
}

static bool is_nonzero(void *word)
{
    return __atomic_load_n((int16_t *)word, __ATOMIC_RELAXED) != 0;
}

static void waits(void)
{
    int16_t *words = alloc(6), minus = -2;
    size_t index;
    bool is_met;
    OK(udma_hold(rma, true));
    OK(udma_put(rma, words + 1, &minus, 2, next));
    OK(udma_put(rma, words + 2, &minus, 2, next));
    OK(udma_progress(rma));
    OK(udma_hold(rma, false));
    OK(udma_wait_for(rma, previous, is_nonzero, words + 1));
    OK(udma_wait_for(rma, UDMA_ANY_PE, is_nonzero, words + 2));

    udma_condition negative = when(UDMA_I16, UDMA_LT, (udma_value){0});
    OK(udma_wait_all(rma, words + 1, 2, negative));
    OK(udma_wait_any(rma, words, 3, negative, &index));
    OK(udma_test_all(rma, words, 3, negative, &is_met));
    CHECK(index == 1 && !is_met);
    OK(udma_test_any(rma, words, 3, when(UDMA_U16, UDMA_LT, (udma_value){0}), &index));
    CHECK(index == 3);
    // The word against -3, -2 and -1, for each comparison in turn.
    const char *expected[] = {"010", "101", "100", "110", "001", "011"};
    for (uint32_t compare = UDMA_EQ; compare <= UDMA_LE; compare++)
        for (int i = 0; i < 3; i++) {
            udma_condition condition = {UDMA_I16, compare, {.i16 = (int16_t)(i - 3)}};
            OK(udma_test(rma, words + 1, condition, &is_met));
            CHECK(is_met == (expected[compare][i] == '1'));
        }

    OK(udma_rma_set_timeout(rma, 1000000));
    FAILS(UDMA_ERR_TIMEOUT, "1ms", udma_wait_all(rma, words, 3, negative));
    OK(udma_rma_set_timeout(rma, UDMA_FOREVER));
    negative.compare = 6;
    FAILS(UDMA_ERR_INVALID, "6 is not a udma_compare", udma_wait_all(rma, words, 3, negative));
}

static void segments(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), len;
    void *added, *aligned, *adopted;
    bool is_symmetric;
    CHECK(posix_memalign(&adopted, page, page) == 0);
    FAILS(UDMA_ERR_RANGE, "udma_alloc", udma_put(rma, adopted, &me, sizeof me, next));
    OK(udma_adopt(rma, adopted, page));
    OK(udma_add_segment(rma, 64, &added));
    OK(udma_alloc_aligned(rma, 100, 1024, false, &aligned));
    OK(udma_allocation_len(rma, aligned, &len));
    CHECK((uintptr_t)aligned % 1024 == 0 && len >= 100);
    OK(udma_put(rma, adopted, &me, sizeof me, next));
    OK(udma_put(rma, added, &me, sizeof me, next));
    OK(udma_barrier(rma));
    CHECK(*(size_t *)adopted == previous && *(size_t *)added == previous);
    OK(udma_is_symmetric(rma, added, 64, &is_symmetric));
    CHECK(is_symmetric);
    OK(udma_is_symmetric(rma, added, 65, &is_symmetric));
    CHECK(!is_symmetric);

    FAILS(UDMA_ERR_NO_MEMORY, "heap_len", udma_alloc(rma, 1 << 30, &aligned));
    FAILS(UDMA_ERR_INVALID, "aligned to 3", udma_alloc_aligned(rma, 8, 3, true, &aligned));
    FAILS(UDMA_ERR_INVALID, "not the start", udma_free(rma, (char *)aligned + 1));
    FAILS(UDMA_ERR_MISMATCH, "different", udma_alloc(rma, 8 + me, &aligned));
    FAILS(UDMA_ERR_NULL, "`local`", udma_put(rma, added, NULL, 1, next));
    FAILS(UDMA_ERR_NULL, "`remote`", udma_put(rma, NULL, &me, 1, next));
}

static void routing(void)
{
    size_t *word = alloc(sizeof *word);
    udma_route route;
    OK(udma_connect_all(rma));
    FAILS(UDMA_ERR_RANGE, "PE", udma_put(rma, word, &me, sizeof me, (udma_route)-1));
    FAILS(UDMA_ERR_RANGE, "65535", udma_route_make(0, 65535, 0, &route));
    OK(udma_route_make(next, UDMA_NO_RELAY, 2, &route));
    FAILS(UDMA_ERR_RANGE, "queue pair 2", udma_put(rma, word, &me, sizeof me, route));
    uint64_t old;
    FAILS(UDMA_ERR_RANGE, "queue pair 2", udma_fetch_add(rma, word, 1, route, &old));
    OK(udma_route_make(1, 2, 1, &route));
    OK(udma_barrier(rma));
    if (me == 0 && udma_own_table_kind() == UDMA_TABLE_DIRECT)
        FAILS(UDMA_ERR_UNSUPPORTED, "relay 2", udma_put(rma, word, &me, sizeof me, route));
    else if (me == 0)
        OK(udma_put(rma, word, &me, sizeof me, route));
    FAILS(UDMA_ERR_RANGE, "rank 3", udma_set_link(rma, 0, size, false));
    OK(udma_set_link(rma, me, next, true));
}

static uint64_t *counter;

static void *count_in(void *context)
{
    uint64_t old;
    CHECK(strcmp(udma_last_error(), "") == 0);
    OK(udma_fetch_add(context, counter, 1, 0, &old));
    FAILS(UDMA_ERR_INVALID, "first context", udma_barrier(context));
    char text[4096];
    size_t len;
    OK(udma_rma_dump(context, text, sizeof text, &len));
    CHECK(len == strlen(text) && strncmp(text, "rank ", 5) == 0);
    OK(udma_rma_finish(context));
    return NULL;
}

static void threads(void)
{
    udma_rma *context;
    pthread_t thread;
    counter = alloc(sizeof *counter);
    OK(udma_rma_context(rma, &context));
    CHECK(pthread_create(&thread, NULL, count_in, context) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    OK(udma_barrier(rma));
    CHECK(*counter == (me == 0 ? size : 0));
}

// A runtime may well finish here, after the thread's own storage has been torn down.
static void finish(void)
{
    if (udma_barrier(NULL) != UDMA_ERR_NULL || !strstr(udma_last_error(), "`rma`"))
        _exit(2);
    if (udma_rma_finish(rma) != UDMA_OK)
        _exit(3);
}

int main(void)
{
    udma_rma_config config = udma_rma_config_default();
    config.qp_num = 2;
    OK(udma_rma_from_env(&config, &rma));
    OK(udma_rma_rank(rma, &me, &size));
    CHECK(size == 3);
    next = (me + 1) % size, previous = (me + size - 1) % size;
    transfers();
    signals();
    reductions();
    scattered();
    atomics();
    buffers();
    waits();
    segments();
    routing();
    threads();
    return atexit(finish);
}
