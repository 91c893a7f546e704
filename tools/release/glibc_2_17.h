// What the client uses of the kernel that glibc 2.17 has no name for. It is included before each file of that build.
#pragma once

#define __STDC_FORMAT_MACROS

#include <asm/unistd.h>
#include <linux/memfd.h>
#include <unistd.h>

#define MAP_FIXED_NOREPLACE 0x100000

#define F_ADD_SEALS 1033
#define F_GET_SEALS 1034
#define F_SEAL_SEAL 1
#define F_SEAL_SHRINK 2
#define F_SEAL_GROW 4

inline int memfd_create(const char* name, unsigned flags) {
  return static_cast<int>(::syscall(__NR_memfd_create, name, flags));
}

inline pid_t gettid() { return static_cast<pid_t>(::syscall(__NR_gettid)); }
