#include "tests/crossing/values.h"

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "transport/base/text.h"

namespace fargpu::test::crossing {
namespace {

constexpr std::uint64_t kTokenMark = 0x70ce'00c0'0000'0000;  // Noise has no zero byte, so it never looks like this.
constexpr std::size_t kWord = sizeof(std::uint64_t), kGuardBytes = 16;
constexpr char kUnwritten = '\xa5';

struct Meaning {
  enum Kind : std::uint8_t { kIgnored, kTwoSided, kPointer } kind;
  std::array<std::uint64_t, 2> words{};  // By Side::isDriver.
  Data before, after;
  std::size_t spare = 0;
  bool despiteFailure = false;
};

std::deque<Meaning> meanings;

Token tokenFor(Meaning meaning) {
  meanings.push_back(std::move(meaning));
  return {kTokenMark + meanings.size() - 1};
}

Meaning* meaningAt(const Data& data, std::size_t offset) {
  if (offset + kWord > data.size()) return nullptr;
  const std::uint64_t index = as<std::uint64_t>(&data.bytes[offset]) - kTokenMark;
  return index < meanings.size() ? &meanings[index] : nullptr;
}

std::string hexOf(std::string_view bytes) { return toHex(std::as_bytes(std::span(bytes))); }

std::uint64_t providePointer(const Meaning& pointer, Side& side) {
  std::string bytes = render(pointer.before, side);
  const std::size_t room = std::max(bytes.size(), pointer.after.size() + pointer.spare);
  bytes.resize(room + kGuardBytes, kUnwritten);
  const std::uint64_t address = side.place(bytes, bytes.size());
  if (side.isDriver) return address;
  side.afterwards.emplace_back([&pointer, &side, address, room] {
    EXPECT_EQ(side.read(address + room, kGuardBytes), std::string(kGuardBytes, kUnwritten)) << "an output ran over";
    if (!side.fails || pointer.despiteFailure)
      compare(pointer.after, side.read(address, pointer.after.size()), side, "an output in the program");
  });
  return address;
}

void followPointer(const Meaning& pointer, std::uint64_t address, Side& side, const std::string& where) {
  ASSERT_NE(address, 0) << where << " is null";
  std::string seen;
  if (pointer.before.size() > 0) {
    seen = side.read(address, pointer.before.size());
    compare(pointer.before, seen, side, "*" + where);
  }
  if (pointer.after.size() > 0 && (!side.fails || pointer.despiteFailure))
    side.write(address, render(pointer.after, side, seen));
}

}  // namespace

Data Data::raw(std::string_view bytes) {
  Data data;
  data.assign(bytes, std::string(bytes.size(), '\xff'));
  return data;
}

void Data::assign(std::string_view given, std::string_view used) {
  bytes = given;
  mask = used;
  for (std::size_t i = 0; i < size(); ++i) bytes[i] = mask[i] != 0 ? bytes[i] : '\0';
}

Data Data::paddedTo(std::size_t size) const { return list({*this, raw(std::string(size - bytes.size(), '\0'))}); }

Data Data::slice(std::size_t offset, std::size_t size) const {
  Data part;
  part.assign(bytes.substr(offset, size), mask.substr(offset, size));
  return part;
}

Data list(std::initializer_list<Data> parts) {
  Data whole;
  for (const Data& part : parts) {
    whole.bytes += part.bytes;
    whole.mask += part.mask;
  }
  return whole;
}

Data noise(std::size_t size) {
  static std::minstd_rand random;
  std::string bytes(size, '\0');
  for (char& each : bytes) each = static_cast<char>(1 + random() % 255);
  return Data::raw(bytes);
}

std::string someText() { return "text_" + hexOf(noise(6).bytes); }

Token in(const Data& contents) { return inout(contents, {}); }
Token out(const Data& contents, std::size_t spare) { return tokenFor({Meaning::kPointer, {}, {}, contents, spare}); }
Token inout(const Data& before, const Data& after) { return tokenFor({Meaning::kPointer, {}, before, after}); }
Token reported(const Data& before, const Data& after) {
  return tokenFor({Meaning::kPointer, {}, before, after, 0, true});
}

Token twoSided(std::uint64_t inProgram, std::uint64_t inDriver) {
  return tokenFor({Meaning::kTwoSided, {inProgram, inDriver}});
}
std::uint64_t inProgram(Token token) { return meanings.at(token.word - kTokenMark).words[0]; }
std::uint64_t inDriver(Token token) { return meanings.at(token.word - kTokenMark).words[1]; }

Token ignored() { return tokenFor({Meaning::kIgnored}); }

bool holdsToken(const Data& data) { return meaningAt(data, 0) != nullptr; }

std::string render(const Data& data, Side& side, std::string_view over) {
  std::string bytes = data.bytes;
  for (std::size_t offset = 0; offset < bytes.size(); offset += kWord) {
    const Meaning* meaning = meaningAt(data, offset);
    if (meaning == nullptr) continue;
    std::uint64_t word = meaning->words[side.isDriver ? 1 : 0];
    if (meaning->kind == Meaning::kPointer) word = providePointer(*meaning, side);
    if (meaning->kind == Meaning::kIgnored && offset < over.size()) word = as<std::uint64_t>(&over[offset]);
    std::memcpy(&bytes[offset], &word, kWord);
  }
  return bytes;
}

void compare(const Data& data, std::string_view seen, Side& side, const std::string& where) {
  for (std::size_t offset = 0; offset < data.size(); offset += kWord) {
    const std::string place = offset == 0 ? where : where + "+" + std::to_string(offset);
    Meaning* meaning = meaningAt(data, offset);
    if (meaning == nullptr) {
      const Data wanted = data.slice(offset, kWord);
      Data got;
      got.assign(seen.substr(offset, wanted.size()), wanted.mask);
      if (got.bytes != wanted.bytes)
        ADD_FAILURE() << place << " is " << hexOf(got.bytes) << ", not " << hexOf(wanted.bytes);
      continue;
    }
    const auto word = as<std::uint64_t>(&seen[offset]);
    if (meaning->kind == Meaning::kPointer) followPointer(*meaning, word, side, place);
    if (meaning->kind != Meaning::kTwoSided) continue;
    std::uint64_t& known = meaning->words[side.isDriver ? 1 : 0];
    if (known == 0) known = word;
    EXPECT_NE(word, 0) << place;
    EXPECT_EQ(word, known) << place;
  }
}

void forgetTokens() { meanings.clear(); }

}  // namespace fargpu::test::crossing
