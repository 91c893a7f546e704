find_package(Python3 3.11 REQUIRED)

set(api ${FARGPU_GENERATED}/api)
file(GLOB generator CONFIGURE_DEPENDS *.py *.table)
add_custom_command(
  OUTPUT ${api}/calls.capnp ${api}/stubs.cpp ${api}/dispatch.cpp ${api}/entries.h ${api}/hosted.h ${api}/exports.cpp
         ${api}/catalog.cpp ${api}/driver_functions.inc ${api}/coverage.md
         ${api}/nvml_entries.h ${api}/nvml_exports.cpp ${api}/nvml_catalog.cpp
  COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/generate.py --compiler ${CMAKE_CXX_COMPILER}
          --include ${FARGPU_CUDA_HOME}/include --nvml-include ${FARGPU_NVML_INCLUDE} --out ${api}
  DEPENDS ${generator} ${PROJECT_SOURCE_DIR}/transport/wire/cuda_api.h ${PROJECT_SOURCE_DIR}/transport/wire/walk.h)

add_library(api STATIC ${api}/catalog.cpp ${api}/nvml_catalog.cpp)
fargpu_add_schema(api ${FARGPU_GENERATED} api/calls.capnp)
target_link_libraries(api PUBLIC transport_core cuda_headers)

add_library(api_client OBJECT ${api}/stubs.cpp ${api}/exports.cpp)
add_library(api_worker OBJECT ${api}/dispatch.cpp)
add_library(api_nvml OBJECT ${api}/nvml_exports.cpp)
target_link_libraries(api_nvml PUBLIC api)
target_link_libraries(api_client PUBLIC api)
target_link_libraries(api_worker PUBLIC api)
set_target_properties(api api_client api_nvml api_worker PROPERTIES UNITY_BUILD OFF)
target_compile_options(api PUBLIC -Wno-deprecated-declarations)
