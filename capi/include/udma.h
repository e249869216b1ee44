// libudma: a userspace driver for UDMA, the queue engine of UnifiedBus hosts.
//
// These rules hold for every call, unless its own comment says otherwise.
//
// - It returns UDMA_OK, or an error that udma_last_error() explains. Results come through
//   pointers, which are written only on success.
// - A null pointer is an error, but an array of no elements may be null. Any other pointer must be
//   what it claims: a live handle, or aligned memory of the stated length.
// - An enumeration is passed as uint32_t, and a value that is not in it is an error.
// - A call that ends a handle ends it even if it fails. Handles may be ended in any order.
// - Any thread may use a handle, but a call that takes it without `const` must have it alone.
// - Lengths are in bytes, counts in elements, and time-outs in nanoseconds.

#ifndef UDMA_H
#define UDMA_H

// Generated from capi/src; after a change there, run `make header`.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// A time-out that never passes.
#define UDMA_FOREVER UINT64_MAX

// How a call ended. The numbers never change, though later versions may add more.
typedef enum {
    // It succeeded.
    UDMA_OK = 0,
    // A pointer is null.
    UDMA_ERR_NULL = 1,
    // A value, or a combination of them, is not allowed.
    UDMA_ERR_INVALID = 2,
    // A range lies outside its memory, or a PE, relay or queue pair outside the job.
    UDMA_ERR_RANGE = 3,
    // The device, or this build's kind of table, cannot do that.
    UDMA_ERR_UNSUPPORTED = 4,
    // The ring has no room: poll, then post again. This is ordinary under load, and cheap.
    UDMA_ERR_QUEUE_FULL = 5,
    // The queue has stopped, and takes requests again once it is recovered.
    UDMA_ERR_STOPPED = 6,
    // The device could not carry out an operation.
    UDMA_ERR_FAILED = 7,
    // The time-out passed.
    UDMA_ERR_TIMEOUT = 8,
    // A peer is gone, is out of reach or has failed.
    UDMA_ERR_PEER = 9,
    // The ranks disagree on a setting or a collective call.
    UDMA_ERR_MISMATCH = 10,
    // The symmetric heap or the process has no room.
    UDMA_ERR_NO_MEMORY = 11,
    // The device cannot be opened, or has broken its protocol.
    UDMA_ERR_DEVICE = 12,
    // The launcher or the caller's all-gather failed.
    UDMA_ERR_JOB = 13,
    // A system call failed.
    UDMA_ERR_SYSTEM = 14,
    // A bug in this library. Use the call's handles only to end them.
    UDMA_ERR_INTERNAL = 15,
} udma_result;

// The token that guards a segment or a queue.
typedef enum {
    // 32 random bits.
    UDMA_TOKEN_RANDOM,
    // 24 random bits, which is all that UDMA_OP_WRITE_ATOMIC_ADD carries for its signal.
    UDMA_TOKEN_SHORT,
    // The `token` that is given with it.
    UDMA_TOKEN_CHOSEN,
    // None: any peer that knows the id gets in.
    UDMA_TOKEN_NONE,
} udma_protection;

// An opened device. What is made from it keeps it open.
typedef struct udma_device udma_device;

// This process's place among the ranks of a job.
typedef struct udma_job udma_job;

// One thread's queues to the other ranks, with their own order and completion. A rank's first
// context, from udma_rma_init(), also makes its collective calls.
typedef struct udma_rma udma_rma;

// The address of a port: a number of 128 bits.
typedef struct {
    uint64_t low;
    uint64_t high;
} udma_eid;

// What a device is, and what it can do.
typedef struct {
    // The name that opens it, which lasts as long as the handle.
    const char *name;
    // The port in use.
    udma_eid eid;
    // The most bytes in a read or a write.
    uint64_t max_transfer;
    // The most bytes in a send.
    uint64_t max_message;
    // The most inline bytes.
    uint32_t max_inline;
    // The most SGEs in a request.
    uint32_t max_sges;
    // The most SGEs in a receive.
    uint32_t max_receive_sges;
    // The most blocks in a send ring.
    uint32_t max_send_depth;
    // The most slots in a receive ring.
    uint32_t max_receive_depth;
    // Whether SGEs may name memory that is not registered.
    bool takes_any_memory;
    // Whether transfers can reduce.
    bool has_reduce;
    // Whether UDMA_OP_CAS works on 4 and 8 bytes.
    bool has_cas;
    // Whether UDMA_OP_CAS works on 16 bytes.
    bool has_cas16;
    // Whether UDMA_OP_FAA works.
    bool has_faa;
    // Whether UDMA_OP_WRITE_ATOMIC_ADD works.
    bool has_atomic_add;
} udma_device_info;

