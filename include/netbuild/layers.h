/* The layers. Include netbuild.h; network.h says how failures are reported.
 *
 * In an options struct, a list of rank 0 or a zero means "the default" only where zero is no legal
 * value (a stride, a number of groups). A negative axis counts from the end. Operands broadcast as
 * NumPy's do, and have one type unless a layer says otherwise.
 *
 * A "shape tensor" is int64 or int32, and has a fixed number of elements. One that follows by
 * arithmetic from constants, from nb_network_add_shape, and from small integer inputs costs nothing
 * at run time. For any other, data decides the shape, and a run waits to read it. */
#ifndef NETBUILD_LAYERS_H
#define NETBUILD_LAYERS_H

#include "layers/arithmetic.h"
#include "layers/attention.h"
#include "layers/control.h"
#include "layers/normalization.h"
#include "layers/random.h"
#include "layers/selection.h"
#include "layers/shapes.h"
#include "layers/spatial.h"

#endif
