#include "ir/opcode.h"
#include <math.h>

static const struct opcode_facts {
    const char *name;
    int arity;
    nb_domain domain;
} opcodes[NB_OPCODE_END] = {{"none", 0, NB_ON_ANY},
#define X(NAME, name, number, operands, domain) [number] = {#name, operands, domain},
                            NB_OPCODES(X)
#undef X
};

static const struct opcode_facts *facts(nb_opcode code) {
    return &opcodes[(unsigned)code < NB_OPCODE_END ? code : NB_NO_OPCODE];
}

const char *nb_opcode_name(nb_opcode code) {
    return facts(code)->name;
}

int nb_opcode_arity(nb_opcode code) {
    return facts(code)->arity;
}

bool nb_opcode_accepts(nb_opcode code, nb_type type) {
    bool shifts = code == NB_SHIFT_LEFT || code == NB_SHIFT_RIGHT;
    switch (facts(code)->domain) {
    case NB_ON_NUMBERS: return nb_type_is_float(type) || nb_type_is_integer(type);
    case NB_ON_FLOATS: return nb_type_is_float(type);
    case NB_ON_FLOAT32: return type == NB_FLOAT32;
    case NB_ON_UINT64: return type == NB_UINT64;
    case NB_ON_WIDE_FLOATS: return type == NB_FLOAT32 || type == NB_FLOAT64;
    case NB_ON_WIDE_INTEGERS: return type == NB_INT32 || type == NB_INT64;
    case NB_ON_BITS: return nb_type_is_integer(type) || (type == NB_BOOL && !shifts);
    default: return nb_type_size(type) != 0;
    }
}

nb_type nb_opcode_first_operand(nb_opcode code, nb_type type) {
    switch (code) {
    case NB_SELECT: return NB_BOOL;
    case NB_DEQUANTIZE: return NB_INT8;
    case NB_DEQUANTIZE_E4M3: return NB_UINT8;
    default: return type;
    }
}

nb_type nb_opcode_result(nb_opcode code, nb_type type) {
    switch (code) {
    case NB_QUANTIZE: return NB_INT8;
    case NB_QUANTIZE_E4M3: return NB_UINT8;
    case NB_TO_BITS: return type == NB_FLOAT64 ? NB_INT64 : NB_INT32;
    case NB_FROM_BITS: return type == NB_INT64 ? NB_FLOAT64 : NB_FLOAT32;
    default: return nb_opcode_compares(code) ? NB_BOOL : type;
    }
}

bool nb_opcode_is_costly(nb_opcode code) {
    bool rounds = code == NB_FLOOR || code == NB_CEIL || code == NB_ROUND;
    return (facts(code)->domain == NB_ON_FLOATS && !rounds) || code == NB_POW || code == NB_REM ||
           code == NB_QUANTIZE || code == NB_QUANTIZE_E4M3 || code == NB_PHILOX;
}

nb_scalar nb_opcode_identity(nb_opcode code, nb_type type) {
    if (code == NB_MAX)
        return nb_scalar_of(type, type == NB_BOOL ? 0 : -INFINITY);
    return nb_scalar_of(type, code == NB_MIN ? INFINITY : code == NB_MUL ? 1 : 0);
}
