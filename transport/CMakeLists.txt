find_program(CAPNP capnp REQUIRED)
pkg_check_modules(uring REQUIRED IMPORTED_TARGET liburing)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET GLOBAL libzstd)

# Compiles ROOT/SCHEMA into the target, whose users then include "SCHEMA.h".
function(fargpu_add_schema target root schema)
  set(made ${FARGPU_GENERATED}/${schema})
  add_custom_command(
    OUTPUT ${made}.h ${made}.c++
    COMMAND ${CAPNP} compile -oc++:${FARGPU_GENERATED} --src-prefix=${root} ${root}/${schema}
    DEPENDS ${root}/${schema})
  set_source_files_properties(${made}.c++ PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE ${made}.h ${made}.c++)
endfunction()

# What may run inside a user's process: no network, no TLS, no io_uring.
add_library(transport_core STATIC
  base/local_socket.cpp base/log.cpp base/text.cpp
  ring/backoff.cpp ring/channel.cpp ring/endpoint.cpp ring/port.cpp ring/processor.cpp
  wire/door.cpp wire/module_image.cpp wire/patch.cpp)
fargpu_add_schema(transport_core ${PROJECT_SOURCE_DIR} transport/wire/messages.capnp)
target_include_directories(transport_core SYSTEM PUBLIC ${FARGPU_GENERATED})
target_link_libraries(transport_core PUBLIC PkgConfig::capnp fmt::fmt-header-only Threads::Threads)

add_library(transport STATIC
  auth/admission.cpp auth/invite.cpp auth/lane.cpp auth/tls.cpp
  base/spawn.cpp
  cache/content_store.cpp cache/shelves.cpp
  link/pace.cpp link/packer.cpp link/plain_carrier.cpp link/pump.cpp link/pump_receive.cpp link/pump_send.cpp
  link/stream.cpp link/tcp.cpp link/uring_carrier.cpp)
fargpu_add_schema(transport ${PROJECT_SOURCE_DIR} transport/wire/admission.capnp)
target_link_libraries(transport PUBLIC transport_core OpenSSL::SSL PkgConfig::zstd PRIVATE PkgConfig::uring)
# The kernel's tcp_info has fields that the C library's lacks, and their headers clash.
set_source_files_properties(link/pace.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(rdma)
