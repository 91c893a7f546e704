#pragma once

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "transport/base/bytes.h"
#include "transport/base/log.h"

namespace fargpu::cli {

// A daemon holds several descriptors for each program, and must outlive the reader of its log.
inline void prepareToServe() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  std::signal(SIGPIPE, SIG_IGN);
  ::mallopt(M_MMAP_THRESHOLD, 128 * kKiB);  // Or glibc raises it, and keeps the buffers of sessions that have ended.
}

// Ends without running destructors, since a daemon's threads are still at work.
[[noreturn]] inline void runAndExit(int (*body)(int, char**), int count, char** words) {
  int status = 1;
  try {
    status = body(count, words);
  } catch (const std::exception& problem) {
    logLine(problem.what());
  }
  ::_exit(std::fflush(nullptr) == 0 ? status : 1);
}

}  // namespace fargpu::cli
