// libudma: a userspace driver for UDMA, the queue engine of UnifiedBus hosts.
//
// These rules hold for every call, unless its own comment says otherwise.
//
// - It returns UDMA_OK, or an error that udma_last_error() explains. Results come through
//   pointers, which are written only on success and must not overlap the other arguments.
// - A null pointer is an error, but an array of no elements may be null. Any other pointer must be
//   what it claims: a live handle, or aligned memory of the stated length.
// - An enumeration is passed as uint32_t, and a value that is not in it is an error.
// - A call that ends a handle ends it even if it fails. Handles may be ended in any order.
// - Any thread may use a handle, but a call that takes it without `const` must have it alone.
// - Symmetric memory is named by the address of this rank's own copy, which is never null.
// - A call that blocks must have the local side of its transfer to itself until it returns.
//   That includes the gaps of a strided one.
// - Lengths are in bytes, counts in elements, and time-outs in nanoseconds.

#ifndef UDMA_H
#define UDMA_H

// Generated from capi/src; after a change there, run `make header`.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Spares each call a jump through the linker's table, where the compiler can.
#ifdef __has_attribute
#if __has_attribute(noplt)
#define UDMA_CALL __attribute__((noplt))
#endif
#endif
#ifndef UDMA_CALL
#define UDMA_CALL
#endif

// A time-out that never passes.
#define UDMA_FOREVER UINT64_MAX

// In place of a relay: the direct link.
#define UDMA_NO_RELAY UINT32_MAX

// In place of a PE: whichever writes.
#define UDMA_ANY_PE UINT32_MAX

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

// How a table's slots are numbered. An image does not say which kind it is.
typedef enum {
    // A slot for each PE.
    UDMA_TABLE_DIRECT,
    // A slot for each PE and relay.
    UDMA_TABLE_RELAY,
} udma_table_kind;

// Whether a queue takes requests.
typedef enum {
    // It does.
    UDMA_QUEUE_READY,
    // It has stopped, and the device is still giving back its requests.
    UDMA_QUEUE_FLUSHING,
    // It has stopped, and all of its requests have ended.
    UDMA_QUEUE_STOPPED,
} udma_queue_state;

// What an atomic does. Integer sums wrap; floats are compared and masked as bits.
typedef enum {
    // Changes nothing.
    UDMA_AMO_FETCH,
    // Stores `value`.
    UDMA_AMO_SET,
    // Stores `value` if the word equals `expected`.
    UDMA_AMO_COMPARE_SWAP,
    // Adds `value`.
    UDMA_AMO_ADD,
    // Adds one.
    UDMA_AMO_INCREMENT,
    // Bitwise and with `value`.
    UDMA_AMO_AND,
    // Bitwise or with `value`.
    UDMA_AMO_OR,
    // Bitwise exclusive or with `value`.
    UDMA_AMO_XOR,
} udma_amo_op;

// How a word is compared with a value: the word is on the left.
typedef enum {
    UDMA_EQ,
    UDMA_NE,
    UDMA_GT,
    UDMA_GE,
    UDMA_LT,
    UDMA_LE,
} udma_compare;

// What a request does, and the fields of udma_request that it reads beside the local side.
typedef enum {
    // A message into the next posted receive of `peer`.
    UDMA_OP_SEND = 0,
    // A send with `value[0]` for the receiver's udma_message.
    UDMA_OP_SEND_IMM = 1,
    // A send that makes the receiver withdraw its segment `remote`.
    UDMA_OP_SEND_INV = 2,
    // A copy to `offset` in `remote`.
    UDMA_OP_WRITE = 3,
    // A write that uses up a receive of `peer`, and gives it a udma_message with `value[0]`.
    UDMA_OP_WRITE_IMM = 4,
    // A write, then a store of `value[0]` at `signal_offset` in `signal`.
    UDMA_OP_WRITE_NOTIFY = 5,
    // A copy from `offset` in `remote`.
    UDMA_OP_READ = 6,
    // Stores `value` at `offset` in `remote` if `compare` is there. The local side, of 4, 8 or 16
    // bytes, gets the old value.
    UDMA_OP_CAS = 7,
    // Adds `value[0]` at `offset` in `remote`. The local side, of 4 or 8 bytes, gets the old value.
    UDMA_OP_FAA = 11,
    // Nothing but its ordering and its completion.
    UDMA_OP_NOP = 17,
    // A write, then an atomic add of `value[0]` at `signal_offset` in `signal`.
    UDMA_OP_WRITE_ATOMIC_ADD = 25,
} udma_opcode;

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

// How a reduce combines an element with the one at its destination.
typedef enum {
    // Integer sums wrap.
    UDMA_SUM,
    // The larger of the two.
    UDMA_MAX,
    // The smaller of the two.
    UDMA_MIN,
} udma_reduce_op;

// The bits of a request's flags. With none, it runs in program order and has a completion.
typedef enum {
    // It may run at any time, though a later ordered request waits for it.
    UDMA_ORDER_RELAXED = 1,
    // It may run at any time, and no later request waits for it.
    UDMA_ORDER_NONE = 2,
    // The receiver may report it out of order.
    UDMA_NO_COMP_ORDER = 4,
    // It does not wait for earlier reads and atomics, unless its order says so.
    UDMA_NO_FENCE = 8,
    // Relaxed order, with neither completion order nor fence: the usual flags for throughput.
    UDMA_RELAXED = 13,
    // It wakes a receiver that is armed with UDMA_WAKE_SOLICITED.
    UDMA_SOLICITED = 16,
    // It has a completion only if it fails.
    UDMA_UNSIGNALLED = 32,
    // Its `data` is copied into the ring, and so is free when the post returns.
    UDMA_INLINE = 64,
    // A read, a write or a write with notify combines into its destination.
    UDMA_REDUCE = 128,
} udma_request_flags;

