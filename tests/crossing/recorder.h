#pragma once

#include "tests/crossing/catalog.h"
#include "tests/crossing/driver.h"
#include "tests/crossing/values.h"

// The test's end of the recording driver.
namespace fargpu::test::crossing {

// One call that the driver is in.
class Visit : public Side {
 public:
  Visit(int socket, const Message& call, std::uint64_t currentContext);

  std::string read(std::uint64_t address, std::size_t size) override;
  void write(std::uint64_t address, std::string_view bytes) override;
  std::uint64_t place(std::string_view bytes, std::size_t size) override;
  Message ask(const Message& order) const;
  void tell(const Message& order) const { sendMessage(socket_, order); }

  std::uint64_t word(std::size_t index) const { return as<std::uint64_t>(arguments.at(index).data()); }

  const Function& function;
  const std::uint64_t context;
  std::vector<std::string> arguments;  // None is shorter than a word.

 private:
  int socket_;
};

// Gives the result of a call that a case is waiting for.
using Script = std::optional<CUresult> (*)(Visit&);

// Serves one worker's driver until it ends. Other calls succeed, with the standing answers below.
void serveDriver(int socket, Script script);

// No two are the same.
std::uint64_t newDriverHandle();

inline constexpr int kDriverVersion = 12080, kDevices = 5, kGreatestPriority = -5;
inline constexpr std::size_t kBlockBytes = 1 << 20;  // Of each block of device memory.
inline constexpr std::array<std::array<std::size_t, 2>, 3> kKernelLayout{{{0, 4}, {8, 8}, {32, 24}}};  // Offset, size.

inline std::string deviceName(int device) { return "Recording device " + std::to_string(device); }
inline std::string deviceUuid(int device) { return "recording-gpu-0" + std::to_string(device); }
constexpr std::size_t deviceBytes(int device) { return (std::size_t{0x11} << 32) + device; }
constexpr int deviceAttribute(int attribute, int device) { return 0x7000'0000 + attribute * 16 + device; }

}  // namespace fargpu::test::crossing
