/* Shuffles, ldmatrix and mma, with the fragment layouts of the PTX manual. */
#include "base/types.h"
#include "block.h"

float emulated_from_half(unsigned short bits) {
    return nb_float_from_half(bits);
}

unsigned short emulated_to_half(float value) {
    return nb_half_from_float(value);
}

unsigned short emulated_to_bfloat(float value) {
    return nb_bfloat_from_float(value);
}

static void shuffle(emulated_lane *const *lanes) {
    for (int i = 0; i < WARP_SIZE; i++) {
        if (!lanes[i])
            continue;
        const emulated_lane *source = lanes[lanes[i]->source];
        lanes[i]->result = source ? source->value : UINT64_MAX;
    }
}

static void ballot(emulated_lane *const *lanes) {
    unsigned votes = 0;
    for (int i = 0; i < WARP_SIZE; i++)
        if (lanes[i] && lanes[i]->value)
            votes |= 1U << i;
    for (int i = 0; i < WARP_SIZE; i++)
        if (lanes[i])
            lanes[i]->result = votes;
}

/* Lane 4r + c receives elements 2c and 2c + 1 of row r of each matrix, or of its transpose. */
static void load_matrices(emulated_lane *const *lanes, bool transposed) {
    uint16_t matrices[4][8][8];
    for (int i = 0; i < WARP_SIZE; i++) {
        block_check_shared(lanes[i]->row, 16);
        memcpy(matrices[i / 8][i % 8], lanes[i]->row, 16);
    }
    for (int i = 0; i < WARP_SIZE; i++) {
        int row = i / 4, column = i % 4 * 2;
        for (int m = 0; m < 4; m++) {
            unsigned low = transposed ? matrices[m][column][row] : matrices[m][row][column];
            unsigned high =
                transposed ? matrices[m][column + 1][row] : matrices[m][row][column + 1];
            lanes[i]->words[m] = low | high << 16;
        }
    }
}

/* Lane 4g + t holds words t and t + 4 of A's rows g and g + 8 and of B's column g. Hopper and
 * 10.x have no such instruction for float8, and multiply it as float16, with whole sums. */
static void multiply_tiles(emulated_lane *const *lanes, tile_type type) {
    int capability = running.launch->capability;
    if (type == TILE_FLOAT8)
        block_require(89, "mma of FP8");
    if (type == TILE_BFLOAT || type == TILE_TF32)
        block_require(80, type == TILE_TF32 ? "mma of TF32" : "mma of BF16");
    tile_row a[16], b[8];
    tile_sums sums;
    for (int i = 0; i < WARP_SIZE; i++) {
        for (int w = 0; w < 4; w++)
            a[i / 4 + w % 2 * 8].words[i % 4 + w / 2 * 4] = lanes[i]->words[w];
        for (int w = 0; w < 2; w++)
            b[i / 4].words[i % 4 + w * 4] = lanes[i]->words[4 + w];
        tiles_take_registers(&sums, i, lanes[i]->sums);
    }
    tiles_multiply(type, type == TILE_FLOAT8 && (capability < 90 || capability >= 110), a, b, &sums,
                   1);
    for (int i = 0; i < WARP_SIZE; i++)
        tiles_give_registers(&sums, i, lanes[i]->sums);
}

void warp_run(emulated_operation operation, emulated_lane *const lanes[WARP_SIZE]) {
    for (int i = 0; i < WARP_SIZE && operation >= EMULATED_LOAD; i++)
        if (!lanes[i])
            block_fault("ldmatrix, mma and wgmma need all 32 lanes");
    switch (operation) {
    case EMULATED_SYNC: break;
    case EMULATED_SHUFFLE: shuffle(lanes); break;
    case EMULATED_BALLOT: ballot(lanes); break;
    case EMULATED_LOAD: load_matrices(lanes, false); break;
    case EMULATED_LOAD_TRANSPOSED: load_matrices(lanes, true); break;
    case EMULATED_MULTIPLY_HALF: multiply_tiles(lanes, TILE_HALF); break;
    case EMULATED_MULTIPLY_BFLOAT: multiply_tiles(lanes, TILE_BFLOAT); break;
    case EMULATED_MULTIPLY_TF32: multiply_tiles(lanes, TILE_TF32); break;
    case EMULATED_MULTIPLY_FLOAT8: multiply_tiles(lanes, TILE_FLOAT8); break;
    case EMULATED_MULTIPLY_INT8: multiply_tiles(lanes, TILE_INT8); break;
    case EMULATED_WARPGROUP: warpgroup_run(lanes); break;
    }
}