// Acts as MPI_Allgather on bytes: fills `all` with every rank's `len` bytes of `mine`, in rank
// order, and returns 0, or else any other number. It runs on the thread of the call that needs it,
// and must return: no exception or longjmp may leave it.
typedef int (*udma_all_gather_fn)(void *user, const void *mine, size_t len, void *all);

// The settings of a rank. All ranks must agree on `heap_len`, `qp_num` and the topology.
typedef struct {
    // The bytes in each rank's symmetric heap. Default 256 MiB.
    size_t heap_len;
    // The queue pairs on each route: 1 to 64. Default 1.
    size_t qp_num;
    // The blocks in each send ring. Default 256.
    uint32_t send_depth;
    // The udma_protection of the symmetric segments. Default UDMA_TOKEN_RANDOM.
    uint32_t protection;
    // For UDMA_TOKEN_CHOSEN.
    uint32_t token;
    // How long a wait for other ranks may last. Default UDMA_FOREVER: while they are there.
    uint64_t timeout_ns;
    // How long the device may take over any one request. Default 30 s.
    uint64_t device_timeout_ns;
} udma_rma_config;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens a device by name, such as "soft" or "soft:strict,seed=1".
udma_result udma_device_open(const char *name, udma_device **out);

// Opens the device that the environment variable UDMA_DEVICE names, or else the default one.
udma_result udma_device_open_default(udma_device **out);

// Opens the same device through its port `eid`, from which queues made from the result send.
udma_result udma_device_open_port(const udma_device *device, udma_eid eid, udma_device **out);

// Describes a device.
udma_result udma_device_query(const udma_device *device, udma_device_info *out);

// Ends a device's handle.
udma_result udma_device_close(udma_device *device);

// Why this thread's last failed call failed, or "" if none has. The text is the thread's own, and
// lasts until its next failure.
const char *udma_last_error(void);

// Joins the job that a PMI-1 launcher started, or makes a job of one rank if none did. A process
// can join its launcher's job once.
udma_result udma_job_from_env(udma_job **out);

// Makes a job of this process alone, whatever the environment says.
udma_result udma_job_solo(udma_job **out);

// Makes a job whose ranks already have a way to talk, such as MPI. `user` may be null, and is
// passed to `all_gather` for as long as the job lasts.
udma_result udma_job_with_all_gather(size_t rank,
                                     size_t size,
                                     udma_all_gather_fn all_gather,
                                     void *user,
                                     udma_job **out);

// This process's number, and how many ranks the job has.
udma_result udma_job_rank(const udma_job *job, size_t *rank, size_t *size);

// Waits for every rank to call this, and fills `all` with their `len` bytes each, in rank order.
// `mine` may lie within `all`.
udma_result udma_job_all_gather(udma_job *job, const void *mine, size_t len, void *all);

// Asks the launcher to end every rank with `status`, 0 to 255, and exits with it. With no launcher
// only this process exits. It returns only to refuse its arguments.
udma_result udma_job_abort(const udma_job *job, int status);

// Ends a job's handle, and tells the launcher that this rank finished properly.
udma_result udma_job_close(udma_job *job);

// The default settings of a rank.
udma_rma_config udma_rma_config_default(void);

// Sets up the symmetric heap, and makes this rank's first context. This is collective. It ends
// the handle `job`, whose part the context takes over.
udma_result udma_rma_init(udma_job *job,
                          const udma_device *device,
                          const udma_rma_config *config,
                          udma_rma **out);

// udma_rma_init() with the job and the device that the environment names.
udma_result udma_rma_from_env(const udma_rma_config *config, udma_rma **out);

// Makes a further context of the same rank, with queues of its own, as for another thread.
udma_result udma_rma_context(const udma_rma *rma, udma_rma **out);

// Completes a context's operations, and ends it. For a rank's first context this is collective,
// and leaves the job. Symmetric memory lasts until the rank's last context has ended.
udma_result udma_rma_finish(udma_rma *rma);

// This rank's number, which is its PE, and how many ranks the job has.
udma_result udma_rma_rank(const udma_rma *rma, size_t *rank, size_t *size);

// Makes a new handle to the context's device.
udma_result udma_rma_device(const udma_rma *rma, udma_device **out);

// Sets how long this context's waits for other ranks may last.
udma_result udma_rma_set_timeout(udma_rma *rma, uint64_t timeout_ns);

// udma_job_all_gather() on the job of a rank's first context.
udma_result udma_rma_all_gather(udma_rma *rma, const void *mine, size_t len, void *all);

// udma_job_abort() on the job of a rank's first context.
udma_result udma_rma_abort(udma_rma *rma, int status);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* UDMA_H */
