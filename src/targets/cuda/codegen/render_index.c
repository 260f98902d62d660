/* Index expressions as CUDA C++, in 32 bits wherever their intervals allow. */
#include "targets/cuda/codegen/render.h"

static double magnitude(const nb_expr_pool *pool, nb_expr e) {
    double low = -(double)nb_expr_low(pool, e), high = (double)nb_expr_high(pool, e);
    return low > high ? low : high;
}

static bool fits_int(const nb_expr_pool *pool, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(pool, e);
    const double limit = INT32_MAX - (1 << 20);
    double total = node->kind == NB_EXPR_SUM ? __builtin_fabs((double)node->number) : 1;
    for (int i = 0; node->variables && i < node->count; i++) {
        double part = __builtin_fmax(magnitude(pool, node->terms[i].expr), 1);
        total = node->kind == NB_EXPR_SUM
                    ? total + part * __builtin_fabs((double)node->terms[i].factor)
                : node->kind == NB_EXPR_PRODUCT ? total * part
                                                : __builtin_fmax(total, part);
    }
    return total < limit && magnitude(pool, e) < limit;
}

const char *nb_render_index_type(const nb_expr_pool *pool, nb_expr e) {
    return fits_int(pool, e) ? "int" : "long long";
}

nb_label nb_render_value(const nb_renderer *r, int instruction, int lane) {
    nb_label label = {""};
    nb_label_append(&label, "v%d%s[%d]", instruction,
                    nb_render_is_kept(r, instruction) ? "[trip]" : "",
                    nb_render_lanes(r, instruction) > 1 ? lane : 0);
    return label;
}

static nb_expr position_of(nb_renderer *r, int lane) {
    nb_expr_pool *pool = r->region->pool;
    int axis = r->schedule.vector_axis;
    nb_expr vector = nb_expr_variable(pool, axis, r->schedule.counts[axis]);
    return nb_expr_plus(pool, nb_expr_times(pool, vector, r->schedule.lanes), lane);
}

nb_expr nb_render_lane_of(nb_renderer *r, nb_expr e, int lane) {
    nb_expr_pool *pool = r->region->pool;
    int axis = r->schedule.vector_axis;
    nb_expr at[NB_MAX_AXES] = {0};
    at[axis] = position_of(r, lane);
    return nb_expr_recombine(pool, nb_expr_substitute(pool, e, 1U << axis, at));
}

nb_expr nb_render_lane_exists(nb_renderer *r, int lane) {
    nb_expr_pool *pool = r->region->pool;
    nb_expr extent = r->region->extents[r->schedule.vector_axis];
    return lane == 0 || nb_expr_is_multiple(pool, extent, r->schedule.lanes)
               ? NB_ONE
               : nb_expr_less(pool, position_of(r, lane), extent);
}

static bool data_varies(const nb_renderer *r, nb_expr e) {
    const nb_expr_node *node = nb_expr_at(r->region->pool, e);
    if (!(node->variables & NB_DATA_VARIABLES))
        return false;
    bool varies =
        node->kind == NB_EXPR_VARIABLE && nb_render_lanes(r, (int)node->number - NB_MAX_AXES) > 1;
    for (int i = 0; i < node->count; i++)
        varies = varies || data_varies(r, node->terms[i].expr);
    return varies;
}

static bool runs_in(nb_renderer *r, nb_expr index, nb_expr guard, int width) {
    nb_expr_pool *pool = r->region->pool;
    bool ok = nb_expr_is_multiple(pool, r->region->extents[r->schedule.vector_axis], width);
    for (int first = 0; ok && first < r->schedule.lanes; first += width) {
        nb_expr start = nb_render_lane_of(r, index, first);
        for (int lane = 1; ok && lane < width; lane++)
            ok = nb_render_lane_of(r, index, first + lane) == nb_expr_plus(pool, start, lane) &&
                 nb_render_lane_of(r, guard, first + lane) == nb_render_lane_of(r, guard, first);
        ok = ok && nb_expr_is_multiple(pool, start, width);
    }
    return ok;
}

int nb_render_width(nb_renderer *r, nb_expr index, nb_expr guard) {
    int width = data_varies(r, index) || data_varies(r, guard) ? 1 : r->schedule.lanes;
    while (width > 1 && !runs_in(r, index, guard, width))
        width /= 2;
    return width;
}

