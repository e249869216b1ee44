// The HCOMM primitives of libudma. Link with -ludma. Handles come from the udma_hcomm_* calls of
// udma.h, and udma_last_error() there explains any failure.
//
// - A ThreadHandle is a stream of tasks that take effect in order, not an OS thread. A call named
//   ...OnThread adds a task, and its result speaks only of its arguments. A wait stalls the stream,
//   not the caller. udma_hcomm_thread_join() waits for the tasks, and reports one that failed.
// - One OS thread at a time may add tasks to a ThreadHandle or join it. Any number may use a
//   channel or a notify. No handle may be destroyed during a call on it.
// - Time-outs are in SECONDS, and 0 means none. That is how the vendor's library treats them,
//   though its older headers say milliseconds.
// - Local memory can be any memory, and must stay valid until its task is complete. Remote memory
//   is an address in the peer's process, within one of its symmetric segments: see
//   udma_hcomm_remote_address(). A length may be 0, but a pointer may not be null.
// - Notifies are binary. A record sets one, and the wait that sees it resets it.
//
// Results:
//    0  success
//    1  a bad value, or a stale or invented handle
//    2  a null pointer or handle, or an unknown communicator
//    4  remote memory outside the peer's segments, or a fault in this library
//    5  an unknown transfer type, or a reduce that this device leaves no way to do
//    8  a system call failed
//    9  a time-out passed
//   16  the device broke its protocol
//   19  a transfer failed, or the peer is gone
//   24  out of memory
#ifndef HCOMM_PRIMITIVES_H
#define HCOMM_PRIMITIVES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Other HCOMM headers define the two handle types under the same guards.
#ifndef CHANNEL_HANDLE_DEFINED
#define CHANNEL_HANDLE_DEFINED
typedef uint64_t ChannelHandle;
#endif

#ifndef THREAD_HANDLE_DEFINED
#define THREAD_HANDLE_DEFINED
typedef uint64_t ThreadHandle;
#endif

// Integers wrap. Floats round to nearest. MAX and MIN prefer a number to a NaN.
typedef enum {
    HCOMM_REDUCE_SUM = 0,
    HCOMM_REDUCE_PROD = 1,
    HCOMM_REDUCE_MAX = 2,
    HCOMM_REDUCE_MIN = 3,
    HCOMM_REDUCE_RESERVED = 255
} HcommReduceOp;

// Every type works with every operator. Both sides of a reduce must be aligned to its size.
typedef enum {
    HCOMM_DATA_TYPE_INT8 = 0,
    HCOMM_DATA_TYPE_INT16 = 1,
    HCOMM_DATA_TYPE_INT32 = 2,
    HCOMM_DATA_TYPE_FP16 = 3,
    HCOMM_DATA_TYPE_FP32 = 4,
    HCOMM_DATA_TYPE_INT64 = 5,
    HCOMM_DATA_TYPE_UINT64 = 6,
    HCOMM_DATA_TYPE_UINT8 = 7,
    HCOMM_DATA_TYPE_UINT16 = 8,
    HCOMM_DATA_TYPE_UINT32 = 9,
    HCOMM_DATA_TYPE_FP64 = 10,
    HCOMM_DATA_TYPE_BFP16 = 11,
    HCOMM_DATA_TYPE_INT128 = 12,
    HCOMM_DATA_TYPE_HIF8 = 14,
    HCOMM_DATA_TYPE_FP8E4M3 = 15,
    HCOMM_DATA_TYPE_FP8E5M2 = 16,
    HCOMM_DATA_TYPE_FP8E8M0 = 17,
    HCOMM_DATA_TYPE_RESERVED = 255
} HcommDataType;

// Each names the member of `transferInfo` that it reads.
typedef enum {
    HCOMM_TRANSFER_TYPE_INVALID = -1,
    HCOMM_TRANSFER_TYPE_WRITE = 0,                    // write
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE = 1,             // reduce
    HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY = 2,        // writeWithNotify
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY = 3, // writeReduceWithNotify
    HCOMM_TRANSFER_TYPE_READ = 4,                     // read
    HCOMM_TRANSFER_TYPE_READ_REDUCE = 5,              // reduce
    HCOMM_TRANSFER_TYPE_NOTIFY_RECORD = 6             // notifyRecord
} HcommTransferType;

// One entry of a batch, in 64 bytes. Its fields are the arguments of the call of the same name.
typedef struct {
    HcommTransferType transType;
    uint8_t reserved[4];
    union {
        uint8_t raws[56];
        struct { uint64_t len; void *dst, *src; } write;
        struct { uint64_t len; void *dst, *src; } read;
        struct {
            uint64_t count;
            void *dst, *src;
            HcommReduceOp reduceOp;
            HcommDataType dataType;
        } reduce;
        struct { uint32_t notifyIdx; } notifyRecord;
        struct { uint64_t len; void *dst, *src; uint32_t notifyIdx; } writeWithNotify;
        struct {
            uint64_t count;
            void *dst, *src;
            HcommReduceOp reduceOp;
            HcommDataType dataType;
            uint32_t notifyIdx;
        } writeReduceWithNotify;
    } transferInfo;
} HcommBatchTransferDesc;

