#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// Descriptions of arguments that hold for both the program and the driver. They are plain bytes, in which a token
// stands for each word that differs between the two: a handle, a pointer, a callback.
namespace fargpu::test::crossing {

// The memory of the program, or of the worker during a call to the driver.
class Side {
 public:
  explicit Side(bool driver) : isDriver(driver) {}
  virtual ~Side() = default;

  virtual std::string read(std::uint64_t address, std::size_t size) = 0;
  virtual void write(std::uint64_t address, std::string_view bytes) = 0;
  virtual std::uint64_t place(std::string_view bytes, std::size_t size) = 0;

  const bool isDriver;
  bool fails = false;                             // Whether the driver fails this call.
  std::vector<std::function<void()>> afterwards;  // The program's checks of its outputs.
};

// It fits any pointer, handle or address, as an argument or as a member of a struct.
struct Token {
  std::uint64_t word = 0;

  template <typename T>
  operator T*() const {
    return reinterpret_cast<T*>(word);
  }
  operator unsigned long long() const { return word; }
};

// Sets every byte of a zeroed object but its padding.
template <typename T>
void markUsed(T& object) {
#ifdef __clang__
  if constexpr (std::is_array_v<T>) {
    for (auto& each : object) markUsed(each);
  } else if constexpr (std::is_class_v<T> || std::is_union_v<T>) {
    // Among constant texts, this is given each member, or the address of one that printf could not show.
    const auto mark = []<typename Given>(Given&& given) {
      if constexpr (std::is_pointer_v<Given>) {
        markUsed(*given);
      } else if constexpr (std::is_reference_v<Given> && !std::is_const_v<std::remove_reference_t<Given>>) {
        markUsed(given);
      }
    };
    __builtin_dump_struct(&object, [&](auto&&... all) { (mark(std::forward<decltype(all)>(all)), ...); });
  } else {
    std::memset(static_cast<void*>(&object), 0xff, sizeof object);  // NOLINT(bugprone-sizeof-expression)
  }
#else
  std::memset(static_cast<void*>(&object), 0xff, sizeof object);
  __builtin_clear_padding(&object);
#endif
}

struct Data {
  Data() = default;
  Data(const std::string& text) : Data(raw({text.c_str(), text.size() + 1})) {}

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  Data(const T& value) {
    alignas(T) char used[sizeof(T)] = {};  // NOLINT(bugprone-sizeof-expression)
    markUsed(*reinterpret_cast<T*>(used));
    assign({reinterpret_cast<const char*>(&value), sizeof used}, {used, sizeof used});
  }

  static Data raw(std::string_view bytes);
  void assign(std::string_view given, std::string_view used);
  Data paddedTo(std::size_t size) const;  // With zeroes.
  Data slice(std::size_t offset, std::size_t size) const;
  std::size_t size() const { return bytes.size(); }

  std::string bytes;
  std::string mask;  // Zero for padding, which may hold anything.
};

Data list(std::initializer_list<Data> parts);

// Each is different from the last, and has no zero byte.
Data noise(std::size_t size);
std::string someText();

template <typename T>
T as(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);  // NOLINT(bugprone-sizeof-expression)
  return value;
}

template <typename T>
T any() {
  return as<T>(noise(sizeof(T)).bytes.data());  // NOLINT(bugprone-sizeof-expression)
}

template <typename T>
std::uint64_t wordOf(T* pointer) {
  return reinterpret_cast<std::uint64_t>(pointer);
}

// Pointers. An output must be written, and nothing after it and its `spare` bytes.
Token in(const Data& contents);
Token out(const Data& contents, std::size_t spare = 0);
Token inout(const Data& before, const Data& after);
Token reported(const Data& before, const Data& after);  // Written even if the call fails.

// A word with a value on each side. One that is left 0 is learnt when it first shows, and must then stay the same.
Token twoSided(std::uint64_t inProgram, std::uint64_t inDriver);
inline Token unknown() { return twoSided(0, 0); }
std::uint64_t inProgram(Token token);
std::uint64_t inDriver(Token token);

// A word that means nothing to the driver, or that the worker is free to choose. It is neither compared nor written.
Token ignored();

bool holdsToken(const Data& data);  // In its first word.

// The bytes as `side` should have them. It provides the memory behind each pointer.
std::string render(const Data& data, Side& side, std::string_view over = {});

// Fails the test unless `side` has been given those bytes. Follows each pointer, and writes the outputs.
void compare(const Data& data, std::string_view seen, Side& side, const std::string& where);

void forgetTokens();

}  // namespace fargpu::test::crossing
