find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(kj_http REQUIRED IMPORTED_TARGET kj-http)

# These run once for each command, and their libraries are slow to optimise. Not -O0: the linker keeps the first copy of
# each inline function, so the relay and the worker would run these files' copies.
add_compile_options(-O1)
add_compile_definitions(FARGPU_VERSION="${PROJECT_VERSION}" FARGPU_MULTIARCH="${CMAKE_SYSTEM_PROCESSOR}-linux-gnu")

add_library(smi OBJECT smi.cpp)
target_link_libraries(smi PUBLIC transport_core cuda_headers)

# What the command shares with the device plugin.
add_library(daemon_support STATIC child.cpp gifts.cpp home.cpp monitoring.cpp record.cpp)
target_link_libraries(daemon_support PUBLIC transport prometheus-cpp::core tomlplusplus::tomlplusplus PRIVATE PkgConfig::kj_http)

add_executable(fargpu command_line.cpp main.cpp manual.cpp settings_file.cpp)
add_library(commands OBJECT
  activity.cpp bench_command.cpp cache_command.cpp cdi_command.cpp client_commands.cpp doctor_command.cpp
  host_commands.cpp metrics.cpp run_command.cpp status_command.cpp summary.cpp top_command.cpp wsl.cpp)
target_link_libraries(commands PUBLIC backend vdev daemon_support PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(fargpu PRIVATE commands smi CLI11::CLI11)

# The CUDA program that `bench` and `doctor` run.
add_executable(fargpu_bench ${PROJECT_SOURCE_DIR}/tests/bench/cubench.cpp)
target_compile_options(fargpu_bench PRIVATE -O2)
target_link_libraries(fargpu_bench PRIVATE cuda_headers ${CMAKE_DL_LIBS})
target_link_options(fargpu_bench PRIVATE -static-libstdc++ -static-libgcc)
set_target_properties(fargpu_bench PROPERTIES
  OUTPUT_NAME cubench RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-bench)
install(TARGETS fargpu_bench DESTINATION lib/fargpu-bench COMPONENT command)
add_dependencies(fargpu fargpu_bench)

# What a container gets as `fargpu`. It needs only the C library.
add_executable(fargpu_in_container container_main.cpp)
target_link_libraries(fargpu_in_container PRIVATE smi)
target_link_options(fargpu_in_container PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed)
set_target_properties(fargpu_in_container PROPERTIES
  OUTPUT_NAME fargpu RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu-container)
add_dependencies(fargpu fargpu_in_container)
