// Opens each library that its arguments name, and prints the name of the first GPU. It needs only the C library.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#define FIND(name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

int main(int count, char** words) {
  void* first = nullptr;
  for (int i = 1; i < count; ++i) {
    void* library = dlopen(words[i], RTLD_NOW);
    char name[64] = {};
    if (library == nullptr || FIND(cuInit) == nullptr) {
      std::fprintf(stderr, "%s\n", library == nullptr ? dlerror() : "it is not a driver");
      return 1;
    }
    if (FIND(cuInit)(0) != CUDA_SUCCESS || FIND(cuDeviceGetName)(name, sizeof name, 0) != CUDA_SUCCESS) return 1;
    if (first == nullptr) first = library;
    std::printf("%s\n", library == first ? name : "a second copy");
  }
  std::printf("user %u, %s nvidiactl\n", getuid(), access("/dev/nvidiactl", F_OK) == 0 ? "with" : "without");
}
