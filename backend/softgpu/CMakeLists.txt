pkg_check_modules(SOFTGPU_CODECS REQUIRED IMPORTED_TARGET libzstd liblz4)

file(GLOB_RECURSE softgpu_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER softgpu_sources EXCLUDE REGEX /softgpu/nvml/)
# Not transport_core, which would make the driver depend on Cap'n Proto.
set(softgpu_borrowed
  ${PROJECT_SOURCE_DIR}/transport/base/local_socket.cpp ${PROJECT_SOURCE_DIR}/transport/wire/module_image.cpp)
set_source_files_properties(${softgpu_borrowed} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(softgpu SHARED ${softgpu_sources} ${softgpu_borrowed})
target_link_libraries(softgpu PRIVATE cuda_headers fmt::fmt PkgConfig::SOFTGPU_CODECS Threads::Threads)
# Kernels need each floating-point operation rounded exactly as written.
target_compile_options(softgpu PRIVATE -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
# Loops over the lanes of a warp are marked for the vectoriser.
target_compile_options(softgpu PRIVATE -fopenmp-simd -fno-trapping-math)
# nodelete: stream threads may still be running when the library is closed.
target_link_options(softgpu PRIVATE
  LINKER:-Bsymbolic LINKER:-z,nodelete LINKER:--no-undefined
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(softgpu PROPERTIES
  CXX_VISIBILITY_PRESET default # exports.map hides all but the driver API.
  OUTPUT_NAME cuda
  SUFFIX .so.1
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-soft
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

add_library(softgpu_nvml SHARED nvml/nvml.cpp)
target_link_libraries(softgpu_nvml PRIVATE softgpu cuda_headers transport_core)
target_compile_definitions(softgpu_nvml PRIVATE FARGPU_VERSION="${PROJECT_VERSION}")
set_target_properties(softgpu_nvml PROPERTIES
  CXX_VISIBILITY_PRESET default
  OUTPUT_NAME nvidia-ml
  SUFFIX .so.1
  BUILD_RPATH_USE_ORIGIN ON
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-soft)
