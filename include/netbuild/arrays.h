#ifndef NETBUILD_ARRAYS_H
#define NETBUILD_ARRAYS_H
#include "base.h"
#endif
