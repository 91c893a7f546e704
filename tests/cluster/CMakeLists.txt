# Only `tools/check --cluster` builds these, and runs the test.
set(tenant ${CMAKE_CURRENT_BINARY_DIR}/tenant)
add_custom_command(OUTPUT ${tenant} DEPENDS tenant.cu
  COMMAND ${FARGPU_CUDA_HOME}/bin/nvcc ${CMAKE_CURRENT_SOURCE_DIR}/tenant.cu -o ${tenant})
add_custom_target(cluster_programs DEPENDS ${tenant} test_ioctl_example)

add_test(NAME cluster.chart COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${CMAKE_BINARY_DIR})
set_tests_properties(cluster.chart PROPERTIES LABELS kubernetes SKIP_RETURN_CODE 77 TIMEOUT 2400 RUN_SERIAL ON)