// What peers may do with a segment.
typedef enum {
    // Nothing: the memory is only the local side of requests.
    UDMA_RIGHTS_LOCAL,
    // Read.
    UDMA_RIGHTS_READ,
    // Read, write and reduce.
    UDMA_RIGHTS_READ_WRITE,
    // Read, write, reduce and atomics.
    UDMA_RIGHTS_ALL,
} udma_rights;

// What a signal does to its word.
typedef enum {
    // Stores 64 bits.
    UDMA_SIGNAL_SET,
    // Adds to 64 bits.
    UDMA_SIGNAL_ADD,
    // Stores 32 bits.
    UDMA_SIGNAL_SET32,
    // Adds to 32 bits.
    UDMA_SIGNAL_ADD32,
} udma_signal_op;

// How a request or a receive ended: the device's status byte, then its substatus byte. A device at
// fault may report a pair that is not listed.
typedef enum {
    // It was carried out.
    UDMA_STATUS_SUCCESS = 0,
    // The device does not know the operation.
    UDMA_STATUS_UNSUPPORTED_OPCODE = 256,
    // A length is beyond the device's limit, or a message is longer than its receive.
    UDMA_STATUS_LOCAL_LENGTH = 513,
    // Local memory is not registered.
    UDMA_STATUS_LOCAL_ACCESS = 514,
    // The peer answered with the wrong number of bytes.
    UDMA_STATUS_REMOTE_RESPONSE_LENGTH = 515,
    // Local memory is corrupt.
    UDMA_STATUS_LOCAL_DATA_POISON = 516,
    // The peer refused the operation, as it does a message that is longer than its receive.
    UDMA_STATUS_REMOTE_UNSUPPORTED_REQUEST = 769,
    // A wrong token, a missing right, a range outside the segment, or a released segment.
    UDMA_STATUS_REMOTE_ACCESS_ABORT = 770,
    // Remote memory is corrupt.
    UDMA_STATUS_REMOTE_DATA_POISON = 772,
    // The peer posted no receive in time.
    UDMA_STATUS_RNR_RETRY_EXCEEDED = 1024,
    // The peer is gone or out of reach. The request may have taken effect.
    UDMA_STATUS_ACK_TIMEOUT = 1280,
    // The queue stopped before the request was known to be done. It may have taken effect.
    UDMA_STATUS_FLUSHED = 1536,
} udma_status;

// The type of an element. Waits take all but UDMA_BF16_SAT; atomics those of 32 and 64 bits; and
// reduce those of up to 32 bits.
typedef enum {
    UDMA_I8,
    UDMA_I16,
    UDMA_I32,
    UDMA_I64,
    UDMA_U8,
    UDMA_U16,
    UDMA_U32,
    UDMA_U64,
    UDMA_F16,
    UDMA_BF16,
    UDMA_F32,
    UDMA_F64,
    // For raw requests only: bfloat16 whose sums stop at the largest finite value.
    UDMA_BF16_SAT,
} udma_type;

// What makes a queue's descriptor readable.
typedef enum {
    // A completion or a message.
    UDMA_WAKE_ANY,
    // A completion.
    UDMA_WAKE_COMPLETION,
    // A message.
    UDMA_WAKE_MESSAGE,
    // A message that was sent with UDMA_SOLICITED, or a failed receive.
    UDMA_WAKE_SOLICITED,
} udma_wake;

// The queues of another driver's image.
typedef struct udma_attached udma_attached;

// Private, registered memory. A transfer of it does not block on any device, and can be awaited
// alone. Until then, leave its bytes to the device.
typedef struct udma_buffer udma_buffer;

// An opened device. What is made from it keeps it open.
typedef struct udma_device udma_device;

// A table of queues that another driver posts to and polls.
typedef struct udma_exported udma_exported;

// This process's place among the ranks of a job.
typedef struct udma_job udma_job;

// A remote queue, and the path to it. Any queue of the same device can use it.
typedef struct udma_peer udma_peer;

// A send queue and a receive queue, with their completion rings. It can reach any number of peers.
typedef struct udma_queue udma_queue;

// A peer's segment.
typedef struct udma_remote udma_remote;

// One thread's queues to the other ranks, with their own order and completion. A rank's first
// context, from udma_rma_init(), also makes its collective calls.
typedef struct udma_rma udma_rma;

// Registered memory, for peers to reach and for the local side of raw requests.
typedef struct udma_segment udma_segment;

// The ports of a job's links.
typedef struct udma_topology udma_topology;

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

// What the driver of an exported table must know beside its image.
typedef struct {
    // The length of the image.
    size_t image_len;
    // The address of this rank's heap. What lies at an offset from it lies at the same offset in
    // the region of each entry.
    uint64_t heap;
} udma_exported_info;

// A rank's place in its job, and where its image is: the vendor's aclshmemi_udma_device_meta_t.
typedef struct {
    // Zero.
    uint32_t entity_id;
    // This rank.
    uint32_t rank_id;
    // The number of ranks.
    uint32_t rank_size;
    // Zero.
    uint32_t extra_context_size;
    // The length of the symmetric heap.
    uint64_t symmetric_size;
    // The address of the image.
    uint64_t qp_info_address;
    // Zero.
    uint64_t reserved[12];
} udma_device_meta;

// A way to a PE. A PE's number is its plain route; udma_route_make() gives the others.
typedef uint64_t udma_route;

// Acts as MPI_Allgather on bytes: fills `all` with every rank's `len` bytes of `mine`, in rank
// order, and returns 0, or else any other number. It runs on the thread of the call that needs it,
// and must return: no exception or longjmp may leave it.
typedef int (*udma_all_gather_fn)(void *user, const void *mine, size_t len, void *all);

