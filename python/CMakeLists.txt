# The Python package. It is the component `python`, which is installed only when asked for by name,
# as pyproject.toml does. Its generated modules are written then, so only that needs Python and cffi.

set(into_package DESTINATION netbuild COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD)
  # A wheel holds no links, so the library's file gets the name that is opened.
  set_property(TARGET netbuild PROPERTY VERSION)
  set(python ${Python_EXECUTABLE})
else()
  set(python python3)
endif()

# What the package holds. Asked for `netbuild` itself, Ninja builds the command, whose file that is.
add_custom_target(netbuild_python)
add_dependencies(netbuild_python netbuild netbuild_command)

install(TARGETS netbuild LIBRARY ${into_package} NAMELINK_SKIP)
install(TARGETS netbuild_command RUNTIME DESTINATION netbuild/bin COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY netbuild/ ${into_package} PATTERN __pycache__ EXCLUDE)
install(CODE "execute_process(COMMAND [[${python}]] -B -m generator
    \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/netbuild\"
  WORKING_DIRECTORY [[${CMAKE_CURRENT_SOURCE_DIR}]] COMMAND_ERROR_IS_FATAL ANY)"
  COMPONENT python EXCLUDE_FROM_ALL)
