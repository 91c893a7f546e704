#include "tools/cli/settings_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "tools/cli/home.h"
#include "tools/cli/record.h"

namespace fargpu::cli {
namespace {

// As it would be typed after the option.
std::optional<std::string> typedForm(const toml::node& value) {
  if (const auto* text = value.as_string()) return text->get();
  const auto* number = value.as_integer();
  if (number == nullptr) return std::nullopt;
  return fmt::format(fmt::runtime(number->flags() == toml::value_flags::format_as_octal ? "0{:o}" : "{}"),
                     number->get());
}

Result<std::vector<std::string>> valuesFor(const CLI::Option& option, const toml::node& value) {
  if (!takesValue(option)) {
    if (!value.is_boolean()) return Error{"write true or false, with no quotes"};
    return std::vector<std::string>{value.value_or(false) ? "true" : "false"};
  }
  std::vector<std::string> values;
  const toml::array* list = value.as_array();
  for (std::size_t i = 0; i < (list != nullptr ? list->size() : 1); ++i) {
    const std::optional<std::string> typed = typedForm(list != nullptr ? (*list)[i] : value);
    if (!typed) return Error{fmt::format("write its {} in quotes", option.get_type_name())};
    values.push_back(*typed);
  }
  if (option.get_type_name() == "LIST") return std::vector{fmt::format("{}", fmt::join(values, ","))};
  if (values.empty() || (values.size() > 1 && option.get_items_expected_max() == 1)) return Error{"give one value"};
  return values;
}

Result<Setting> readSetting(const std::string& path, const CLI::App& command, std::string_view written,
                            const toml::node& value) {
  Setting setting{
      command.get_name(), lowercase(written), {}, fmt::format("{}, line {}", path, value.source().begin.line)};
  std::replace(setting.key.begin(), setting.key.end(), '_', '-');
  std::vector<std::string> keys;
  for (const CLI::Option* option : settingsOf(command)) {
    keys.push_back(option->get_lnames().front());
    if (!option->check_lname(setting.key)) continue;
    const Result<std::vector<std::string>> values = valuesFor(*option, value);
    if (!values)
      return Error{
          fmt::format("{}: `{}` has the wrong kind of value; {}", setting.place, written, values.error().message)};
    setting.values = *values;
    return setting;
  }
  return Error{fmt::format("{}: `{}` is not a setting of [{}]; write one of {}", setting.place, written,
                           setting.command, fmt::join(keys, ", "))};
}

}  // namespace

Result<std::vector<Setting>> readSettings(const CLI::App& app, const std::string& file) {
  std::vector<Setting> settings;
  const Result<Home> home = Home::locate();
  const std::string path = home ? (home->folder() / file).string() : "";
  if (::access(path.c_str(), F_OK) != 0) return settings;
  const Result<std::optional<toml::table>> whole = readToml(path);
  if (!whole && whole.error().message.starts_with(path + ", line"))
    return Error{whole.error().message + "; each line is [table] or key = value, and words and sizes go in quotes"};
  FARGPU_TRY(whole);
  const std::optional<toml::table>& top = *whole;
  if (!top) return settings;

  std::map<std::string, const CLI::App*> commands;
  std::vector<std::string> tables;
  for (const CLI::App* command : commandsOf(app)) {
    if (settingsFileOf(*command) != file || settingsOf(*command).empty()) continue;
    commands[command->get_name()] = command;
    tables.push_back("[" + command->get_name() + "]");
  }
  std::optional<Setting> forAll;
  for (const auto& [key, value] : *top) {
    const std::string name = lowercase(key.str());
    if (name == "host" && commands.contains("run")) {
      FARGPU_LET(setting, readSetting(path, *commands["run"], name, value));
      setting.command.clear();
      forAll = setting;
    } else if (value.is_table() && commands.contains(name)) {
      for (const auto& [innerKey, innerValue] : *value.as_table()) {
        FARGPU_LET(setting, readSetting(path, *commands[name], innerKey.str(), innerValue));
        const auto same = [&](const Setting& each) { return each.command == name && each.key == setting.key; };
        if (std::any_of(settings.begin(), settings.end(), same))
          return Error{fmt::format("{}: `{}` is set twice; keep one", setting.place, setting.key)};
        settings.push_back(setting);
      }
    } else {
      return Error{fmt::format("{}, line {}: `{}` is not one of its tables; put each setting under one of {}", path,
                               value.source().begin.line, key.str(), fmt::join(tables, ", "))};
    }
  }
  if (forAll) settings.push_back(*forAll);
  return settings;
}

Result<std::vector<Setting>> applySettings(const CLI::App& app, CLI::App& command) {
  std::vector<Setting> applied;
  if (settingsOf(command).empty()) return applied;
  FARGPU_LET(settings, readSettings(app, settingsFileOf(command)));
  std::set<const CLI::Option*> fromFile;
  for (const Setting& setting : settings) {
    CLI::Option* option = command.get_option_no_throw("--" + setting.key);
    if (option == nullptr || option->count() > 0 || (!setting.command.empty() && setting.command != command.get_name()))
      continue;
    const bool turnsOff = !takesValue(*option) && setting.values[0] == "false";
    bool overridden = false;
    for (const CLI::Option* rival : option->get_excludes()) {
      if (fromFile.contains(rival) && !turnsOff)
        return Error{fmt::format("{}: `{}` cannot go with `{}`; keep one", setting.place, setting.key,
                                 rival->get_lnames().front())};
      overridden = overridden || rival->count() > 0;
    }
    if (overridden || (turnsOff && !option->get_excludes().empty())) continue;
    for (const std::string& value : setting.values)
      option->add_result(takesValue(*option) ? value : option->get_flag_value(setting.key, value));
    option->run_callback();
    fromFile.insert(option);
    applied.push_back(setting);
  }
  return applied;
}

}  // namespace fargpu::cli
