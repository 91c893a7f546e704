#include "transport/auth/invite.h"

#include <fmt/core.h>

#include <algorithm>

#include "transport/base/text.h"

namespace fargpu {
namespace {
constexpr std::string_view kScheme = "fargpu1://";
}

Status checkName(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (name.empty() || name.size() > 64 || name[0] == '.' || !std::all_of(name.begin(), name.end(), allowed)) {
    return Error{
        fmt::format("'{}' cannot be a name; use up to 64 of a-z, A-Z, 0-9, '-', '_' and '.', with no '.' first",
                    name.substr(0, 80))};
  }
  return Ok{};
}

Result<Invite> Invite::parse(std::string_view text) {
  // An invite is plain ASCII with no spaces or quotes, so the rest was added on its way here.
  std::string line(text);
  std::erase_if(line, [](unsigned char c) { return c <= ' ' || c >= 0x7f || std::strchr("\"'`<>", c) != nullptr; });
  const std::string folded = lowercase(line);
  const std::size_t start = folded.find(kScheme);
  if (start == std::string::npos) {
    return Error{fmt::format("this is not an invite: `fargpu invite NAME` prints one, starting {}", kScheme)};
  }
  if (start != folded.rfind(kScheme)) return Error{"this text holds several invites; give one"};

  const Error damaged{"the invite is cut short or damaged; copy the whole line again"};
  std::string_view rest = std::string_view(line).substr(start + kScheme.size());
  const auto take = [&](char separator) {
    const std::string_view field = rest.substr(0, rest.find(separator));
    rest.remove_prefix(std::min(field.size() + 1, rest.size()));
    return field;
  };
  Invite invite{.name = std::string(take('@'))};
  const Result<Address> address = Address::parse(take('/'));
  if (!checkName(invite.name) || !address || !fromHex(take('/'), invite.fingerprint) ||
      !fromHex(rest.substr(0, 2 * invite.secret.size()), invite.secret)) {
    return damaged;
  }
  invite.address = *address;
  return invite;
}

std::string Invite::text() const {
  return fmt::format("{}{}@{}/{}/{}", kScheme, name, address.text(), toHex(fingerprint), toHex(secret));
}

}  // namespace fargpu
