#include "backend/softgpu/decode/register_sharing.h"

#include <algorithm>
#include <map>

namespace fargpu::soft {
namespace {

// A stretch of statements, both ends included.
struct Stretch {
  std::size_t first;
  std::size_t last;
};

struct Lifetime {
  std::string_view name;
  Stretch mentions;
  std::size_t labelsBefore;
  bool straight;  // It is surely written first, and no branch leads in between its mentions.
};

template <typename Visit>
void forEachRegisterName(const Operand& operand, Visit visit) {
  if (operand.name.starts_with('%')) visit(operand.name);
  for (const Operand& item : operand.items) forEachRegisterName(item, visit);
}

std::vector<Lifetime> lifetimesIn(std::span<const Statement> body) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<std::string_view, std::size_t> indices;
  std::size_t labels = 0;
  for (std::size_t at = 0; at < body.size(); ++at) {
    if (std::holds_alternative<Label>(body[at])) ++labels;
    const auto* operation = std::get_if<Operation>(&body[at]);
    if (operation == nullptr) continue;
    const auto note = [&](const Operand& operand, bool written) {
      forEachRegisterName(operand, [&](std::string_view name) {
        const auto [entry, isNew] = indices.try_emplace(name, lifetimes.size());
        if (isNew) lifetimes.push_back({name, {at, at}, labels, written});
        Lifetime& lifetime = lifetimes[entry->second];
        lifetime.mentions.last = at;
        lifetime.straight = lifetime.straight && lifetime.labelsBefore == labels;
      });
    };
    // An instruction reads before it writes, and only its first operand can be a result.
    for (const Operand& guard : operation->guard) note(guard, false);
    for (std::size_t index = operation->operands.size(); index-- > 0;) {
      const Operand& operand = operation->operands[index];
      note(operand, index == 0 && operation->guard.empty() && operand.kind != Operand::kAddress);
    }
  }
  return lifetimes;
}

// The stretches that backward branches span, in order, with those that overlap merged.
std::vector<Stretch> loopsIn(std::span<const Statement> body) {
  std::vector<Stretch> loops;
  std::unordered_map<std::string_view, std::size_t> labels;  // Where a name is used twice, the first.
  for (std::size_t at = 0; at < body.size(); ++at) {
    if (const auto* label = std::get_if<Label>(&body[at])) labels.try_emplace(label->name, at);
    const auto* operation = std::get_if<Operation>(&body[at]);
    if (operation == nullptr || operation->operands.empty()) continue;
    const auto target = operation->opcode == "bra" ? labels.find(operation->operands[0].name) : labels.end();
    if (target == labels.end() && operation->opcode != "brx") continue;
    Stretch loop{target == labels.end() ? 0 : target->second, at};
    for (; !loops.empty() && loops.back().last >= loop.first; loops.pop_back()) {
      loop.first = std::min(loop.first, loops.back().first);
    }
    loops.push_back(loop);
  }
  return loops;
}

Stretch loopAround(const std::vector<Stretch>& loops, std::size_t at) {
  const auto loop = std::ranges::lower_bound(loops, at, {}, &Stretch::last);
  return loop != loops.end() && loop->first <= at ? *loop : Stretch{at, at};
}

}  // namespace

std::unordered_map<std::string_view, std::size_t> shareRegisters(std::span<const Statement> body) {
  std::vector<Lifetime> lifetimes = lifetimesIn(body);
  const std::vector<Stretch> loops = loopsIn(body);
  for (Lifetime& lifetime : lifetimes) {
    // Any other value may be carried round a loop.
    if (lifetime.straight) continue;
    lifetime.mentions = {loopAround(loops, lifetime.mentions.first).first,
                         loopAround(loops, lifetime.mentions.last).last};
  }
  std::ranges::sort(lifetimes, {}, [](const Lifetime& lifetime) { return lifetime.mentions.first; });

  std::unordered_map<std::string_view, std::size_t> numbers;
  std::multimap<std::size_t, std::size_t> takenUntil;  // Every number, by the last statement that needs it.
  for (const Lifetime& lifetime : lifetimes) {
    std::size_t number = takenUntil.size();
    if (auto freed = takenUntil.lower_bound(lifetime.mentions.first); freed != takenUntil.begin()) {
      number = takenUntil.extract(--freed).mapped();
    }
    takenUntil.emplace(lifetime.mentions.last, number);
    numbers[lifetime.name] = number;
  }
  return numbers;
}

}  // namespace fargpu::soft
