# `cpack`, in the build folder, makes a tarball and, on Debian and its kin, a .deb.

set(CPACK_GENERATOR TGZ)
if(EXISTS /etc/debian_version)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_FILE_NAME netbuild-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_VENDOR netbuild)
set(CPACK_PACKAGE_DESCRIPTION "The library, shared and static, its headers, its manual and the netbuild command.")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.(git|tools|[a-z]+_cache)(/|$)" "^${PROJECT_SOURCE_DIR}/build[^/]*/")

set(CPACK_DEBIAN_PACKAGE_MAINTAINER "netbuild" CACHE STRING "The .deb's Maintainer: NAME <ADDRESS>")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
# Depends follows from the binaries. CUDA's libraries are opened on first use, so they are not in it.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# Linking the static library takes these.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libprotobuf-c-dev, libcjson-dev, libutf8proc-dev")
if(NETBUILD_HAS_ONEDNN)
  string(APPEND CPACK_DEBIAN_PACKAGE_SUGGESTS ", libdnnl-dev")
endif()

include(CPack)
