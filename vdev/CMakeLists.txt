pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3)

add_library(vdev STATIC caller.cpp holder.cpp node.cpp link.cpp relay.cpp request_stream.cpp)
target_link_libraries(vdev PUBLIC transport PRIVATE PkgConfig::fuse)
target_sources(vdev PRIVATE ioctl_agent.cpp ioctl_file.cpp ioctl_files.cpp)
