find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)

# These run once for each command, and their libraries are slow to optimise.
add_compile_options(-O0)
add_compile_definitions(FARGPU_VERSION="${PROJECT_VERSION}" FARGPU_MULTIARCH="${CMAKE_SYSTEM_PROCESSOR}-linux-gnu")

add_library(smi OBJECT smi.cpp)
target_link_libraries(smi PUBLIC transport_core cuda_headers)

add_executable(fargpu
  cdi_command.cpp client_commands.cpp home.cpp host_commands.cpp main.cpp record.cpp run_command.cpp status_command.cpp)
target_link_libraries(fargpu PRIVATE backend smi vdev
  CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

# What a container gets as `fargpu`. It needs only the C library.
add_executable(fargpu_in_container container_main.cpp)
target_link_libraries(fargpu_in_container PRIVATE smi)
target_link_options(fargpu_in_container PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
set_target_properties(fargpu_in_container PROPERTIES
  OUTPUT_NAME fargpu RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-container)
add_dependencies(fargpu fargpu_in_container)
