/*
 * UCX's UCP interface, behind pair.h. It maps memory that it has allocated into the peer, and
 * messages are active messages, which need no matching.
 */
#define _GNU_SOURCE
#include <ucp/api/ucp.h>

#include "pair.h"

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static ucp_mem_h registration;
static ucp_rkey_h remote_key;
static uint64_t remote_base;
static size_t pending, arrived, taken;
static _Alignas(SLOT_ALIGN) uint8_t inbox[RECEIVES][MAX_MESSAGE + SLOT_ALIGN];

static void check(ucs_status_t status, const char *call)
{
    if (status != UCS_OK)
        errx(1, "rank %d: %s: %s", rank, call, ucs_status_string(status));
}
#define CHECK(call) check(call, #call)

static void on_completion(void *request, ucs_status_t status, void *unused)
{
    (void)unused;
    check(status, "a request");
    ucp_request_free(request);
    pending--;
}

static const ucp_request_param_t COUNTED = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK,
                                            .cb.send = on_completion};

/* Counts a request, unless it completed at once. */
static void track(ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_ERR(request))
        check(UCS_PTR_STATUS(request), NAMES[op]);
    pending += request != NULL;
}

static void progress(void)
{
    ucp_worker_progress(worker);
}

static void finish(void)
{
    for (; pending > 0; idle())
        progress();
}

static bool has(enum op wanted)
{
    return wanted != REDUCE;
}

static ucs_status_t on_message(void *unused, const void *header, size_t header_len, void *bytes,
                               size_t len, const ucp_am_recv_param_t *how)
{
    (void)unused, (void)header, (void)header_len, (void)how;
    memcpy(inbox[arrived++ % RECEIVES], bytes, len);
    return UCS_OK;
}

static void open_endpoint(struct card *mine)
{
    ucp_params_t needs = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                          .features = UCP_FEATURE_RMA | UCP_FEATURE_AMO64 | UCP_FEATURE_AM};
    CHECK(ucp_init(&needs, NULL, &context));
    /* One thread, so that it takes no locks. */
    ucp_worker_params_t threads = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SINGLE};
    CHECK(ucp_worker_create(context, &threads, &worker));
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB,
        .cb = on_message};
    CHECK(ucp_worker_set_am_recv_handler(worker, &handler));
    ucp_worker_attr_t found = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    CHECK(ucp_worker_query(worker, &found));
    if (found.address_length > sizeof mine->address)
        errx(1, "an address of %zu bytes does not fit a card", found.address_length);
    memcpy(mine->address, found.address, found.address_length);
}

static void connect_to(const struct card *theirs)
{
    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = (const ucp_address_t *)theirs->address};
    CHECK(ucp_ep_create(worker, &to, &ep));
    CHECK(ucp_ep_rkey_unpack(ep, theirs->key, &remote_key));
    remote_base = theirs->base;
}

static void close_endpoint(void)
{
    ucp_rkey_destroy(remote_key);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
}

static uint8_t *expose(uint8_t *own, size_t len, struct card *mine)
{
    ucp_mem_map_params_t what = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                               UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                               UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                 .address = own,
                                 .length = len,
                                 .flags = own ? 0 : UCP_MEM_MAP_ALLOCATE};
    CHECK(ucp_mem_map(context, &what, &registration));
    ucp_mem_attr_t found = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    CHECK(ucp_mem_query(registration, &found));
    void *key;
    size_t key_len;
    CHECK(ucp_rkey_pack(context, registration, &key, &key_len));
    if (key_len > sizeof mine->key)
        errx(1, "a key of %zu bytes does not fit a card", key_len);
    memcpy(mine->key, key, key_len);
    ucp_rkey_buffer_release(key);
    mine->base = (uintptr_t)found.address;
    return found.address;
}

static void withdraw(void)
{
    CHECK(ucp_mem_unmap(context, registration));
}

static void start(uint8_t *near, size_t far, const uint64_t *turn, bool is_last)
{
    static const uint64_t one = 1;
    uint64_t addr = remote_base + far;
    if (op == PUT) {
        track(ucp_put_nbx(ep, near, shape.size, addr, remote_key, &COUNTED));
        if (is_last)
            track(ucp_worker_flush_nbx(worker, &COUNTED));
    } else if (op == GET) {
        track(ucp_get_nbx(ep, near, shape.size, addr, remote_key, &COUNTED));
    } else {
        ucp_request_param_t how = COUNTED;
        how.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
        how.datatype = ucp_dt_make_contig(WORD);
        /* A swap takes its new value from where it leaves the old one. */
        how.reply_buffer = memcpy(near, &(uint64_t){*turn + 1}, WORD);
        track(ucp_atomic_op_nbx(ep, op == FETCH_ADD ? UCP_ATOMIC_OP_ADD : UCP_ATOMIC_OP_CSWAP,
                                op == FETCH_ADD ? &one : turn, 1, addr, remote_key, &how));
    }
}

static void send_messages(const uint8_t *first, size_t len, size_t count)
{
    ucp_request_param_t how = COUNTED;
    how.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    how.flags = UCP_AM_SEND_FLAG_EAGER;
    for (const uint8_t *bytes = first; count-- > 0; bytes += stride(shape))
        track(ucp_am_send_nbx(ep, 0, NULL, 0, bytes, len, &how));
    finish();
}

static const uint8_t *receive_message(void)
{
    for (; taken == arrived; idle())
        progress();
    return inbox[taken++ % RECEIVES];
}
