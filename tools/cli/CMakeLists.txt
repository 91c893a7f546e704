find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)

add_executable(fargpu
  client_commands.cpp home.cpp host_commands.cpp main.cpp record.cpp run_command.cpp
  smi_command.cpp status_command.cpp)
target_compile_definitions(fargpu PRIVATE FARGPU_VERSION="${PROJECT_VERSION}")
target_link_libraries(fargpu PRIVATE backend vdev CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)

# These run once for each command, and their libraries are slow to optimise.
target_compile_options(fargpu PRIVATE -O0)
