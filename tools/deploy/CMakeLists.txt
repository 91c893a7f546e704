find_package(nlohmann_json REQUIRED)

add_executable(cdi_hook cdi_hook.cpp)
target_compile_options(cdi_hook PRIVATE -O0)
target_link_libraries(cdi_hook PRIVATE nlohmann_json::nlohmann_json)
target_link_options(cdi_hook PRIVATE LINKER:--as-needed)
set_target_properties(cdi_hook PROPERTIES
  OUTPUT_NAME fargpu-cdi-hook RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-container)
add_dependencies(fargpu cdi_hook)
