/* Squares eight numbers on the GPU, with no CUDA library: cc ioctl.c && ./a.out [NODE] */
#include <fargpu/ioctl.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

static const char ptx[] =
    ".version 8.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry square(.param .u64 data) {\n"
    "  .reg .b32 %r; .reg .b64 %base, %at;\n"
    "  ld.param.u64 %base, [data]; mov.u32 %r, %tid.x; mad.wide.u32 %at, %r, 4, %base;\n"
    "  ld.global.u32 %r, [%at]; mul.lo.u32 %r, %r, %r; st.global.u32 [%at], %r; ret;\n"
    "}\n";

static int must(int result, const char* what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}

int main(int argc, char** argv) {
  enum { V = FARGPU_IOCTL_VERSION };
  uint32_t data[8] = {1, 2, 3, 4, 5, 6, 7, 8};
  const int gpu = must(open(argc > 1 ? argv[1] : "/dev/fargpu0", O_RDWR), "open");

  struct fargpu_alloc block = {V, .size = sizeof data};
  must(ioctl(gpu, FARGPU_IOC_ALLOC, &block), "allocate");
  struct fargpu_copy copy = {V, .host = (uintptr_t)data, .size = sizeof data, .address = block.address};
  must(ioctl(gpu, FARGPU_IOC_UPLOAD, &copy), "upload");

  struct fargpu_load load = {V, .image = (uintptr_t)ptx, .image_size = sizeof ptx};
  must(ioctl(gpu, FARGPU_IOC_LOAD, &load), "load");
  struct fargpu_kernel square = {V, .name = (uintptr_t)"square", .name_size = 6, .module = load.module};
  must(ioctl(gpu, FARGPU_IOC_KERNEL, &square), "find the kernel");
  struct fargpu_launch launch = {V,
                                 .arguments = (uintptr_t)&block.address,
                                 .arguments_size = sizeof block.address,
                                 .kernel = square.kernel,
                                 .grid = {1, 1, 1},
                                 .block = {8, 1, 1}};
  must(ioctl(gpu, FARGPU_IOC_LAUNCH, &launch), "launch");

  struct pollfd done = {gpu, POLLIN};
  must(poll(&done, 1, -1), "poll");
  must(ioctl(gpu, FARGPU_IOC_DOWNLOAD, &copy), "download");
  for (int i = 0; i < 8; ++i) printf("%u%c", data[i], i < 7 ? ' ' : '\n');
  return 0; /* Closing the descriptor frees everything. */
}
