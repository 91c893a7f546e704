#include "tools/cli/record.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <sstream>

namespace fargpu::cli {
namespace {

constexpr std::int64_t kFormat = 1;
constexpr std::size_t kMaxFileBytes = 65536;

}  // namespace

Result<Fd> writePrivate(const std::filesystem::path& path, std::string_view text, IfExists ifExists) {
  std::filesystem::path folder;
  for (const auto& part : path.parent_path())
    ::mkdir((folder /= part).c_str(), 0700);  // Creating the file reports any fault.
  std::string draft = path.string() + ".XXXXXX";
  Fd file(::mkostemp(draft.data(), O_CLOEXEC));
  if (!file) return Error::fromErrno("write " + path.string());
  const bool saved = ::write(file.get(), text.data(), text.size()) == std::ssize(text) && ::fsync(file.get()) == 0 &&
                     (ifExists == IfExists::kReplace ? ::rename(draft.c_str(), path.c_str()) == 0
                                                     : ::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int code = errno;
  ::unlink(draft.c_str());
  if (!saved) return Error::fromCode("write " + path.string(), code);
  return file;
}

Result<std::optional<std::string>> readSmall(const std::filesystem::path& path) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno == ENOENT) return std::optional<std::string>();
  std::string text(kMaxFileBytes + 1, '\0');
  const ssize_t size = file ? ::read(file.get(), text.data(), text.size()) : -1;
  if (size < 0) return Error::fromErrno("read " + path.string());
  if (size == std::ssize(text)) return Error{path.string() + " is larger than 64 KiB, so it is not fargpu's"};
  return std::optional(text.substr(0, size));
}

Result<Fd> writeRecord(const std::filesystem::path& path, toml::table record) {
  record.insert("format", kFormat);
  std::ostringstream text;
  text << record << '\n';
  return writePrivate(path, text.str(), IfExists::kReplace);
}

Result<std::optional<toml::table>> readToml(const std::filesystem::path& path) {
  FARGPU_LET(text, readSmall(path));
  if (!text) return std::optional<toml::table>();
  try {
    return std::optional<toml::table>(toml::parse(*text));
  } catch (const toml::parse_error& problem) {
    return Error{fmt::format("{}, line {}: {}", path.string(), problem.source().begin.line, problem.description())};
  }
}

Result<std::optional<toml::table>> readRecord(const std::filesystem::path& path, Fields fields) {
  FARGPU_LET(found, readToml(path));
  if (!found) return std::optional<toml::table>();
  toml::table& record = *found;
  if (record["format"].value_exact<std::int64_t>() != kFormat) {
    return Error{
        fmt::format("{} does not say `format = {}`; if a newer fargpu wrote it, upgrade", path.string(), kFormat)};
  }
  record.erase("format");
  for (const auto& [key, value] : record) {
    const auto fits = [name = key.str(), type = value.type()](const auto& field) {
      return field.first == name && field.second == type;
    };
    if (std::none_of(fields.begin(), fields.end(), fits)) {
      return Error{fmt::format("{}, line {}: `{}` is not a setting, or its value is of the wrong type", path.string(),
                               value.source().begin.line, key.str())};
    }
  }
  return std::optional(std::move(record));
}

}  // namespace fargpu::cli
