#!/usr/bin/env bash
# Usage: check.sh CHECK, with the environment that CMakeLists.txt sets.
set -euxo pipefail
here=$(dirname "$0")
root=$(realpath "$here/../..")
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
  local linking
  read -ra linking <<<"${LDFLAGS:-}"
  "${CXX:-c++}" -std=c++11 "${strict[@]}" -x c++ use.c "${flags[@]}" "${linking[@]}"
  ./a.out
}

# Either library's global names are what the headers declare, and nothing else. nb_get_plugin is
# for plugins to define.
check_symbols() {
  get_flags --cflags
  "$CC" -E -P "${flags[@]}" "$PREFIX/include/netbuild.h" | tr '\n;' ' \n' |
    sed -nE 's/.*visibility\("default"\)\)\)[^(]*\b(nb_[a-z0-9_]+) *\(.*/\1/p' |
    grep -vx nb_get_plugin | sort >declared
  nm -D --defined-only "$library/libnetbuild.so" | awk '{print $3}' | sort | diff declared -
  nm --defined-only --extern-only "$library/libnetbuild.a" | awk 'NF == 3 {print $3}' | sort |
    diff declared -
}

# Neither the library nor the command may need a CUDA library in order to start.
check_command() {
  [[ $(readelf -d "$PREFIX/bin/netbuild" "$library/libnetbuild.so") != *@(libcu|libnv)* ]]
  local digits=$root/cookbook/digits
  "$PREFIX/bin/netbuild" build "$digits/model.onnx" --shapes image:1x1x8x8 -o digits.engine
  [[ $("$PREFIX/bin/netbuild" run digits.engine --input "$digits/sample.npy" --top 1) == *"index 2 "* ]]
}

# Configures a copy of the user's project into `out`, with the given options.
configure_consumer() {
  mkdir -p consumer
  cp "$here"/consumer/* "$here/conv_relu.c" "$root/cookbook/digits/model.onnx" consumer
  rm -rf out
  "$CMAKE" -S consumer -B out "$@"
}

run_consumer() {
  "$CMAKE" --build out --parallel 2
  local language
  for language in c cpp; do
    [[ $(readelf -d "out/${language}_netbuild") == *libnetbuild.so.0* ]]
    [[ $(readelf -d "out/${language}_netbuild_static") != *libnetbuild* ]]
    "out/${language}_netbuild" conv.engine
    "out/${language}_netbuild_static" conv.engine
  done
}

check_find_package() {
  configure_consumer -DCMAKE_PREFIX_PATH="$PREFIX" -DWANTED_VERSION=0.1 -DWANTED_COMPONENTS=static
  run_consumer
  "$CMAKE" --build out --target engine
  [[ -s out/digits.engine ]]
  [[ $("$CMAKE" out -DWANTED_COMPONENTS=other 2>&1) == *'no component "other"'* ]]
  [[ $("$CMAKE" out -DWANTED_COMPONENTS= -DWANTED_VERSION=999 2>&1) == *'version "999"'* ]]
}

check_tarball() {
  "$CPACK" --config "$BUILD/CPackConfig.cmake" -G TGZ -B packages
  mkdir "un packed"
  tar -xf packages/netbuild-*.tar.gz -C "un packed" --strip-components 1
  configure_consumer -DCMAKE_PREFIX_PATH="$PWD/un packed"
  run_consumer
}

# Every library that the binaries name has to come from a package in Depends.
expect_dependencies() {
  local depends name file owner
  depends=$(dpkg-deb --field "$1" Depends)
  for name in $(objdump -p "${@:2}" | awk '$1 == "NEEDED" && $2 !~ /^ld-/ {print $2}' | sort -u); do
    file=$(ldd "${@:2}" | awk -v name="$name" '$1 == name && !seen++ {print $3}')
    file=$(realpath "$file")
    owner=$(dpkg-query --search "*${file#/usr}" | cut -d : -f 1)
    [[ ", $depends " == *", $owner"[\ ,]* ]]
  done
}

# In CI, as root, the package is really installed and then removed. Elsewhere it is unpacked.
check_deb() {
  if ! command -v dpkg-shlibdeps || ! command -v file; then
    echo "skipped: making a .deb needs the packages dpkg-dev and file"
    exit 77
  fi
  "$CPACK" --config "$BUILD/CPackConfig.cmake" -G DEB -B packages
  local deb=(packages/netbuild_*.deb) options=() usr=/usr installed=false
  if [[ ${CI:-} == true ]] && ((EUID == 0)) && ! dpkg --status netbuild &>/dev/null; then
    trap 'dpkg --purge netbuild; rm -rf "$scratch"' EXIT
    dpkg --install "${deb[0]}"
    installed=true
    unset PKG_CONFIG_PATH
    [[ $(/sbin/ldconfig -p) == *libnetbuild.so.0* ]]
  else
    dpkg-deb --extract "${deb[0]}" unpacked
    usr=$PWD/unpacked/usr
    options=(-DCMAKE_PREFIX_PATH="$usr")
    PKG_CONFIG_PATH=$usr/$LIBDIR/pkgconfig
  fi
  expect_dependencies "${deb[0]}" "$usr/bin/netbuild" "$usr/$LIBDIR/libnetbuild.so"
  "$usr/bin/netbuild" devices
  check_shared
  configure_consumer "${options[@]}"
  run_consumer
  if $installed; then
    dpkg --purge netbuild
    [[ ! -e /usr/include/netbuild && $(/sbin/ldconfig -p) != *" /usr/$LIBDIR/libnetbuild"* ]]
  fi
}

# The repository is made from the working tree, so that uncommitted changes are tested too.
check_fetch_content() {
  if ! git -C "$root" rev-parse; then
    echo "skipped: the sources are not a git checkout"
    exit 77
  fi
  git init --quiet --initial-branch main repository
  git -C repository --work-tree "$root" add --all
  git -C repository -c user.name=test -c user.email= -c commit.gpgsign=false commit --quiet -m test
  configure_consumer -DNETBUILD_URL="file://$PWD/repository" -DCMAKE_C_FLAGS=-O0 \
    -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DCUDAToolkit_ROOT="${CUDA_INCLUDE:+$CUDA_INCLUDE/..}"
  run_consumer
  # Nothing else of netbuild's is built or installed, and none of its flags reach the programs.
  [[ -z $(find out/_deps/netbuild-build -type f -executable ! -name 'libnetbuild.so*' ! -path '*/CMakeFiles/*') ]]
  "$CMAKE" --install out --prefix installed
  [[ ! -e installed ]]
  local commands
  commands=$(grep -E '"command".*consumer/(conv_relu|scale)' out/compile_commands.json)
  [[ $commands != *\ -[WDf]* && $commands != *-std=* && $commands != *netbuild-src/src* ]]
}

"check_$1"
