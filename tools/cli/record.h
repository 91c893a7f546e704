#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <optional>

#include "transport/base/fd.h"
#include "transport/base/result.h"

// Small private files, and the TOML records kept in them.
namespace fargpu::cli {

enum class IfExists : std::uint8_t { kReplace, kKeep };

// Returns the file, still open.
Result<Fd> writePrivate(const std::filesystem::path& path, std::string_view text, IfExists ifExists);

// Empty if there is no such file.
Result<std::optional<std::string>> readSmall(const std::filesystem::path& path);

// Likewise.
Result<std::optional<toml::table>> readToml(const std::filesystem::path& path);

Result<Fd> writeRecord(const std::filesystem::path& path, toml::table record);

// A misspelt key or a value of the wrong type is an error: read as absent, it could lift a limit.
using Fields = std::initializer_list<std::pair<std::string_view, toml::node_type>>;
Result<std::optional<toml::table>> readRecord(const std::filesystem::path& path, Fields fields);

}  // namespace fargpu::cli
