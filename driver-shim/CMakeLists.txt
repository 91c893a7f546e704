find_package(nlohmann_json REQUIRED)

add_library(shim_handshake OBJECT private/handshake.cpp)

add_library(shim_session OBJECT core/downloads.cpp core/progress.cpp core/session.cpp)
target_link_libraries(shim_session PUBLIC transport_core cuda_headers)

file(GLOB shim_sources CONFIGURE_DEPENDS core/*.cpp cuda/*.cpp private/tables.cpp)
list(FILTER shim_sources EXCLUDE REGEX "/core/(downloads|progress|session).cpp$")
add_library(shim SHARED ${shim_sources})
target_link_libraries(shim PRIVATE api_client shim_handshake shim_session nlohmann_json::nlohmann_json)

add_library(shim_nvml SHARED nvml/forward.cpp nvml/front.cpp nvml/library.cpp)
target_link_libraries(shim_nvml PRIVATE api_nvml shim_session)

set_target_properties(shim PROPERTIES OUTPUT_NAME cuda)
set_target_properties(shim_nvml PROPERTIES OUTPUT_NAME nvidia-ml)
foreach(library shim shim_nvml)
  # nodelete: our thread and our exit and fork handlers must outlive a dlclose.
  # A program may already have loaded a libstdc++ older than ours, as conda's Python does.
  target_link_options(${library} PRIVATE -static-libstdc++
    LINKER:-Bsymbolic,-z,nodelete,-z,defs,--as-needed,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  # In a container: the image's own C++ runtime, or else the one that `fargpu cdi` brings. An RPATH, unlike a RUNPATH,
  # also serves libcapnp.
  target_link_options(${library} PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(${library} PROPERTIES BUILD_RPATH "$ORIGIN;$ORIGIN/fargpu")
  set_target_properties(${library} PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu)
endforeach()

# It is loaded into programs that have no sanitizer's runtime.
add_library(shim_nvidia_node MODULE preload/nvidia_node.cpp)
target_compile_options(shim_nvidia_node PRIVATE -fno-sanitize=all)
target_link_options(shim_nvidia_node PRIVATE -fno-sanitize=all LINKER:--as-needed)
set_target_properties(shim_nvidia_node PROPERTIES
  OUTPUT_NAME fargpu-nvidia-node LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu)
add_dependencies(shim shim_nvidia_node)

add_subdirectory(ioctl)
