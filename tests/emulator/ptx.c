/* The inline PTX of a kernel's text: Hopper's instructions, and arithmetic on pairs. A statement is
 * decoded when it first runs. One that is not known here is a fault, which names it. */
#include "base/types.h"
#include "block.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 128 + 7, NAME_SIZE = 96 };

typedef struct argument {
    enum { NUMBER, OPERAND, PREDICATE } kind;
    long value;
} argument;

typedef struct emulated_statement {
    void (*run)(const struct emulated_statement *self, const emulated_operand *operands);
    char name[NAME_SIZE];
    argument arguments[MOST_ARGUMENTS];
    int count;
    int capability; /* the least that has it */
    bool predicate;
    warpgroup_request request;
} statement;

static emulated_operand value_of(const statement *self, const emulated_operand *operands, int i) {
    const argument *given = &self->arguments[i];
    return given->kind == OPERAND ? operands[given->value]
                                  : (emulated_operand){.bits = (uint64_t)given->value};
}

/* ---- Running ---- */

/* For instructions that are ".aligned". */
static void converge(void) {
    emulated_converge(&(emulated_lane){.operation = EMULATED_SYNC, .mask = ~0U});
}

static void arrive(const statement *self, const emulated_operand *operands) {
    (void)operands;
    converge();
    cluster_arrive(!strstr(self->name, ".relaxed"));
}

static void await(const statement *self, const emulated_operand *operands) {
    (void)self, (void)operands;
    converge();
    cluster_wait();
}

static void map_address(const statement *self, const emulated_operand *operands) {
    *(unsigned *)value_of(self, operands, 0).place = cluster_map_address(
        (unsigned)value_of(self, operands, 1).bits, (unsigned)value_of(self, operands, 2).bits);
}

static void store(const statement *self, const emulated_operand *operands) {
    unsigned words[4];
    for (int i = 0; i < 4; i++)
        words[i] = (unsigned)value_of(self, operands, 1 + i).bits;
    cluster_store((unsigned)value_of(self, operands, 0).bits, words, sizeof words);
}

static void fence_proxy(const statement *self, const emulated_operand *operands) {
    (void)self, (void)operands;
    running.block->is_publishing = true;
    thread_yield(READY);
}

static void wgmma(const statement *self, const emulated_operand *operands) {
    warpgroup_request request = self->request;
    emulated_lane lane = {.operation = EMULATED_WARPGROUP, .mask = ~0U, .row = &request};
    if (running.launch->capability != 90)
        block_fault("wgmma is only in compute capability 9.0");
    if (request.kind == WARPGROUP_WAIT)
        request.pending = (int)value_of(self, operands, 0).bits;
    if (request.kind == WARPGROUP_MULTIPLY) {
        int registers = request.columns / 2;
        lane.sums = value_of(self, operands, 0).place;
        for (int i = 1; i < registers; i++)
            if (value_of(self, operands, i).place != (float *)lane.sums + i)
                block_fault("wgmma is emulated only with accumulators that are an array, in order");
        request.a = value_of(self, operands, registers).bits;
        request.b = value_of(self, operands, registers + 1).bits;
    }
    emulated_converge(&lane);
}

/* Each bit of the result is that bit of the table which the three operands' bits number. */
static void look_up_bits(const statement *self, const emulated_operand *operands) {
    unsigned table = (unsigned)value_of(self, operands, 4).bits, result = 0;
    unsigned a = (unsigned)value_of(self, operands, 1).bits,
             b = (unsigned)value_of(self, operands, 2).bits,
             c = (unsigned)value_of(self, operands, 3).bits;
    for (unsigned row = 0; row < 8; row++)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    *(unsigned *)value_of(self, operands, 0).place = result;
}

static void multiply_add_pairs(const statement *self, const emulated_operand *operands) {
    bool is_bfloat = strstr(self->name, "bf16");
    unsigned result = 0;
    for (int shift = 0; shift < 32; shift += 16) {
        float terms[3];
        for (int i = 0; i < 3; i++) {
            uint16_t bits = (uint16_t)(value_of(self, operands, 1 + i).bits >> shift);
            terms[i] = is_bfloat ? nb_float_from_bfloat(bits) : nb_float_from_half(bits);
        }
        float sum = fmaf(terms[0], terms[1], terms[2]);
        result |= (unsigned)(is_bfloat ? nb_bfloat_from_float(sum) : nb_half_from_float(sum))
                  << shift;
    }
    *(unsigned *)value_of(self, operands, 0).place = result;
}

/* ---- Decoding ---- */

