# find_package(tilecall) gives the target tilecall::tilecall. The installation may be moved.

if(NOT TARGET tilecall::tilecall)
  get_filename_component(_tilecall_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(tilecall::tilecall SHARED IMPORTED)
  set_target_properties(tilecall::tilecall PROPERTIES
    IMPORTED_LOCATION "${_tilecall_prefix}/lib/libtilecall.so.1"
    IMPORTED_SONAME libtilecall.so.1
    INTERFACE_INCLUDE_DIRECTORIES "${_tilecall_prefix}/include"
  )
  unset(_tilecall_prefix)
endif()
