#include "targets/cpu/bounds.h"

static nb_status outside(void) {
    return NB_INVALID("at these shapes it would reach outside its tensors");
}

void nb_step_bounds(const nb_step *step, const nb_sizes *sizes, size_t *room) {
    for (int slot = 0; slot < step->operand_count; slot++)
        room[slot] = nb_operand_bytes(&step->operands[slot], sizes);
}

/* A double is exact for any size that memory has, and does not wrap. */
nb_status nb_check_view(const nb_view *view, const nb_sizes *sizes, const size_t *room) {
    double last = (double)nb_evaluate(sizes, view->offset);
    bool ok = last >= 0;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        double extent = (double)nb_evaluate(sizes, view->shape.d[axis]);
        double stride = (double)nb_evaluate(sizes, view->strides[axis]);
        ok = ok && extent >= 1 && (stride >= 0 || extent == 1);
        last += (extent - 1) * stride;
    }
    return ok && (last + 1) * (double)nb_type_size(view->type) <= (double)room[view->slot]
               ? NB_OK
               : outside();
}

nb_status nb_check_dense(nb_value value, const nb_sizes *sizes, size_t room) {
    int64_t volume = nb_dims_volume(nb_shape_evaluate(sizes, &value->shape));
    return volume >= 0 && (size_t)volume <= room / nb_type_size(value->type) ? NB_OK : outside();
}
