#include "driver-shim/private/handshake.h"

#include <vector>

namespace fargpu::shim {
namespace {

constexpr std::size_t kBlock = sizeof(Answer);

// RFC 1319's permutation, made from the digits of pi.
constexpr std::array<std::uint8_t, 256> kShuffle = {
    41,  46,  67,  201, 162, 216, 124, 1,   61,  54,  84,  161, 236, 240, 6,   19,  98,  167, 5,   243, 192, 199,
    115, 140, 152, 147, 43,  217, 188, 76,  130, 202, 30,  155, 87,  60,  253, 212, 224, 22,  103, 66,  111, 24,
    138, 23,  229, 18,  190, 78,  196, 214, 218, 158, 222, 73,  160, 251, 245, 142, 187, 47,  238, 122, 169, 104,
    121, 145, 21,  178, 7,   63,  148, 194, 16,  137, 11,  34,  95,  33,  128, 127, 93,  154, 90,  144, 50,  39,
    53,  62,  204, 231, 191, 247, 151, 3,   255, 25,  48,  179, 72,  165, 181, 209, 215, 94,  146, 42,  172, 86,
    170, 198, 79,  184, 56,  210, 150, 164, 125, 182, 118, 252, 107, 226, 156, 116, 4,   241, 69,  157, 112, 89,
    100, 113, 135, 32,  134, 91,  207, 101, 230, 45,  168, 2,   27,  96,  37,  173, 174, 176, 185, 246, 28,  70,
    97,  105, 52,  64,  126, 15,  85,  71,  163, 35,  221, 81,  175, 58,  195, 92,  249, 206, 186, 197, 234, 38,
    44,  83,  13,  110, 133, 40,  132, 9,   211, 223, 205, 244, 65,  129, 77,  82,  106, 220, 55,  200, 108, 193,
    171, 250, 36,  225, 123, 8,   12,  189, 177, 74,  120, 136, 149, 139, 227, 99,  232, 109, 233, 203, 213, 254,
    59,  0,   29,  57,  242, 239, 183, 14,  102, 88,  208, 228, 166, 119, 114, 248, 235, 117, 75,  10,  49,  68,
    80,  180, 143, 237, 31,  26,  219, 153, 141, 51,  159, 17,  131, 20};

constexpr Answer kKey = {0x14, 0x6a, 0xdd, 0xae, 0x53, 0xa9, 0xa7, 0x52,
                         0xaa, 0x08, 0x41, 0x36, 0x0b, 0xf5, 0x5a, 0x9f};

// The answers to the first two rounds never change.
constexpr std::array<std::array<std::uint64_t, 2>, 2> kFixedAnswers = {
    {{0x3341181c03cb675c, 0x8ed383aa1f4cd1e8}, {0x1841181c03cb675c, 0x8ed383aa1f4cd1e8}}};

// One half of an HMAC (RFC 2104).
Answer keyedDigest(std::uint8_t pad, std::initializer_list<Bytes> parts) {
  std::vector<std::byte> message;
  for (const std::uint8_t byte : kKey) message.push_back(static_cast<std::byte>(byte ^ pad));
  for (const Bytes part : parts) message.insert(message.end(), part.begin(), part.end());
  return md2(message);
}

}  // namespace

Answer md2(Bytes message) {
  std::vector<std::uint8_t> blocks(message.size());
  copyBytes(blocks.data(), message);
  const std::size_t padding = kBlock - message.size() % kBlock;
  blocks.resize(message.size() + padding, static_cast<std::uint8_t>(padding));

  Answer checksum{};
  for (std::size_t i = 0, last = 0; i < blocks.size(); ++i) last = checksum[i % kBlock] ^= kShuffle[blocks[i] ^ last];
  blocks.insert(blocks.end(), checksum.begin(), checksum.end());

  std::array<std::uint8_t, 3 * kBlock> state{};
  for (std::size_t start = 0; start < blocks.size(); start += kBlock) {
    for (std::size_t i = 0; i < kBlock; ++i) {
      state[kBlock + i] = blocks[start + i];
      state[2 * kBlock + i] = blocks[start + i] ^ state[i];
    }
    for (std::size_t round = 0, carry = 0; round < 18; carry = (carry + round++) % 256) {
      for (std::uint8_t& byte : state) carry = byte ^= kShuffle[carry];
    }
  }
  return loadAt<Answer>(state.data());
}

Answer answerChallenge(const Challenge& challenge, std::span<const DeviceIdentity> devices) {
  const std::size_t round = challenge.runtimeVersion % 10;
  if (round < kFixedAnswers.size()) return loadAt<Answer>(kFixedAnswers[round].data());
  return keyedDigest(0x5c, {bytesOf(keyedDigest(0x36, {bytesOf(challenge), std::as_bytes(devices)}))});
}

}  // namespace fargpu::shim