static void write_operation(nb_renderer *r, const nb_expr_node *node, int lane, nb_text *text) {
    const nb_expr_pool *pool = r->region->pool;
    bool is_narrow = fits_int(pool, node->id);
    const char *type = is_narrow ? "int" : "long long", *bits = is_narrow ? "unsigned" : "Bits";
    if (nb_expr_arity(node->kind) < 0) {
        bool is_sum = node->kind == NB_EXPR_SUM;
        nb_text_append(
            text, "%s",
            nb_source_size(r->source, nb_expr_number(r->region->pool, is_sum ? node->number : 1))
                .text);
        for (int i = 0; i < node->count; i++) {
            nb_text_append(text, " %s (%s)%s", is_sum ? "+" : "*", is_narrow ? "int" : "Bits",
                           nb_render_index(r, node->terms[i].expr, lane).text);
            if (node->terms[i].factor != 1)
                nb_text_append(text, " * %s",
                               nb_source_size(r->source, nb_expr_number(r->region->pool,
                                                                        node->terms[i].factor))
                                   .text);
        }
        return;
    }
    nb_label a = nb_render_index(r, node->terms[0].expr, lane),
             b = nb_render_index(r, node->terms[1].expr, lane);
    bool is_plain =
        nb_expr_low(pool, node->terms[0].expr) >= 0 && nb_expr_low(pool, node->terms[1].expr) > 0;
    bool divides = node->kind == NB_EXPR_DIVIDE;
    if (node->kind == NB_EXPR_SELECT)
        nb_text_append(text, "%s ? %s : %s", a.text, b.text,
                       nb_render_index(r, node->terms[2].expr, lane).text);
    else if (node->kind == NB_EXPR_LESS || node->kind == NB_EXPR_EQUAL)
        nb_text_append(text, "%s %s %s", a.text, node->kind == NB_EXPR_LESS ? "<" : "==", b.text);
    else if (node->kind == NB_EXPR_MIN && node->low == 0 &&
             nb_expr_high(pool, node->terms[0].expr) == 1 &&
             nb_expr_high(pool, node->terms[1].expr) == 1)
        nb_text_append(text, "%s & %s", a.text, b.text);
    else if (node->kind == NB_EXPR_MIN || node->kind == NB_EXPR_MAX)
        nb_text_append(text, "op_%s<%s>(%s, %s)", node->kind == NB_EXPR_MIN ? "min" : "max", type,
                       a.text, b.text);
    else if (is_plain)
        nb_text_append(text, "(%s)%s %s (%s)%s", bits, a.text, divides ? "/" : "%", bits, b.text);
    else
        nb_text_append(text, "floor_%s<%s>(%s, %s)", divides ? "divide" : "modulo", type, a.text,
                       b.text);
}

nb_label nb_render_index(nb_renderer *r, nb_expr e, int lane) {
    const nb_expr_pool *pool = r->region->pool;
    const nb_expr_node *node = nb_expr_at(pool, e);
    nb_label label = {""};
    if (node->kind == NB_EXPR_VARIABLE && node->number < NB_MAX_AXES) {
        nb_label_append(&label, "i%d", (int)node->number);
        return label;
    }
    if (node->kind == NB_EXPR_VARIABLE || !node->variables) {
        nb_label whole = node->variables ? nb_render_value(r, (int)node->number - NB_MAX_AXES, lane)
                                         : nb_source_size(r->source, e);
        nb_label_append(&label, "%s%s",
                        node->kind != NB_EXPR_NUMBER && fits_int(pool, e) ? "(int)" : "",
                        whole.text);
        return label;
    }
    size_t name = 0;
    while (name < r->named.count && r->named.items[name] != e)
        name++;
    if (name == r->named.count) {
        nb_text text = {0};
        write_operation(r, node, lane, &text);
        name = r->named.count;
        /* What depends on data that differs between lanes is not found again. */
        r->source->text.failed |=
            text.failed || !NB_APPEND(&r->named, data_varies(r, e) ? NB_ZERO : e);
        NB_EMIT(r, "const %s e%zu = %s;\n", nb_render_index_type(pool, e), name,
                nb_text_string(&text));
        nb_text_release(&text);
    }
    nb_label_append(&label, "e%zu", name);
    return label;
}
