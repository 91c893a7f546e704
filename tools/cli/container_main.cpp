// The `fargpu` command of a container, whose image lacks the libraries that the real one needs.
#include <exception>

#include "tools/cli/smi.h"
#include "transport/base/log.h"

int main(int count, char** words) try {
  const fargpu::Status done = count == 2 && std::string_view(words[1]) == "smi"
                                  ? fargpu::cli::printSmi("libnvidia-ml.so.1")
                                  : fargpu::Error{"in a container, the only command is `fargpu smi`"};
  if (!done) fargpu::logLine(done.error().message);
  return done ? 0 : 1;
} catch (const std::exception& problem) {
  fargpu::logLine(problem.what());
  return 1;
}
