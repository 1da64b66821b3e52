/* A second opinion on traces, from Intel's libipt.
 *
 *   libipt packets TRACE              decodes the packets; prints their number and the nanoseconds taken
 *   libipt blocks TRACE SECTION...    likewise the instructions, with the block decoder
 *   libipt addresses TRACE SECTION... writes the address of each instruction, as 8 bytes
 *
 * A SECTION is four arguments: FILE OFFSET SIZE ADDRESS. Any error in the trace is fatal.
 */
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int check(int status) {
    if (status < 0 && status != -pte_eos) {
        fprintf(stderr, "libipt: %s\n", pt_errstr(pt_errcode(status)));
        exit(1);
    }
    return status;
}

static uint64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000000ull + t.tv_nsec;
}

/* Sections go through a section cache, without which libipt would keep no blocks for long. */
static void add_sections(struct pt_image *image, char **args) {
    struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
    check(pt_iscache_set_limit(cache, UINT64_MAX));
    for (; *args; args += 4) {
        int id = pt_iscache_add_file(cache, args[0], strtoull(args[1], NULL, 0), strtoull(args[2], NULL, 0),
                                     strtoull(args[3], NULL, 0));
        check(pt_image_add_cached(image, cache, check(id), NULL));
    }
}

static uint64_t packets(struct pt_config *config) {
    struct pt_packet_decoder *decoder = pt_pkt_alloc_decoder(config);
    struct pt_packet packet;
    uint64_t count = 0;
    check(pt_pkt_sync_forward(decoder));
    while (check(pt_pkt_next(decoder, &packet, sizeof packet)) >= 0)
        count++;
    return count;
}

static uint64_t blocks(struct pt_config *config, char **sections) {
    struct pt_block_decoder *decoder = pt_blk_alloc_decoder(config);
    struct pt_event event;
    struct pt_block block;
    uint64_t count = 0;
    add_sections(pt_blk_get_image(decoder), sections);
    for (int status = pt_blk_sync_forward(decoder); check(status) >= 0;) {
        if (status & pts_event_pending) {
            status = pt_blk_event(decoder, &event, sizeof event);
            continue;
        }
        block.ninsn = 0;
        status = pt_blk_next(decoder, &block, sizeof block);
        count += block.ninsn;
    }
    return count;
}

static void addresses(struct pt_config *config, char **sections) {
    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(config);
    struct pt_event event;
    struct pt_insn insn;
    add_sections(pt_insn_get_image(decoder), sections);
    for (int status = pt_insn_sync_forward(decoder); check(status) >= 0;) {
        if (status & pts_event_pending) {
            status = pt_insn_event(decoder, &event, sizeof event);
            continue;
        }
        insn.iclass = ptic_error;
        status = pt_insn_next(decoder, &insn, sizeof insn);
        if (insn.iclass != ptic_error)
            fwrite_unlocked(&insn.ip, sizeof insn.ip, 1, stdout);
    }
}

int main(int argc, char **argv) {
    FILE *file = argc >= 3 && (argc - 3) % 4 == 0 ? fopen(argv[2], "rb") : NULL;
    if (!file || fseek(file, 0, SEEK_END))
        return 2;
    size_t size = ftell(file);
    struct pt_config config;
    pt_config_init(&config);
    config.begin = malloc(size);
    config.end = config.begin + size;
    rewind(file);
    if (fread(config.begin, 1, size, file) != size)
        return 2;
    if (!strcmp(argv[1], "addresses")) {
        addresses(&config, argv + 3);
        return 0;
    }
    uint64_t start = now();
    uint64_t count = strcmp(argv[1], "packets") ? blocks(&config, argv + 3) : packets(&config);
    printf("%" PRIu64 " %" PRIu64 "\n", count, now() - start);
    return 0;
}
