# How a release differs from the everyday build.
add_compile_options(-ffunction-sections -fdata-sections -fstack-protector-strong -fstack-clash-protection
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/= -ffile-prefix-map=${FARGPU_PROVIDED}/=)
# An RPATH, unlike a RUNPATH, also serves the libraries' own needs, and LD_LIBRARY_PATH does not override it.
add_link_options(LINKER:--as-needed,--gc-sections,--disable-new-dtags,-z,relro,-z,now,-z,noexecstack)
list(TRANSFORM libraries PREPEND LINKER:-rpath-link, OUTPUT_VARIABLE search_path)
add_link_options(${search_path})

if(FARGPU_GLIBC STREQUAL 2.17)
  # Only the client is built this way. All but the C library is linked in.
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a .so)
  add_compile_options("SHELL:-include ${CMAKE_CURRENT_LIST_DIR}/glibc_2_17.h")
  add_link_options(-static-libstdc++ -static-libgcc)
  link_libraries(dl pthread rt)
endif()
if(FARGPU_KUBERNETES)
  # gRPC's own configuration leaves its code generator out of a cross build.
  include(${root}/usr/lib/cmake/grpc/gRPCPluginTargets.cmake)
  # Abseil was built with NDEBUG. Without it, its headers call a function that its library lacks.
  find_package(absl CONFIG REQUIRED)
  target_compile_definitions(absl::synchronization INTERFACE NDEBUG)
endif()
if(FARGPU_ARCHITECTURE STREQUAL amd64)
  add_compile_definitions(FARGPU_CLIENT_NEEDS_ONLY_LIBC)
endif()
