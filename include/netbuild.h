/* netbuild: define or import a neural network, build an engine from it, and run the engine.
 *
 * This is the one header to include. The usual order of calls is that of its parts. */
#ifndef NETBUILD_H
#define NETBUILD_H

#include "netbuild/base.h"

#include "netbuild/network.h"

#include "netbuild/layers.h"

#include "netbuild/onnx.h"

#include "netbuild/builder.h"

#include "netbuild/engine.h"

#include "netbuild/context.h"

#include "netbuild/state.h"

#include "netbuild/refit.h"

#include "netbuild/self_test.h"

#include "netbuild/metadata.h"

#include "netbuild/plugin.h"

#include "netbuild/arrays.h"

#include "netbuild/accuracy.h"

#endif
