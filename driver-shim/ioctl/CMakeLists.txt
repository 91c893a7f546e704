include(GNUInstallDirs)

# It lies beside the libcuda that it calls.
add_executable(ioctl_agent device.cpp main.cpp)
target_link_libraries(ioctl_agent PRIVATE shim transport_core cuda_headers)
set_target_properties(ioctl_agent PROPERTIES
  OUTPUT_NAME fargpu-ioctl-agent RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/fargpu
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

install(TARGETS ioctl_agent DESTINATION lib/fargpu)
install(FILES fargpu/ioctl.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fargpu)
install(FILES fargpu.4 DESTINATION ${CMAKE_INSTALL_MANDIR}/man4)
install(FILES ${PROJECT_SOURCE_DIR}/tools/examples/ioctl.c DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