// ---- Within this process

// Copies `len` bytes. The ranges may overlap.
int32_t HcommLocalCopyOnThread(ThreadHandle thread, void *dst, const void *src, uint64_t len);

// Combines `count` elements into `dst`, not atomically. The ranges are the same or disjoint.
int32_t HcommLocalReduceOnThread(ThreadHandle thread, void *dst, const void *src, uint64_t count,
                                 HcommDataType dataType, HcommReduceOp reduceOp);

// Sets a notify of `dstThread`, which another OS thread may be using.
int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle dstThread,
                                        uint32_t dstNotifyIdx);

// Stalls the thread until one of its own notifies is set.
int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notifyIdx, uint32_t timeOut);
int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notifyIdx);

// The same pair for a notify from udma_hcomm_notify_create().
int32_t HcommAclrtNotifyRecordOnThread(ThreadHandle thread, uint64_t dstNotifyId);
int32_t HcommAclrtNotifyWaitOnThread(ThreadHandle thread, uint64_t notifyId, uint32_t timeOut);

// ---- Transfers in a thread's order
//
// A write's `dst` is remote, and a read's `src`. A reduce combines into `dst`, where any number of
// ranks may be doing the same. A notify is the peer's, and is set after the last byte.

int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                           uint64_t len);
int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                 const void *src, uint64_t count, HcommDataType dataType,
                                 HcommReduceOp reduceOp);
int32_t HcommWriteWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                     const void *src, uint64_t len, uint32_t remoteNotifyIdx);
int32_t HcommWriteReduceWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                           const void *src, uint64_t count, HcommDataType dataType,
                                           HcommReduceOp reduceOp, uint32_t remoteNotifyIdx);
int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                          uint64_t len);
int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                const void *src, uint64_t count, HcommDataType dataType,
                                HcommReduceOp reduceOp);

// Adds one or more transfers in array order, with one doorbell. If any descriptor is bad, none is
// added. The array is free again on return.
int32_t HcommBatchTransferOnThread(ThreadHandle thread, ChannelHandle channel,
                                   const HcommBatchTransferDesc *transferDescs,
                                   uint32_t transferDescNum);

// Sets a notify of the peer.
int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel,
                                         uint32_t remoteNotifyIdx);

// Stalls the thread until the peer has set a notify of this end.
int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel,
                                       uint32_t localNotifyIdx, uint32_t timeOut);
int32_t HcommChannelNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, ChannelHandle channel,
                                                         uint32_t localNotifyIdx);

// ---- Transfers on a channel's own queue
//
// These start at once, keep their order within the channel, and are complete after its fence.

int32_t HcommWriteNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len);
int32_t HcommWriteWithNotifyNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len,
                                uint32_t remoteNotifyIdx);
int32_t HcommReadNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len);
int32_t HcommChannelNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx);

// The same, started when the thread gets here. With `thread` 0 they start at once.
int32_t HcommWriteNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                              const void *src, uint64_t len);
int32_t HcommWriteWithNotifyNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                        const void *src, uint64_t len, uint32_t remoteNotifyIdx);
int32_t HcommReadNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                             uint64_t len);

// Blocks the caller until the peer has set a notify of this end.
int32_t HcommChannelNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint32_t timeOut);

// Blocks the caller until the channel's own queue is complete, and reports a failure on it.
int32_t HcommChannelFence(ChannelHandle channel);

// ---- Completion in a thread's order
//
// Unless a wait has stalled the thread, these are done on return, and report its failure if any.

// HcommChannelFence(), when the thread gets here. `thread` may be 0.
int32_t HcommChannelFenceOnThread(ThreadHandle thread, ChannelHandle channel);

// Completes all of the thread's earlier tasks.
int32_t HcommFenceOnThread(ThreadHandle thread);

// Both of those.
int32_t HcommChannelDrainOnThread(ThreadHandle thread, ChannelHandle channel);

// ---- Settings of the calling OS thread

// Between these, each thread that is given a task holds its doorbell, and belongs to the caller. It
// rings early when its ring fills, it turns to another peer, or a task must wait. Batches do not
// nest: the first end ends it. The tag is ignored, and may be null.
int32_t HcommBatchModeStart(const char *batchTag);
int32_t HcommBatchModeEnd(const char *batchTag);

// The time-out of the ...WithDefaultTimeout waits. It starts at 1836 seconds.
int32_t HcommSetNotifyWaitTimeOut(uint32_t timeOut);

// How long a call may wait for room in a stalled thread, or for a communicator. It starts at 1856
// seconds.
int32_t HcommThreadResAcquireTimeOut(uint32_t timeOut);

// Locks a name from udma_hcomm_comm_create() against other OS threads. Acquiring it twice is an
// error, and so is releasing one that the caller does not hold.
int32_t HcommAcquireComm(const char *commId);
int32_t HcommReleaseComm(const char *commId);

#ifdef __cplusplus
}
#endif

#endif
