# The installed tree is laid out as the build tree is, and can be moved. `client` is what runs in a user's process or
# container; `kubernetes` is the device plugin and its chart; `command` is the rest.
include(GNUInstallDirs)

# A release keeps the libraries that it brings in lib/fargpu-runtime.
set_target_properties(fargpu PROPERTIES INSTALL_RPATH $ORIGIN/../lib/fargpu-runtime)
set_target_properties(softgpu softgpu_nvml cdi_hook ioctl_agent PROPERTIES
  INSTALL_RPATH "$ORIGIN;$ORIGIN/../fargpu-runtime")
set_target_properties(shim shim_nvml PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/fargpu")
if(NOT FARGPU_GLIBC STREQUAL 2.17)
  set_property(TARGET shim shim_nvml APPEND PROPERTY INSTALL_RPATH $ORIGIN/../fargpu-runtime)
endif()

install(TARGETS shim shim_nvml shim_nvidia_node DESTINATION lib/fargpu COMPONENT client)
install(TARGETS fargpu_in_container DESTINATION lib/fargpu-container COMPONENT client)
add_custom_target(client_component DEPENDS shim shim_nvml shim_nvidia_node ioctl_agent fargpu_in_container)

install(TARGETS fargpu DESTINATION bin COMPONENT command)
install(TARGETS cdi_hook DESTINATION lib/fargpu-container COMPONENT command)
install(TARGETS softgpu softgpu_nvml DESTINATION lib/fargpu-soft COMPONENT command)
add_custom_target(command_component DEPENDS fargpu cdi_hook softgpu softgpu_nvml)

if(TARGET device_plugin)
  set_target_properties(device_plugin PROPERTIES INSTALL_RPATH $ORIGIN/../lib/fargpu-runtime)
  install(TARGETS device_plugin DESTINATION bin COMPONENT kubernetes)
  set(shared ${CMAKE_INSTALL_DATADIR}/fargpu)
  install(PROGRAMS tools/kubernetes/enrol tools/kubernetes/make-image DESTINATION ${shared} COMPONENT kubernetes)
  install(DIRECTORY tools/kubernetes/chart DESTINATION ${shared} COMPONENT kubernetes)
  install(FILES tools/kubernetes/Containerfile DESTINATION ${shared} COMPONENT kubernetes)
  add_custom_target(kubernetes_component DEPENDS device_plugin)
endif()

function(install_matching pattern destination)
  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${pattern})
  if(files)
    install(FILES ${files} DESTINATION ${destination} COMPONENT command ${ARGN})
  endif()
endfunction()

install_matching(tools/deploy/*.service lib/systemd/system)
install_matching(tools/deploy/*.rules lib/udev/rules.d)
foreach(section 1 5 7 8)
  install_matching(tools/cli/man/*.${section} ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
install_matching(tools/cli/fargpu.bash ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME fargpu)
install_matching(*.md ${CMAKE_INSTALL_DOCDIR})
install_matching(LICENSE ${CMAKE_INSTALL_DOCDIR})
install_matching(docs/*.md ${CMAKE_INSTALL_DOCDIR}/docs)
install_matching(tools/examples/*.cu ${CMAKE_INSTALL_DOCDIR}/examples)
