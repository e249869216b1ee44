// Two ranks on named ports export their tables, and drive them again through the images.
#include "check.h"

// The start of the vendor's aclshmemi_aiv_udma_info_t.
struct info {
    uint32_t qp_num;
    uint64_t arrays[5];
};

static udma_rma *start(void)
{
    const udma_eid ports[] = {{0, 0}, {0xa1, 0}, {0xb0, 0}, {0, 0}};
    udma_rma_config config = udma_rma_config_default();
    udma_topology *topology;
    udma_rma *rma;
    FAILS(UDMA_ERR_INVALID, "absent.json",
          udma_topology_from_rootinfo("absent.json", NULL, 0, &topology));
    OK(udma_topology_from_ports(ports, 2, &topology));
    config.topology = topology;
    OK(udma_rma_from_env(&config, &rma));
    OK(udma_topology_destroy(topology));
    return rma;
}

static void write_through(const udma_device_meta *meta, uint64_t offset, uint64_t value)
{
    udma_attached *attached;
    udma_queue *queue;
    udma_remote *heap;
    udma_completion done;
    udma_route me = meta->rank_id, other = 1 - me;
    OK(udma_attach(meta, udma_own_table_kind(), NULL, UDMA_FOREVER, &attached));
    FAILS(UDMA_ERR_INVALID, "this rank", udma_attached_take(attached, me, &queue, &heap));
    FAILS(UDMA_ERR_RANGE, "PE 2", udma_attached_take(attached, 2, &queue, &heap));
    OK(udma_attached_take(attached, other, &queue, &heap));
    FAILS(UDMA_ERR_INVALID, "taken", udma_attached_take(attached, other, &queue, &heap));
    OK(udma_detach(attached));

    udma_request write = {.opcode = UDMA_OP_WRITE,
                          .flags = UDMA_INLINE,
                          .data = &value,
                          .len = sizeof value,
                          .remote = heap,
                          .offset = offset};
    OK(udma_queue_post(queue, &write));
    OK(udma_queue_wait(queue, UDMA_FOREVER, &done));
    OK(udma_status_check(done.status));
    OK(udma_queue_destroy(queue));
    OK(udma_remote_close(heap));
}

int main(void)
{
    udma_rma *rma = start();
    udma_exported *exported;
    udma_exported_info about;
    udma_device_meta meta;
    size_t me, size;
    void *memory;
    OK(udma_rma_rank(rma, &me, &size));
    OK(udma_alloc(rma, 16, &memory));
    OK(udma_export(rma, &exported));
    OK(udma_exported_query(exported, &about));

    size_t len = about.image_len;
    struct info *image = malloc(len);
    uint64_t base = (uintptr_t)image;
    FAILS(UDMA_ERR_RANGE, "image_len",
          udma_exported_write(exported, image, len - 1, base, false, &meta));
    OK(udma_exported_write(exported, image, len, base, false, &meta));
    CHECK(meta.rank_id == me && meta.rank_size == 2 && meta.qp_info_address == base);
    CHECK(image->qp_num == 1 && image->arrays[0] == base + sizeof *image);
    // An image ends in its entries' EIDs, one of which is the other rank's port.
    const udma_eid *end = (const udma_eid *)((const char *)image + len);
    bool is_relay = udma_own_table_kind() == UDMA_TABLE_RELAY;
    CHECK(me == 0 ? end[is_relay ? -2 : -1].low == 0xb0 : end[is_relay ? -3 : -2].low == 0xa1);
    OK(udma_image_check(&meta, udma_own_table_kind(), image, len));
    FAILS(UDMA_ERR_INVALID, "malformed", udma_image_check(&meta, udma_own_table_kind(), image, 60));

    // The second time goes on from the counters that the first wrote back.
    uint64_t *words = memory, offset = (uintptr_t)memory - about.heap;
    write_through(&meta, offset, 10 + me);
    write_through(&meta, offset + 8, 20 + me);
    OK(udma_barrier(rma));
    CHECK(words[0] == 11 - me && words[1] == 21 - me);

    OK(udma_exported_destroy(exported));
    OK(udma_rma_finish(rma));
    free(image);
    return 0;
}
