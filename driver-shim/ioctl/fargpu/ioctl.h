/* The ioctls of fargpu's device node. fargpu(4) is the manual. */
#ifndef FARGPU_IOCTL_H
#define FARGPU_IOCTL_H

#include <stdint.h>
#include <sys/ioctl.h>

/* Every struct starts with `version`, which must be this, and `flags`, which must be 0. None has padding, so each has
 * one layout in 32-bit and 64-bit programs. A pointer travels as (uint64_t)(uintptr_t)pointer. */
#define FARGPU_IOCTL_VERSION 1

#define FARGPU_MAX_IMAGE_BYTES 67108864 /* 64 MiB */
#define FARGPU_MAX_NAME_BYTES 16384
#define FARGPU_MAX_ARGUMENT_BYTES 32764
#define FARGPU_MAX_MODULES 1024

struct fargpu_query {
  uint32_t version, flags;
  /* The rest is output. */
  uint32_t device_count, device;
  uint32_t capability_major, capability_minor;
  uint32_t multiprocessors, max_block_threads;
  uint64_t total_bytes, free_bytes;
  char name[256];
};

struct fargpu_select {
  uint32_t version, flags;
  uint64_t device;
};

struct fargpu_alloc {
  uint32_t version, flags;
  uint64_t size;
  uint64_t address; /* Output. */
};

struct fargpu_free {
  uint32_t version, flags;
  uint64_t address;
};

struct fargpu_copy {
  uint32_t version, flags;
  uint64_t host, size;
  uint64_t address;
};

struct fargpu_load {
  uint32_t version, flags;
  uint64_t image, image_size; /* PTX, a cubin or a fatbin. */
  uint64_t module;            /* Output. */
};

struct fargpu_unload {
  uint32_t version, flags;
  uint64_t module;
};

struct fargpu_kernel {
  uint32_t version, flags;
  uint64_t name, name_size; /* Without a final NUL. */
  uint64_t module;
  uint64_t kernel; /* Output. */
};

struct fargpu_launch {
  uint32_t version, flags;
  uint64_t arguments, arguments_size; /* Laid out as a C struct of the kernel's parameters. */
  uint64_t kernel;
  uint32_t grid[3], block[3];
  uint64_t shared_bytes;
};

struct fargpu_sync {
  uint32_t version, flags;
};

/* Number 0 is private to fargpu's own libraries. */
#define FARGPU_IOC_QUERY _IOWR(0xfa, 1, struct fargpu_query)
#define FARGPU_IOC_SELECT _IOW(0xfa, 2, struct fargpu_select)
#define FARGPU_IOC_ALLOC _IOWR(0xfa, 3, struct fargpu_alloc)
#define FARGPU_IOC_FREE _IOW(0xfa, 4, struct fargpu_free)
#define FARGPU_IOC_UPLOAD _IOW(0xfa, 5, struct fargpu_copy)
#define FARGPU_IOC_DOWNLOAD _IOW(0xfa, 6, struct fargpu_copy)
#define FARGPU_IOC_LOAD _IOWR(0xfa, 7, struct fargpu_load)
#define FARGPU_IOC_UNLOAD _IOW(0xfa, 8, struct fargpu_unload)
#define FARGPU_IOC_KERNEL _IOWR(0xfa, 9, struct fargpu_kernel)
#define FARGPU_IOC_LAUNCH _IOW(0xfa, 10, struct fargpu_launch)
#define FARGPU_IOC_SYNC _IOW(0xfa, 11, struct fargpu_sync)

#endif