// The settings of a queue.
typedef struct {
    // The 64-byte blocks in the send ring: a power of two from 64. A request takes 1 to 4.
    // Default 256.
    uint32_t send_depth;
    // The most receives posted at once: a power of two from 64, or 0. Default 64.
    uint32_t receive_depth;
    // The udma_protection against messages. Default UDMA_TOKEN_RANDOM.
    uint32_t protection;
    // For UDMA_TOKEN_CHOSEN.
    uint32_t token;
    // How long a drain or a flush may wait for any one request. Default 30 s.
    uint64_t timeout_ns;
    // Whether any failed request stops the queue. By default only UDMA_STATUS_ACK_TIMEOUT does.
    bool stop_on_error;
} udma_queue_config;

// Where a queue can be reached, to be sent by any means. It holds the token.
typedef struct {
    // Opaque.
    uint8_t bytes[40];
} udma_address;

// A queue, as far as polling has shown.
typedef struct {
    // Whether it takes requests.
    udma_queue_state state;
    // The blocks of its send ring that are free.
    uint32_t free_blocks;
    // Its number, as its messages name their sender.
    uint32_t id;
} udma_queue_info;

// The end of a request. A queue's completions come in posting order.
typedef struct {
    // The request's `id`.
    uint64_t id;
    // Its udma_opcode.
    uint32_t opcode;
    // A udma_status.
    uint32_t status;
} udma_completion;

// The end of a receive.
typedef struct {
    // The receive's `id`.
    uint64_t id;
    // The sender's udma_opcode.
    uint32_t opcode;
    // A udma_status. On a failure only this and `id` mean anything.
    uint32_t status;
    // The bytes received; for UDMA_OP_WRITE_IMM, the bytes written to the segment.
    size_t len;
    // The sender's `value[0]`, if its opcode has an immediate, or else 0.
    uint64_t immediate;
    // The sender's port.
    udma_eid sender_eid;
    // The `id` of the sender's queue.
    uint32_t sender_queue;
} udma_message;

// A range of local memory.
typedef struct {
    // Its first byte.
    void *data;
    // Its length, below 4 GiB.
    size_t len;
} udma_sge;

// One raw request. Start from zeroes, and set what its opcode reads.
typedef struct {
    // Comes back with the completion.
    uint64_t id;
    // A udma_opcode.
    uint32_t opcode;
    // Any udma_request_flags.
    uint32_t flags;
    // The local side.
    void *data;
    // Its length, below 4 GiB.
    size_t len;
    // A local side of several ranges, in place of `data` and `len`.
    const udma_sge *sges;
    // How many.
    size_t sge_count;
    // The remote segment.
    const udma_remote *remote;
    // The place in it. The device checks the range.
    uint64_t offset;
    // The receiver of a message.
    const udma_peer *peer;
    // The segment of a 64-bit signal, at the same peer as `remote`.
    const udma_remote *signal;
    // The place in it, a multiple of 8.
    uint64_t signal_offset;
    // The operand, low half first. Only a UDMA_OP_CAS of 16 bytes has a high half.
    uint64_t value[2];
    // What UDMA_OP_CAS expects, likewise.
    uint64_t compare[2];
    // With UDMA_REDUCE, a udma_type.
    uint32_t reduce_type;
    // With UDMA_REDUCE, a udma_reduce_op.
    uint32_t reduce_op;
} udma_request;

// What a peer needs to reach a segment, to be sent by any means. It holds the token.
typedef struct {
    // Opaque.
    uint8_t bytes[40];
} udma_descriptor;

