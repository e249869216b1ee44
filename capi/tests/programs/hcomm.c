// Every HCOMM primitive, between two ranks that do the same to each other.
#include <pthread.h>

#include <hcomm_primitives.h>

#include "check.h"

#define DONE(call) CHECK((call) == 0)
#define I32 HCOMM_DATA_TYPE_INT32
#define SUM HCOMM_REDUCE_SUM
#define PROD HCOMM_REDUCE_PROD
#define MAX HCOMM_REDUCE_MAX

enum { WORDS = 16, LONG = 60 };

static udma_rma *rma;
static ThreadHandle t, other;
static ChannelHandle ch;
static int32_t *mine, *theirs;
static const int32_t two = 2, three = 3;

// Completes both ranks' tasks, checks the first words, and clears them all.
#define EXPECT(...) \
    do { \
        const int32_t expected[WORDS] = {__VA_ARGS__}; \
        OK(udma_hcomm_thread_join(t)); \
        OK(udma_barrier(rma)); \
        CHECK(memcmp(mine, expected, sizeof expected) == 0); \
        memset(mine, 0, sizeof expected); \
        OK(udma_barrier(rma)); \
    } while (0)

static void local_tasks(void)
{
    uint64_t go, done;
    OK(udma_hcomm_notify_create(&go));
    OK(udma_hcomm_notify_create(&done));
    DONE(HcommAclrtNotifyWaitOnThread(t, go, 0));
    DONE(HcommLocalCopyOnThread(t, mine, &two, 4));
    DONE(HcommThreadNotifyRecordOnThread(t, other, 1));
    DONE(HcommThreadNotifyWaitOnThreadWithDefaultTimeout(t, 0));
    DONE(HcommLocalReduceOnThread(t, mine, &two, 1, I32, SUM));
    DONE(HcommAclrtNotifyRecordOnThread(t, done));
    DONE(HcommFenceOnThread(t));

    DONE(HcommThreadNotifyWaitOnThread(other, 1, LONG));
    DONE(HcommLocalReduceOnThread(other, mine, &three, 1, I32, PROD));
    DONE(HcommThreadNotifyRecordOnThread(other, t, 0));
    CHECK(mine[0] == 0);
    OK(udma_hcomm_notify_record(go));
    OK(udma_hcomm_notify_wait(done, UDMA_FOREVER));
    CHECK(mine[0] == 8);
    OK(udma_hcomm_thread_join(other));
    FAILS(UDMA_ERR_TIMEOUT, "a notify", udma_hcomm_notify_wait(done, 0));
    OK(udma_hcomm_notify_destroy(go));
    OK(udma_hcomm_notify_destroy(done));
    FAILS(1, "not a live notify", HcommAclrtNotifyRecordOnThread(t, go));
    EXPECT(8);
}

static void ordered_transfers(void)
{
    DONE(HcommWriteOnThread(t, ch, theirs, &two, 4));
    DONE(HcommWriteReduceOnThread(t, ch, theirs, &three, 1, I32, PROD));
    DONE(HcommWriteReduceWithNotifyOnThread(t, ch, theirs, &three, 1, I32, SUM, 0));
    DONE(HcommWriteWithNotifyOnThread(t, ch, theirs + 1, &three, 4, 1));
    DONE(HcommWriteWithNotifyOnThread(t, ch, theirs + 1, &two, 0, 2));
    DONE(HcommChannelNotifyRecordOnThread(t, ch, 3));
    for (uint32_t index = 0; index < 3; index++)
        DONE(HcommChannelNotifyWaitOnThread(t, ch, index, LONG));
    DONE(HcommChannelNotifyWaitOnThreadWithDefaultTimeout(t, ch, 3));
    DONE(HcommReadOnThread(t, ch, mine + 2, theirs, 8));
    DONE(HcommReadReduceOnThread(t, ch, mine + 3, theirs, 1, I32, SUM));
    EXPECT(9, 3, 9, 12);

    DONE(HcommWriteOnThread(t, ch, theirs, &two, 4));
    DONE(HcommReadOnThread(t, ch, mine + 1, theirs, 4));
    DONE(HcommChannelDrainOnThread(t, ch));
    CHECK(mine[1] == 2);
    EXPECT(2, 2);
}

