#ifndef NETBUILD_ONNX_H
#define NETBUILD_ONNX_H
#include "base.h"
#endif