// The settings of a rank. All ranks must agree on `heap_len`, `qp_num` and `topology`.
typedef struct {
    // The bytes in each rank's symmetric heap. Default 256 MiB.
    size_t heap_len;
    // The queue pairs on each route: 1 to 64. Default 1.
    size_t qp_num;
    // The ports of the ranks' links, which are copied. Default null: a full mesh.
    const udma_topology *topology;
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

// A change to a word at the target, which is seen only after the data that it goes with.
typedef struct {
    // The symmetric word.
    void *word;
    // The value to store or add.
    uint64_t value;
    // A udma_signal_op.
    uint32_t op;
} udma_signal;

// One element, in the member of its udma_type. Floats of 16 bits go in `u16`.
typedef union {
    uint64_t u64;
    int64_t i64;
    double f64;
    uint32_t u32;
    int32_t i32;
    float f32;
    uint16_t u16;
    int16_t i16;
    uint8_t u8;
    int8_t i8;
} udma_value;

// An atomic operation on one word. What the device lacks becomes a loop of compare and swap.
typedef struct {
    // The word's udma_type.
    uint32_t type;
    // A udma_amo_op.
    uint32_t op;
    // The operand.
    udma_value value;
    // For UDMA_AMO_COMPARE_SWAP.
    udma_value expected;
} udma_amo;

// An atomic in flight, kept in the caller's memory. It may be moved, but is claimed only once,
// from the context that started it.
typedef struct {
    uint64_t opaque[3];
} udma_pending;

// The shape of a strided transfer.
typedef struct {
    // The number of blocks.
    size_t count;
    // The bytes in a block.
    size_t block;
    // The bytes from the start of one block to that of the next, on the remote side.
    size_t remote;
    // The same on the local side.
    size_t local;
} udma_strides;

// What a word is awaited or tested for.
typedef struct {
    // The word's udma_type.
    uint32_t type;
    // A udma_compare.
    uint32_t compare;
    // What the word is compared with.
    udma_value value;
} udma_condition;

// Says whether a wait is over. It must return, and must not use the waiting context.
typedef bool (*udma_look_fn)(void *user);

// Who may do what with a segment. Left as zeroes, the last two fields give it a random token.
typedef struct {
    // A udma_rights.
    uint32_t rights;
    // A udma_protection.
    uint32_t protection;
    // For UDMA_TOKEN_CHOSEN.
    uint32_t token;
} udma_access;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Opens a device by name, such as "soft" or "soft:strict,seed=1".
UDMA_CALL udma_result udma_device_open(const char *name, udma_device **out);

// Opens the device that the environment variable UDMA_DEVICE names, or else the default one.
UDMA_CALL udma_result udma_device_open_default(udma_device **out);

// Opens the same device through its port `eid`, from which queues made from the result send.
UDMA_CALL
udma_result udma_device_open_port(const udma_device *device,
                                  udma_eid eid,
                                  udma_device **out);

// Describes a device.
UDMA_CALL udma_result udma_device_query(const udma_device *device, udma_device_info *out);

// Ends a device's handle.
UDMA_CALL udma_result udma_device_close(udma_device *device);

// Writes a queue's state, indices, counters and oldest unfinished request as text, as snprintf()
// would: `out` gets the whole length, and the text is cut unless `capacity` is greater.
UDMA_CALL
udma_result udma_queue_dump(const udma_queue *queue,
                            char *text,
                            size_t capacity,
                            size_t *out);

// udma_queue_dump() for each queue of a context, with its route.
UDMA_CALL udma_result udma_rma_dump(udma_rma *rma, char *text, size_t capacity, size_t *out);

// Why this thread's last failed call failed, or "" if none has. The text is the thread's own, and
// lasts until its next failure.
UDMA_CALL const char *udma_last_error(void);

// Makes a ThreadHandle of hcomm_primitives.h: a stream of this rank, with up to 1024 notifies of
// its own. As for every HCOMM handle, one that is stale or invented is an error to use.
UDMA_CALL udma_result udma_hcomm_thread_create(const udma_rma *rma, size_t notifies, uint64_t *out);

// Blocks until all of a thread's tasks are complete, and returns the first that failed since the
// last join. The tasks after that one were dropped; the thread now takes new ones.
UDMA_CALL udma_result udma_hcomm_thread_join(uint64_t thread);

// Joins a thread and ends its handle. A wait whose notify is not set fails with UDMA_ERR_STOPPED.
UDMA_CALL udma_result udma_hcomm_thread_destroy(uint64_t thread);

// Makes a ChannelHandle to each rank, this one included, in rank order: `count` must be the size
// of the job. Each has up to 1024 notifies, which keep 64 bytes of the heap apiece until the job
// ends. This is collective.
UDMA_CALL
udma_result udma_hcomm_channels_create(udma_rma *rma,
                                       size_t notifies,
                                       uint64_t *channels,
                                       size_t count);

// Completes a channel's Nbi transfers, and ends its handle. Tasks that are queued still run.
UDMA_CALL udma_result udma_hcomm_channel_destroy(uint64_t channel);

// The address of the peer's copy of the symmetric memory at `local`, which is what the primitives
// take for the remote side. It is an address in the peer's process.
UDMA_CALL udma_result udma_hcomm_remote_address(uint64_t channel, const void *local, void **out);

// Makes a notify id for the HcommAclrtNotify calls, which links threads to any other code.
UDMA_CALL udma_result udma_hcomm_notify_create(uint64_t *out);

// Sets a notify now.
UDMA_CALL udma_result udma_hcomm_notify_record(uint64_t notify);

// Blocks until a notify is set, and resets it.
UDMA_CALL udma_result udma_hcomm_notify_wait(uint64_t notify, uint64_t timeout_ns);

// Ends a notify id. Tasks that are queued still use the notify.
UDMA_CALL udma_result udma_hcomm_notify_destroy(uint64_t notify);

// Makes a name known to HcommAcquireComm() in this process.
UDMA_CALL udma_result udma_hcomm_comm_create(const char *comm_id);

// Forgets a communicator's name. Its holder can still release it.
UDMA_CALL udma_result udma_hcomm_comm_destroy(const char *comm_id);

// The kind of this library's own tables: UDMA_TABLE_RELAY if it was built with the `relay` feature.
UDMA_CALL udma_table_kind udma_own_table_kind(void);

// Makes a new table of queues to the other ranks' heaps, for another driver to use. It keeps this
// rank's heap alive. No fence, quiet or barrier knows of its work.
UDMA_CALL udma_result udma_export(const udma_rma *rma, udma_exported **out);

// Describes an exported table.
UDMA_CALL udma_result udma_exported_query(const udma_exported *exported, udma_exported_info *out);

// Writes a table's image into the `len` bytes of `image`, as it must be to be used at the address
// `base`, a multiple of 8, and gives its meta. Only one copy may be used, since a driver keeps its
// counters there. A heap of 4 GiB or more does not fit an entry's length, and is refused unless
// that is to `saturate`.
UDMA_CALL
udma_result udma_exported_write(const udma_exported *exported,
                                void *image,
                                size_t len,
                                uint64_t base,
                                bool saturate,
                                udma_device_meta *out);

// Ends an exported table and destroys its queues, so their driver must have finished.
UDMA_CALL udma_result udma_exported_destroy(udma_exported *exported);

// Checks a copy of an image of a udma_table_kind, which was written for the address in `meta`. It
// touches none of the addresses in it, so they may be another processor's.
UDMA_CALL
udma_result udma_image_check(const udma_device_meta *meta,
                             uint32_t kind,
                             const void *image,
                             size_t len);

// Checks the image of a udma_table_kind that `meta` points to, takes its queues over, and waits for
// any work that its driver left. `device`, which may be null, is the one that they are on, and
// gives their limits. `timeout_ns` is for any one request.
//
// The image must describe real queues. Until `out` and each queue taken from it have ended, it and
// the memory that it names must stay mapped, and no other driver may use them.
UDMA_CALL
udma_result udma_attach(const udma_device_meta *meta,
                        uint32_t kind,
                        const udma_device *device,
                        uint64_t timeout_ns,
                        udma_attached **out);

// Takes a route's queue, and the PE's heap over that route, as handles of the caller's.
//
// The queue receives nothing and cannot be flushed. Destroying it waits for its work and writes its
// counters back to the image, but does not end a request that outlasts the time-out.
UDMA_CALL
udma_result udma_attached_take(udma_attached *attached,
                               udma_route route,
                               udma_queue **queue,
                               udma_remote **heap);

// Ends the handle, and gives the queues that were not taken back to the image's driver.
UDMA_CALL udma_result udma_detach(udma_attached *attached);

// Joins the job that a PMI-1 launcher started, or makes a job of one rank if none did. A process
// can join its launcher's job once.
UDMA_CALL udma_result udma_job_from_env(udma_job **out);

// Makes a job of this process alone, whatever the environment says.
UDMA_CALL udma_result udma_job_solo(udma_job **out);

// Makes a job whose ranks already have a way to talk, such as MPI. `user` may be null, and is
// passed to `all_gather` for as long as the job lasts.
UDMA_CALL
udma_result udma_job_with_all_gather(size_t rank,
                                     size_t size,
                                     udma_all_gather_fn all_gather,
                                     void *user,
                                     udma_job **out);

// This process's number, and how many ranks the job has.
UDMA_CALL udma_result udma_job_rank(const udma_job *job, size_t *rank, size_t *size);

// Waits for every rank to call this, and fills `all` with their `len` bytes each, in rank order.
// `mine` may lie within `all`.
UDMA_CALL udma_result udma_job_all_gather(udma_job *job, const void *mine, size_t len, void *all);

// Asks the launcher to end every rank with `status`, 0 to 255, and exits with it. With no launcher
// only this process exits. It returns only to refuse its arguments.
UDMA_CALL udma_result udma_job_abort(const udma_job *job, int status);

// Ends a job's handle, and tells the launcher that this rank finished properly.
UDMA_CALL udma_result udma_job_close(udma_job *job);

// The default settings of a queue.
UDMA_CALL udma_queue_config udma_queue_config_default(void);

// Creates a queue.
UDMA_CALL
udma_result udma_queue_create(const udma_device *device,
                              const udma_queue_config *config,
                              udma_queue **out);

// What a peer needs to connect to a queue.
UDMA_CALL udma_result udma_queue_address(const udma_queue *queue, udma_address *out);

// Describes a queue.
UDMA_CALL udma_result udma_queue_query(const udma_queue *queue, udma_queue_info *out);

// Waits until every request posted so far has ended, the unsignalled ones too. Polling then yields
// their completions.
UDMA_CALL udma_result udma_queue_drain(udma_queue *queue);

// Stops a queue, and waits until each of its requests and receives has ended. Polling then yields
// them; those that were not known to be done are UDMA_STATUS_FLUSHED.
UDMA_CALL udma_result udma_queue_flush(udma_queue *queue);

// Flushes a queue, and makes it ready again at the same address.
UDMA_CALL udma_result udma_queue_recover(udma_queue *queue);

// Ends a queue. The device then lets go of its requests' memory, unless it fails to destroy the
// queue, which only the log shows. To be sure, drain or flush it first.
UDMA_CALL udma_result udma_queue_destroy(udma_queue *queue);

// Turns a udma_status into a result, and a failure's name and likely cause into the last error.
UDMA_CALL udma_result udma_status_check(uint32_t status);

// Takes up to `limit` completions, and gives how many: 0 only if none is ready. It never blocks.
// Polling is also what frees room in the send ring.
UDMA_CALL
udma_result udma_queue_poll(udma_queue *queue,
                            udma_completion *completions,
                            size_t limit,
                            size_t *out);

// Waits for the next completion: spinning at first, then asleep.
UDMA_CALL udma_result udma_queue_wait(udma_queue *queue, uint64_t timeout_ns, udma_completion *out);

// Takes the next message into `message` if one has arrived, and gives whether one had.
UDMA_CALL udma_result udma_queue_poll_message(udma_queue *queue, udma_message *message, bool *out);

// Waits for the next message: spinning at first, then asleep.
UDMA_CALL
udma_result udma_queue_wait_message(udma_queue *queue,
                                    uint64_t timeout_ns,
                                    udma_message *out);

// The queue's descriptor for poll(2) or epoll. Do not read or close it.
UDMA_CALL udma_result udma_queue_event_fd(const udma_queue *queue, int *out);

// Clears the descriptor, and asks for it to become readable at the next udma_wake of this kind.
// Gives whether to sleep on it: false if there is already something to poll.
UDMA_CALL udma_result udma_queue_arm(udma_queue *queue, uint32_t wake, bool *out);

// Posts a request, and rings the doorbell.
//
// Unless it is inline, its local side must stay valid until it has ended, and lie in a segment
// unless the device `takes_any_memory`. It has ended when polling has yielded its completion or a
// later one, or when the queue has been drained, flushed or destroyed. A time-out does not end it.
UDMA_CALL udma_result udma_queue_post(udma_queue *queue, const udma_request *request);

// Posts `count` requests with one doorbell. It stops at the first that is refused, and even then
// sets `posted` to the number that went before it.
UDMA_CALL
udma_result udma_queue_post_batch(udma_queue *queue,
                                  const udma_request *requests,
                                  size_t count,
                                  size_t *posted);

// Offers `count` ranges for the next message, which fills them in order. They must be as the local
// side of a request, until polling has yielded the udma_message with this `id` or the queue has
// been flushed or destroyed.
UDMA_CALL
udma_result udma_queue_post_receive(udma_queue *queue,
                                    uint64_t id,
                                    const udma_sge *sges,
                                    size_t count);

// Makes a path to the queue at `address`. Its owner need not call the library.
UDMA_CALL
udma_result udma_peer_connect(const udma_device *device,
                              const udma_address *address,
                              udma_peer **out);

// Ends a peer's handle.
UDMA_CALL udma_result udma_peer_close(udma_peer *peer);

// Makes a peer's segment reachable. Its token and rights are checked when a request uses it.
UDMA_CALL
udma_result udma_remote_import(const udma_peer *peer,
                               const udma_descriptor *descriptor,
                               udma_remote **out);

// The length of a peer's segment.
UDMA_CALL udma_result udma_remote_len(const udma_remote *remote, size_t *out);

// Ends the handle of a peer's segment.
UDMA_CALL udma_result udma_remote_close(udma_remote *remote);

// The default settings of a rank.
UDMA_CALL udma_rma_config udma_rma_config_default(void);

// Sets up the symmetric heap, and makes this rank's first context. This is collective. It ends
// the handle `job`, whose part the context takes over.
UDMA_CALL
udma_result udma_rma_init(udma_job *job,
                          const udma_device *device,
                          const udma_rma_config *config,
                          udma_rma **out);

// udma_rma_init() with the job and the device that the environment names.
UDMA_CALL udma_result udma_rma_from_env(const udma_rma_config *config, udma_rma **out);

// Makes a further context of the same rank, with queues of its own, as for another thread.
UDMA_CALL udma_result udma_rma_context(const udma_rma *rma, udma_rma **out);

// Completes a context's operations, and ends it. For a rank's first context this is collective,
// and leaves the job. Symmetric memory lasts until the rank's last context has ended.
UDMA_CALL udma_result udma_rma_finish(udma_rma *rma);

// This rank's number, which is its PE, and how many ranks the job has.
UDMA_CALL udma_result udma_rma_rank(const udma_rma *rma, size_t *rank, size_t *size);

// Makes a new handle to the context's device.
UDMA_CALL udma_result udma_rma_device(const udma_rma *rma, udma_device **out);

// Sets how long this context's waits for other ranks may last.
UDMA_CALL udma_result udma_rma_set_timeout(udma_rma *rma, uint64_t timeout_ns);

// udma_job_all_gather() on the job of a rank's first context.
UDMA_CALL udma_result udma_rma_all_gather(udma_rma *rma, const void *mine, size_t len, void *all);

// udma_job_abort() on the job of a rank's first context.
UDMA_CALL udma_result udma_rma_abort(udma_rma *rma, int status);

// Allocates `len` zeroed bytes at the same place in every rank's heap, aligned for any type. This
// is collective, and ends in a barrier. Every rank must make the same collective calls, in the
// same order, with the same arguments and on its first context.
UDMA_CALL udma_result udma_alloc(udma_rma *rma, size_t len, void **out);

// udma_alloc() with an alignment of up to a page. Unless the bytes are to be `zeroed`, they hold
// whatever was last there, and no page is touched.
UDMA_CALL
udma_result udma_alloc_aligned(udma_rma *rma,
                               size_t len,
                               size_t alignment,
                               bool zeroed,
                               void **out);

// The length, rounded up, of the allocation that starts at `start`. This is not collective.
UDMA_CALL udma_result udma_allocation_len(udma_rma *rma, const void *start, size_t *out);

// Frees an allocation. This is collective, and begins with a barrier.
UDMA_CALL udma_result udma_free(udma_rma *rma, void *start);

// Adds a zeroed symmetric segment beside the heap, for as long as that lasts. This is collective.
UDMA_CALL udma_result udma_add_segment(udma_rma *rma, size_t len, void **out);

// Makes each rank's `pages`, such as those of its static variables, a symmetric segment for as
// long as the heap lasts. They must be equally long on every rank, and as for
// udma_segment_adopt(). This is collective.
UDMA_CALL udma_result udma_adopt(udma_rma *rma, void *pages, size_t len);

// Whether `len` bytes at `start` lie within one symmetric segment. Any context can ask.
UDMA_CALL
udma_result udma_is_symmetric(const udma_rma *rma,
                              const void *start,
                              size_t len,
                              bool *out);

// The route to `pe` over the links of the rank `relay`, or UDMA_NO_RELAY, on queue pair `qp`. It
// is checked against the job when it is used. A relay needs UDMA_TABLE_RELAY.
UDMA_CALL udma_result udma_route_make(size_t pe, size_t relay, size_t qp, udma_route *out);

// Gives the number of routes to `pe`, and writes the first `limit` of them, the plain one first.
UDMA_CALL
udma_result udma_routes(const udma_rma *rma,
                        size_t pe,
                        udma_route *routes,
                        size_t limit,
                        size_t *out);

// Makes all of a context's queue pairs now, instead of on first use.
UDMA_CALL udma_result udma_connect_all(udma_rma *rma);

// For tests: cuts or mends the link between two ranks of a software device.
UDMA_CALL udma_result udma_set_link(udma_rma *rma, size_t a, size_t b, bool up);

// Copies `len` bytes from `local`, which is any memory, to a PE's copy of `remote`. It returns when
// `local` is free again; the data has arrived after udma_quiet().
UDMA_CALL
udma_result udma_put(udma_rma *rma,
                     void *remote,
                     const void *local,
                     size_t len,
                     udma_route to);

// Starts a put. Like every `_nbi` transfer, it uses `local` until a quiet has returned without a
// time-out or the context has ended; and it blocks if the device cannot use that memory as it is.
UDMA_CALL
udma_result udma_put_nbi(udma_rma *rma,
                         void *remote,
                         const void *local,
                         size_t len,
                         udma_route to);

// A put, and after its last byte a signal. An empty put still signals.
UDMA_CALL
udma_result udma_put_signal(udma_rma *rma,
                            void *remote,
                            const void *local,
                            size_t len,
                            const udma_signal *signal,
                            udma_route to);

// Starts a put with a signal.
UDMA_CALL
udma_result udma_put_signal_nbi(udma_rma *rma,
                                void *remote,
                                const void *local,
                                size_t len,
                                const udma_signal *signal,
                                udma_route to);

// Copies `len` bytes from a PE's copy of `remote` to `local`, which is any memory.
UDMA_CALL
udma_result udma_get(udma_rma *rma,
                     void *local,
                     const void *remote,
                     size_t len,
                     udma_route from);

// Starts a get, whose data has arrived after udma_quiet().
UDMA_CALL
udma_result udma_get_nbi(udma_rma *rma,
                         void *local,
                         const void *remote,
                         size_t len,
                         udma_route from);

// A put that combines `count` elements of a udma_type into `remote` by a udma_reduce_op, each
// element atomically.
UDMA_CALL
udma_result udma_reduce(udma_rma *rma,
                        void *remote,
                        const void *local,
                        size_t count,
                        uint32_t type,
                        uint32_t op,
                        udma_route to);

// Starts a reduce, with a signal after it unless `signal` is null.
UDMA_CALL
udma_result udma_reduce_nbi(udma_rma *rma,
                            void *remote,
                            const void *local,
                            size_t count,
                            uint32_t type,
                            uint32_t op,
                            const udma_signal *signal,
                            udma_route to);

// Starts a get that combines a PE's copy of `remote` into `local`.
UDMA_CALL
udma_result udma_get_reduce_nbi(udma_rma *rma,
                                void *local,
                                const void *remote,
                                size_t count,
                                uint32_t type,
                                uint32_t op,
                                udma_route from);

// Runs an atomic on a PE's copy of `word`, and gives the old value.
UDMA_CALL
udma_result udma_atomic_fetch(udma_rma *rma,
                              void *word,
                              const udma_amo *amo,
                              udma_route at,
                              udma_value *out);

// Starts an atomic whose old value is not wanted. It is complete after udma_quiet().
UDMA_CALL
udma_result udma_atomic_update(udma_rma *rma,
                               void *word,
                               const udma_amo *amo,
                               udma_route at);

// Starts an atomic, whose old value udma_atomic_claim() gives. Any number may be in flight.
UDMA_CALL
udma_result udma_atomic_fetch_nbi(udma_rma *rma,
                                  void *word,
                                  const udma_amo *amo,
                                  udma_route at,
                                  udma_pending *out);

// Starts an atomic, whose old value is in `local` after udma_quiet(). One that the device cannot
// do in one request blocks instead.
UDMA_CALL
udma_result udma_atomic_fetch_into_nbi(udma_rma *rma,
                                       void *local,
                                       void *word,
                                       const udma_amo *amo,
                                       udma_route at);

// udma_atomic_fetch() of UDMA_AMO_ADD on 64 bits.
UDMA_CALL
udma_result udma_fetch_add(udma_rma *rma,
                           uint64_t *word,
                           uint64_t value,
                           udma_route at,
                           uint64_t *out);

// udma_atomic_fetch() of UDMA_AMO_COMPARE_SWAP on 64 bits.
UDMA_CALL
udma_result udma_compare_swap(udma_rma *rma,
                              uint64_t *word,
                              uint64_t expected,
                              uint64_t value,
                              udma_route at,
                              uint64_t *out);

// Whether an atomic has ended, so that claiming it will not wait.
UDMA_CALL udma_result udma_atomic_is_done(udma_rma *rma, udma_pending *pending, bool *out);

// Waits for an atomic, ends `pending`, and gives the word's old value.
UDMA_CALL udma_result udma_atomic_claim(udma_rma *rma, udma_pending *pending, udma_value *out);

// Allocates a zeroed buffer, aligned to 64 bytes, for the contexts on `device`.
UDMA_CALL udma_result udma_buffer_create(const udma_device *device, size_t len, udma_buffer **out);

// The address of a buffer that is not in flight. It never changes.
UDMA_CALL udma_result udma_buffer_data(udma_buffer *buffer, void **out);

// Starts a put of a whole buffer.
UDMA_CALL
udma_result udma_put_buffer(udma_rma *rma,
                            void *remote,
                            udma_buffer *buffer,
                            udma_route to);

// Starts a get into a whole buffer.
UDMA_CALL
udma_result udma_get_buffer(udma_rma *rma,
                            udma_buffer *buffer,
                            const void *remote,
                            udma_route from);

// Whether a buffer's transfer has ended, so that udma_buffer_wait() will not block.
UDMA_CALL udma_result udma_buffer_is_done(udma_rma *rma, const udma_buffer *buffer, bool *out);

// Waits for a buffer's transfer, on the context that started it. After a failure the buffer is
// usable only if udma_buffer_data() succeeds.
UDMA_CALL udma_result udma_buffer_wait(udma_rma *rma, udma_buffer *buffer);

// Ends a buffer. If it is in flight, its memory is freed when its context ends.
UDMA_CALL udma_result udma_buffer_destroy(udma_buffer *buffer);

// Orders this context's earlier operations on each PE before its later ones on that PE. Without it
// operations are unordered, as on hardware.
UDMA_CALL udma_result udma_fence(udma_rma *rma);

// Waits until all of this context's operations are complete and visible at their targets.
//
// It returns the first failure since the last quiet. Operations that followed a failed one on its
// route were dropped; the route takes new ones once this has returned.
UDMA_CALL udma_result udma_quiet(udma_rma *rma);

// udma_quiet() for the operations on one PE.
UDMA_CALL udma_result udma_quiet_pe(udma_rma *rma, size_t pe);

// Completes this context's operations, then waits for every rank to do the same. This is
// collective.
UDMA_CALL udma_result udma_barrier(udma_rma *rma);

// Waits for every rank, without completing any operation. This is collective.
UDMA_CALL udma_result udma_sync(udma_rma *rma);

// Starts a batch, or ends it and rings one doorbell for each queue that it posted to. A call
// within it that has to wait rings earlier.
UDMA_CALL udma_result udma_hold(udma_rma *rma, bool held);

// Moves on what cannot move by itself: a batch's doorbells, and atomics that are loops. Waits and
// tests do this; so should any other loop that waits for a peer.
UDMA_CALL udma_result udma_progress(udma_rma *rma);

// A put of evenly spaced blocks. Blocks that overlap at their destination land in any order.
UDMA_CALL
udma_result udma_put_strided(udma_rma *rma,
                             void *remote,
                             const void *local,
                             const udma_strides *strides,
                             udma_route to);

// A get of evenly spaced blocks.
UDMA_CALL
udma_result udma_get_strided(udma_rma *rma,
                             void *local,
                             const void *remote,
                             const udma_strides *strides,
                             udma_route from);

// A put of `count` rows of `row_len` bytes: row `i` of `local` goes to row `indices[i]` of `remote`.
UDMA_CALL
udma_result udma_put_indexed(udma_rma *rma,
                             void *remote,
                             const void *local,
                             size_t row_len,
                             const size_t *indices,
                             size_t count,
                             udma_route to);

// A get of `count` rows of `row_len` bytes: row `i` of `local` comes from row `indices[i]` of
// `remote`.
UDMA_CALL
udma_result udma_get_indexed(udma_rma *rma,
                             void *local,
                             const void *remote,
                             size_t row_len,
                             const size_t *indices,
                             size_t count,
                             udma_route from);

// Starts a put that is spread over `count` routes to one PE, such as those of udma_routes(), to
// add up the bandwidth of their links.
UDMA_CALL
udma_result udma_put_striped_nbi(udma_rma *rma,
                                 void *remote,
                                 const void *local,
                                 size_t len,
                                 const udma_route *routes,
                                 size_t count);

// Starts a get that is spread over `count` routes to one PE.
UDMA_CALL
udma_result udma_get_striped_nbi(udma_rma *rma,
                                 void *local,
                                 const void *remote,
                                 size_t len,
                                 const udma_route *routes,
                                 size_t count);

// Waits until this rank's `word` meets the condition, and gives the value that did. What its writer
// ordered before it can then be read.
//
// A wait spins, then yields, then sleeps. It fails if an operation of this context has failed, a
// rank has died, every other rank has left, or the context's time-out passes.
UDMA_CALL
udma_result udma_wait_until(udma_rma *rma,
                            const void *word,
                            udma_condition condition,
                            udma_value *out);

// Waits until any of `count` words meets the condition, and gives the index of the first that does.
UDMA_CALL
udma_result udma_wait_any(udma_rma *rma,
                          const void *words,
                          size_t count,
                          udma_condition condition,
                          size_t *out);

// Waits until each of `count` words has been seen to meet the condition.
UDMA_CALL
udma_result udma_wait_all(udma_rma *rma,
                          const void *words,
                          size_t count,
                          udma_condition condition);

// Whether `word` meets the condition now.
UDMA_CALL
udma_result udma_test(udma_rma *rma,
                      const void *word,
                      udma_condition condition,
                      bool *out);

// The index of the first of `count` words that meets the condition now, or `count` if none does.
UDMA_CALL
udma_result udma_test_any(udma_rma *rma,
                          const void *words,
                          size_t count,
                          udma_condition condition,
                          size_t *out);

// Whether all of `count` words meet the condition now.
UDMA_CALL
udma_result udma_test_all(udma_rma *rma,
                          const void *words,
                          size_t count,
                          udma_condition condition,
                          bool *out);

// Waits until `look` returns true for `user`, which may be null. Unless `pe` is UDMA_ANY_PE, only
// that PE will write what is awaited, so the wait fails as soon as it has left.
UDMA_CALL udma_result udma_wait_for(udma_rma *rma, size_t pe, udma_look_fn look, void *user);

// Allocates a zeroed, page-aligned segment. Pages cost memory only once they are touched.
UDMA_CALL
udma_result udma_segment_allocate(const udma_device *device,
                                  size_t len,
                                  udma_access access,
                                  udma_segment **out);

// Registers any memory where it is. It must stay readable and writable until it is released. On a
// software device peers reach it much more slowly than an allocated segment.
UDMA_CALL
udma_result udma_segment_register(const udma_device *device,
                                  void *data,
                                  size_t len,
                                  udma_access access,
                                  udma_segment **out);

// Registers whole pages where they are, and lets peers reach them as fast as an allocated segment.
// They must be private and not executable, and nothing may write them during this call or their
// release.
UDMA_CALL
udma_result udma_segment_adopt(const udma_device *device,
                               void *pages,
                               size_t len,
                               udma_access access,
                               udma_segment **out);

// The address of a segment's first byte.
UDMA_CALL udma_result udma_segment_data(const udma_segment *segment, void **out);

// A segment's descriptor.
UDMA_CALL udma_result udma_segment_descriptor(const udma_segment *segment, udma_descriptor *out);

// Ends a segment, and peers' access to it. If this fails, the device may still use the memory.
UDMA_CALL udma_result udma_segment_release(udma_segment *segment);

// Reads the vendor's rootinfo file, and the topology file that it names. Rank `r` of `size` is on
// the device whose `device_id` is `devices[r]`. If `size` is 0 there is a rank on every device, in
// order of id.
UDMA_CALL
udma_result udma_topology_from_rootinfo(const char *path,
                                        const uint32_t *devices,
                                        size_t size,
                                        udma_topology **out);

// A topology of `size` ranks, in which `ports[a * size + b]` is the port of `a` on its link to `b`.
UDMA_CALL
udma_result udma_topology_from_ports(const udma_eid *ports,
                                     size_t size,
                                     udma_topology **out);

// Ends a topology's handle.
UDMA_CALL udma_result udma_topology_destroy(udma_topology *topology);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* UDMA_H */
