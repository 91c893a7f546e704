# What confines a worker.
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
add_library(sandbox STATIC landlock.cpp sandbox.cpp seccomp.cpp shared_memory.cpp)
target_link_libraries(sandbox PRIVATE PkgConfig::seccomp)
target_link_libraries(backend PUBLIC sandbox)
