#!/usr/bin/env bash
# Usage: check.sh CHECK, with the environment that CMakeLists.txt sets.
set -euxo pipefail
here=$(dirname "$0")
library=$PREFIX/$LIBDIR
export PKG_CONFIG_PATH=$library/pkgconfig
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Sets `flags` to pkg-config's words. It escapes spaces with backslashes, which read undoes.
get_flags() {
  # shellcheck disable=SC2162
  read -a flags <<<"$(pkg-config "$@" netbuild)"
}

# The package is moved after it is installed, since nothing in it may depend on its place.
check_package() {
  rm -rf "$PREFIX"
  "$CMAKE" --install "$BUILD" --prefix first
  mv first "$PREFIX"
  [[ "netbuild $(pkg-config --modversion netbuild)" == "$("$PREFIX/bin/netbuild" --version)" ]]
}

check_shared() {
  get_flags --cflags --libs
  "$CC" "$here/conv_relu.c" "${flags[@]}" -lm
  [[ $(readelf -d a.out) == *libnetbuild.so.0* ]]
  ./a.out conv.engine
}

check_static() {
  get_flags --static --cflags --libs
  "$CC" "$here/conv_relu.c" "${flags[@]/#-lnetbuild/-l:libnetbuild.a}"
  [[ $(readelf -d a.out) != *libnetbuild* ]]
  ./a.out conv.engine
}

check_on_stream() {
  get_flags --cflags --libs
  "$CC" -DON_STREAM "$here/conv_relu.c" "${flags[@]}" -I"$CUDA_INCLUDE" -L"$CUDA_LIB" \
    -lcudart_static -ldl -lpthread -lrt -lm
  if ! "$PREFIX/bin/netbuild" devices --target cuda; then
    echo "skipped: the program compiles and links, but running it needs a GPU"
    exit 77
  fi
  ./a.out conv.engine
}

check_headers() {
  get_flags --cflags --libs
  cat >use.c <<'EOF'
#include <netbuild.h>
int main(void) {
    int two = 2;
    return nb_dims_volume(NB_DIMS(two, 3, 4)) == 24 && nb_dims_volume(NB_SCALAR) == 1 ? 0 : 1;
}
EOF
  local strict=(-pedantic-errors -Wall -Wextra -Wconversion -Wshadow -Werror)
  "$CC" -std=c99 "${strict[@]}" use.c "${flags[@]}"
  ./a.out
  "${CXX:-c++}" -std=c++11 "${strict[@]}" -x c++ use.c "${flags[@]}"
  ./a.out
}

# The shared library exports what the headers declare, and nothing else. The static one cannot
# hide its insides, so they have to carry our prefix. nb_get_plugin is for plugins to define.
check_symbols() {
  get_flags --cflags
  "$CC" -E -P "${flags[@]}" "$PREFIX/include/netbuild.h" | tr '\n;' ' \n' |
    sed -nE 's/.*visibility\("default"\)\)\)[^(]*\b(nb_[a-z0-9_]+) *\(.*/\1/p' |
    grep -vx nb_get_plugin | sort >declared
  nm -D --defined-only "$library/libnetbuild.so" | awk '{print $3}' | sort >exported
  diff declared exported
  # NVTX's header defines weak symbols on purpose, so that a program's copies of it become one.
  nm --defined-only --extern-only "$library/libnetbuild.a" | grep -iv ' [VW] .*nvtx' |
    awk 'NF == 3 && $3 !~ /^(nb_|nb[a-z]+__|\.gomp_critical_user_nb_)/ {print; bad = 1} END {exit bad}'
}

# Neither the library nor the command may need a CUDA library in order to start.
check_command() {
  [[ $(readelf -d "$PREFIX/bin/netbuild" "$library/libnetbuild.so") != *@(libcu|libnv)* ]]
  local digits=$here/../../cookbook/digits
  "$PREFIX/bin/netbuild" build "$digits/model.onnx" --shapes image:1x1x8x8 -o digits.engine
  [[ $("$PREFIX/bin/netbuild" run digits.engine --input "$digits/sample.npy" --top 1) == *"index 2 "* ]]
}

"check_$1"
