// Runs one of the programs through a real host, for its seed.

#include <cstdlib>

#include "tests/fuzz/notices_programs.h"

int main(int count, char** arguments) {
  return count == 2 && fargpu::fuzz::runProgram(std::atoi(arguments[1])) ? 0 : 1;
}
