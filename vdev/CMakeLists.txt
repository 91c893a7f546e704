pkg_check_modules(fuse REQUIRED IMPORTED_TARGET fuse3)

add_library(vdev STATIC caller.cpp node.cpp relay.cpp)
target_link_libraries(vdev PUBLIC transport PRIVATE PkgConfig::fuse)
