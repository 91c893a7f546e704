find_package(nlohmann_json REQUIRED)

add_library(shim_handshake OBJECT private/handshake.cpp)

add_library(shim SHARED
  core/address_space.cpp core/call.cpp core/client.cpp core/downloads.cpp core/objects.cpp core/observer.cpp
  core/process.cpp core/request.cpp core/session.cpp core/transfer.cpp
  cuda/boundary.cpp cuda/context.cpp cuda/copy.cpp cuda/device.cpp cuda/event.cpp cuda/function.cpp cuda/launch.cpp
  cuda/memory.cpp cuda/module.cpp cuda/start_up.cpp cuda/stream.cpp
  private/tables.cpp)
target_link_libraries(shim PRIVATE api_client shim_handshake nlohmann_json::nlohmann_json)

# nodelete: our thread and exit handlers must outlive a dlclose.
target_link_options(shim PRIVATE
  LINKER:-Bsymbolic,-z,nodelete,-z,defs,--as-needed,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(shim PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu)