static const struct {
    const char *name;
    int count;
    void (*run)(const statement *self, const emulated_operand *operands);
    warpgroup_request request;
    int capability; /* 0 for 9.0 */
} known[] = {{"lop3.b32", 5, look_up_bits, .capability = 50},
             {"fma.rn.f16x2", 4, multiply_add_pairs, .capability = 53},
             {"fma.rn.bf16x2", 4, multiply_add_pairs, .capability = 80},
             {"barrier.cluster.arrive.release.aligned", 0, .run = arrive},
             {"barrier.cluster.arrive.relaxed.aligned", 0, .run = arrive},
             {"barrier.cluster.wait.acquire.aligned", 0, .run = await},
             {"mapa.shared::cluster.u32", 3, .run = map_address},
             {"st.shared::cluster.v4.f32", 5, .run = store},
             {"fence.proxy.async.shared::cta", 0, .run = fence_proxy},
             {"wgmma.fence.sync.aligned", 0, wgmma, .request = {.kind = WARPGROUP_FENCE}},
             {"wgmma.commit_group.sync.aligned", 0, wgmma, .request = {.kind = WARPGROUP_COMMIT}},
             {"wgmma.wait_group.sync.aligned", 1, wgmma, .request = {.kind = WARPGROUP_WAIT}}};

/* After the descriptors, the options say whether to add to the sums, how to scale A and B, and
 * whether they are transposed. Only adding, with neither negated nor transposed, is emulated. */
static bool decode_product(statement *self) {
    static const struct {
        const char *suffix;
        int options;
    } types[] = {[TILE_HALF] = {"k16.f32.f16.f16", 5},
                 [TILE_BFLOAT] = {"k16.f32.bf16.bf16", 5},
                 [TILE_TF32] = {"k8.f32.tf32.tf32", 3},
                 [TILE_FLOAT8] = {"k32.f32.e4m3.e4m3", 3},
                 [TILE_INT8] = {"k32.s32.s8.s8", 1}};
    static const char prefix[] = "wgmma.mma_async.sync.aligned.m64n";
    if (strncmp(self->name, prefix, strlen(prefix)) != 0)
        return false;
    char *suffix;
    int columns = (int)strtol(self->name + strlen(prefix), &suffix, 10), type = 0;
    while (strcmp(suffix, types[type].suffix) != 0)
        if (++type > TILE_INT8)
            return false;
    if (columns < 8 || columns > 256 || columns % (type == TILE_INT8 && columns > 32 ? 16 : 8) ||
        self->count != columns / 2 + 2 + types[type].options)
        return false;
    const argument *options = &self->arguments[columns / 2 + 2];
    if (options[0].kind != PREDICATE || !self->predicate)
        return false;
    for (int i = 1; i < types[type].options; i++)
        if (options[i].kind != NUMBER || options[i].value != (i < 3))
            return false;
    self->run = wgmma;
    self->request =
        (warpgroup_request){.kind = WARPGROUP_MULTIPLY, .type = type, .columns = columns};
    return true;
}

/* Reads one instruction's name and arguments, and returns what follows its semicolon. */
static const char *read_instruction(statement *self, const char *text, int operand_count) {
    static const char separators[] = " \t\n,{}[]";
    text += strspn(text, separators);
    int length = (int)strcspn(text, " \t\n;");
    (void)snprintf(self->name, sizeof self->name, "%.*s", length, text);
    self->count = 0;
    for (text += length; *(text += strspn(text, separators)) && *text != ';';) {
        char *end;
        argument read = {*text == '%' ? OPERAND : NUMBER, strtol(text + (*text == '%'), &end, 0)};
        length = (int)strcspn(text, " \t\n,{}[];");
        if (length == 1 && *text == 'p')
            read.kind = PREDICATE;
        else if (strcmp(self->name, ".reg") != 0 && end != text + length)
            block_fault("\"%.*s\" is not emulated as an argument of %s", length, text, self->name);
        if (self->count == MOST_ARGUMENTS || (read.kind == OPERAND && read.value >= operand_count))
            block_fault("%s has more arguments than it can, or than it is given", self->name);
        self->arguments[self->count++] = read;
        text += length;
    }
    return text + (*text == ';');
}

/* A statement is one instruction. Before it, two numbers may be compared into the predicate p. */
static const statement *decode(const char *text, int operand_count) {
    statement *self = runtime_allocate(sizeof *self);
    const argument *arguments = self->arguments;
    for (bool is_preamble = true; is_preamble;) {
        text = read_instruction(self, text, operand_count);
        bool compares = !strcmp(self->name, "setp.eq.b32") && self->count == 3 &&
                        arguments[1].kind == NUMBER && arguments[2].kind == NUMBER;
        if (compares)
            self->predicate = arguments[1].value == arguments[2].value;
        is_preamble = compares || !strcmp(self->name, ".reg");
    }
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(self->name, known[i].name) && self->count == known[i].count) {
            self->run = known[i].run;
            self->request = known[i].request;
            self->capability = known[i].capability;
        }
    if ((!self->run && !decode_product(self)) || text[strspn(text, " \t\n}")])
        block_fault("%s is not emulated, or not in this form", self->name);
    return self;
}

void emulated_run_ptx(const statement **decoded, const char *text, const emulated_operand *operands,
                      int count) {
    if (!*decoded)
        *decoded = decode(text, count);
    block_require((*decoded)->capability ? (*decoded)->capability : 90, (*decoded)->name);
    (*decoded)->run(*decoded, operands);
}