static void nbi_transfers(void)
{
    DONE(HcommWriteNbi(ch, theirs, &two, 4));
    DONE(HcommWriteNbiOnThread(t, ch, theirs + 1, &three, 4));
    DONE(HcommWriteWithNotifyNbi(ch, theirs + 2, &two, 4, 0));
    DONE(HcommWriteWithNotifyNbiOnThread(0, ch, theirs + 3, &three, 4, 1));
    DONE(HcommChannelNotifyRecord(ch, 2));
    for (uint32_t index = 0; index < 3; index++)
        DONE(HcommChannelNotifyWait(ch, index, LONG));
    CHECK(mine[0] == 2 && mine[3] == 3);
    DONE(HcommReadNbi(ch, mine + 4, theirs, 4));
    DONE(HcommChannelFenceOnThread(t, ch));
    CHECK(mine[4] == 2);
    DONE(HcommReadNbiOnThread(t, ch, mine + 5, theirs + 1, 4));
    DONE(HcommChannelFence(ch));
    CHECK(mine[5] == 3);
    DONE(HcommChannelFenceOnThread(0, ch));
    EXPECT(2, 3, 2, 3, 2, 3);
}

static void batches(void)
{
    void *by_two = (void *)&two, *by_three = (void *)&three;
    HcommBatchTransferDesc all[] = {
        {HCOMM_TRANSFER_TYPE_WRITE, {0}, {.write = {4, theirs, by_two}}},
        {HCOMM_TRANSFER_TYPE_WRITE_REDUCE, {0}, {.reduce = {1, theirs, by_three, PROD, I32}}},
        {HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY, {0}, {.writeWithNotify = {4, theirs + 1, by_two, 1}}},
        {HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY, {0},
         {.writeReduceWithNotify = {1, theirs + 1, by_three, SUM, I32, 2}}},
        {HCOMM_TRANSFER_TYPE_READ, {0}, {.read = {8, mine + 2, theirs}}},
        {HCOMM_TRANSFER_TYPE_READ_REDUCE, {0}, {.reduce = {1, mine + 3, theirs, MAX, I32}}},
        {HCOMM_TRANSFER_TYPE_NOTIFY_RECORD, {0}, {.notifyRecord = {3}}},
        {HCOMM_TRANSFER_TYPE_INVALID, {0}, {.raws = {0}}},
    };
    FAILS(5, "-1", HcommBatchTransferOnThread(t, ch, all, 8));
    FAILS(1, "at least one", HcommBatchTransferOnThread(t, ch, all, 0));
    FAILS(2, "is null", HcommBatchTransferOnThread(t, ch, NULL, 1));
    EXPECT(0);
    DONE(HcommBatchTransferOnThread(t, ch, all, 7));
    for (uint32_t index = 1; index < 4; index++)
        DONE(HcommChannelNotifyWait(ch, index, LONG));
    EXPECT(6, 5, 6, 6);

    mine[2] = 7;
    DONE(HcommBatchModeStart(NULL));
    DONE(HcommWriteWithNotifyOnThread(t, ch, theirs, mine + 2, 4, 0));
    DONE(HcommWriteWithNotifyOnThread(other, ch, theirs + 1, mine + 2, 4, 1));
    OK(udma_barrier(rma));
    CHECK(mine[0] == 0 && mine[1] == 0);
    OK(udma_barrier(rma));
    DONE(HcommBatchModeEnd("tag"));
    DONE(HcommChannelNotifyWait(ch, 0, LONG));
    DONE(HcommChannelNotifyWait(ch, 1, LONG));
    OK(udma_hcomm_thread_join(other));
    EXPECT(7, 7, 7);
}

