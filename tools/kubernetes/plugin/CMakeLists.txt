find_package(CLI11 REQUIRED)
find_package(gRPC CONFIG REQUIRED)

add_library(kubelet_api STATIC)
foreach(api device_plugin pod_resources)
  set(made ${api}.pb.h ${api}.pb.cc ${api}.grpc.pb.h ${api}.grpc.pb.cc)
  list(TRANSFORM made PREPEND ${FARGPU_GENERATED}/)
  add_custom_command(
    OUTPUT ${made}
    COMMAND protobuf::protoc --cpp_out=${FARGPU_GENERATED} --grpc_out=${FARGPU_GENERATED}
      --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> -I ${CMAKE_CURRENT_SOURCE_DIR} ${api}.proto
    DEPENDS ${api}.proto)
  target_sources(kubelet_api PRIVATE ${made})
endforeach()
set_target_properties(kubelet_api PROPERTIES UNITY_BUILD OFF)
target_compile_options(kubelet_api PRIVATE -O0 -w)
target_include_directories(kubelet_api SYSTEM PUBLIC ${FARGPU_GENERATED})
target_link_libraries(kubelet_api PUBLIC gRPC::grpc++ protobuf::libprotobuf)

# -O1 as for the command, since this is a relay too.
add_executable(device_plugin device.cpp host.cpp kubelet.cpp main.cpp node_daemon.cpp pool.cpp staging.cpp)
target_compile_options(device_plugin PRIVATE -O1)
target_compile_definitions(device_plugin PRIVATE FARGPU_VERSION="${PROJECT_VERSION}")
target_link_libraries(device_plugin PRIVATE vdev daemon_support kubelet_api CLI11::CLI11)
target_link_options(device_plugin PRIVATE LINKER:--as-needed)
set_target_properties(device_plugin PROPERTIES OUTPUT_NAME fargpu-device-plugin)