static void bad_arguments(void)
{
    ThreadHandle stale, fresh;
    OK(udma_hcomm_thread_create(rma, 1, &stale));
    DONE(HcommThreadNotifyWaitOnThread(stale, 0, 0));
    FAILS(UDMA_ERR_STOPPED, "during a wait", udma_hcomm_thread_destroy(stale));
    OK(udma_hcomm_thread_create(rma, 1, &fresh));
    const uint64_t strangers[] = {stale, ch, 1, fresh + 1, UINT64_MAX};
    for (size_t i = 0; i < 5; i++) {
        FAILS(1, "not a live thread", HcommWriteOnThread(strangers[i], ch, theirs, &two, 4));
        FAILS(1, "not a live thread", HcommThreadNotifyRecordOnThread(t, strangers[i], 0));
        FAILS(UDMA_ERR_INVALID, "not a live thread", udma_hcomm_thread_destroy(strangers[i]));
    }
    OK(udma_hcomm_thread_destroy(fresh));
    FAILS(UDMA_ERR_INVALID, "1024", udma_hcomm_thread_create(rma, 1025, &fresh));
    FAILS(UDMA_ERR_INVALID, "2 ranks", udma_hcomm_channels_create(rma, 1, &fresh, 1));
    FAILS(1, "not a live channel", HcommWriteNbi(t, theirs, &two, 4));
    FAILS(2, "thread handle is null", HcommWriteOnThread(0, ch, theirs, &two, 4));
    FAILS(2, "channel handle is null", HcommChannelFence(0));
    FAILS(2, "`dst` is null", HcommWriteOnThread(t, ch, NULL, &two, 4));
    FAILS(2, "`dst` is null", HcommReadOnThread(t, ch, NULL, theirs, 0));
    FAILS(2, "`src` is null", HcommLocalCopyOnThread(t, mine, NULL, 4));
    FAILS(4, "symmetric segment", HcommWriteOnThread(t, ch, (void *)8, &two, 4));
    FAILS(4, "symmetric segment", HcommReadOnThread(t, ch, mine, theirs, 1ULL << 40));
    FAILS(1, "no notify 4", HcommChannelNotifyRecord(ch, 4));
    FAILS(1, "no notify 2", HcommThreadNotifyWaitOnThread(t, 2, LONG));
    FAILS(1, "13", HcommLocalReduceOnThread(t, mine, &two, 1, (HcommDataType)13, SUM));
    FAILS(1, "255", HcommWriteReduceOnThread(t, ch, theirs, &two, 1, I32, HCOMM_REDUCE_RESERVED));
    FAILS(1, "length", HcommWriteReduceOnThread(t, ch, theirs, &two, (1ULL << 62) + 1, I32, SUM));
    EXPECT(0);
}

static void *acquire_and_end(void *name)
{
    DONE(HcommAcquireComm(name));
    mine[0]++;
    return NULL;
}

static void communicators(void)
{
    pthread_t rival;
    FAILS(2, "register it", HcommAcquireComm("world"));
    FAILS(2, "is null", HcommAcquireComm(NULL));
    OK(udma_hcomm_comm_create("world"));
    DONE(HcommAcquireComm("world"));
    FAILS(1, "already holds", HcommAcquireComm("world"));
    DONE(pthread_create(&rival, NULL, acquire_and_end, "world"));
    OK(udma_barrier(rma));
    mine[0] = 5;
    DONE(HcommReleaseComm("world"));
    FAILS(2, "acquire it first", HcommReleaseComm("world"));
    DONE(pthread_join(rival, NULL));
    DONE(HcommAcquireComm("world"));
    OK(udma_hcomm_comm_destroy("world"));
    DONE(HcommReleaseComm("world"));
    EXPECT(6);
}

// All three pass within the same second or so.
static void time_outs(void)
{
    ThreadHandle full;
    OK(udma_hcomm_thread_create(rma, 1, &full));
    DONE(HcommSetNotifyWaitTimeOut(1));
    DONE(HcommThreadResAcquireTimeOut(1));
    DONE(HcommChannelNotifyWaitOnThreadWithDefaultTimeout(t, ch, 0));
    DONE(HcommThreadNotifyWaitOnThread(other, 0, 1));
    DONE(HcommThreadNotifyWaitOnThread(full, 0, 0));
    int32_t result;
    while ((result = HcommFenceOnThread(full)) == 0) {}
    FAILS(9, "room in a stream after 1s", result);
    FAILS(UDMA_ERR_TIMEOUT, "a notify after 1s", udma_hcomm_thread_join(t));
    FAILS(UDMA_ERR_TIMEOUT, "a notify after 1s", udma_hcomm_thread_join(other));
    FAILS(UDMA_ERR_STOPPED, "during a wait", udma_hcomm_thread_destroy(full));
    EXPECT(0);
}

int main(void)
{
    udma_rma_config config = udma_rma_config_default();
    size_t rank, size;
    ChannelHandle channels[2];
    void *memory;
    OK(udma_rma_from_env(&config, &rma));
    OK(udma_rma_rank(rma, &rank, &size));
    OK(udma_hcomm_thread_create(rma, 2, &t));
    OK(udma_hcomm_thread_create(rma, 2, &other));
    OK(udma_hcomm_channels_create(rma, 4, channels, 2));
    ch = channels[1 - rank];
    OK(udma_alloc(rma, WORDS * sizeof *mine, &memory));
    mine = memory;
    OK(udma_hcomm_remote_address(ch, mine, &memory));
    theirs = memory;

    local_tasks();
    ordered_transfers();
    nbi_transfers();
    batches();
    bad_arguments();
    communicators();
    time_outs();

    OK(udma_hcomm_thread_destroy(t));
    OK(udma_hcomm_thread_destroy(other));
    OK(udma_hcomm_channel_destroy(ch));
    FAILS(1, "not a live channel", HcommChannelFence(ch));
    OK(udma_rma_finish(rma));
    return 0;
}
