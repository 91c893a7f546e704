#include "driver-shim/core/callbacks.h"

#include "driver-shim/core/request.h"

namespace fargpu::shim {

Ref<Callback> Callbacks::add(Call& call, Callback callback) {
  do {
    callback.id = ++lastId_;
  } while (callback.id == 0 || find(callback.id));
  auto added = std::make_shared<Callback>(std::move(callback));
  if (added->kind == Callback::Kind::kNode) {
    if (ofNodes_.size() >= pruneAt_) {
      std::erase_if(ofNodes_, [](const auto& each) { return each.second.expired(); });
      pruneAt_ = 2 * ofNodes_.size() + 16;
    }
    ofNodes_[added->id] = added;
  } else {
    owned_[added->id] = added;
    ++counts_[static_cast<std::size_t>(added->kind)];
  }
  if (anyStanding()) call.client().service.wake();
  expect();
  return added;
}

Ref<Callback> Callbacks::addHostFunction(Call& call, Callback::Kind kind, Id context, CUhostFn function, void* data) {
  const auto body = [=](Call& own, const Callback::Invocation&) { own.unlocked([&] { function(data); }); };
  return add(call, {kind, context, body, {function, data}});
}

Ref<Callback> Callbacks::find(std::uint32_t id) const {
  if (const auto found = owned_.find(id); found != owned_.end()) return found->second;
  const auto found = ofNodes_.find(id);
  return found != ofNodes_.end() ? found->second.lock() : nullptr;
}

void Callbacks::remove(std::uint32_t id) {
  if (const auto removed = owned_.extract(id)) --counts_[static_cast<std::size_t>(removed.mapped()->kind)];
}

void Callbacks::removeOf(Id context, bool onlyUploads) {
  for (auto each = owned_.begin(); each != owned_.end();) {
    const Ref<Callback> callback = each++->second;
    if (callback->context == context && (!onlyUploads || callback->kind == Callback::Kind::kUpload))
      remove(callback->id);
  }
}

void Callbacks::removeFailedUpload(std::uint32_t ticket) {
  const auto found = std::find_if(owned_.begin(), owned_.end(), [&](const auto& each) {
    return each.second->kind == Callback::Kind::kUpload && each.second->ticket == ticket;
  });
  if (found != owned_.end()) remove(found->first);
}

bool Callbacks::reads(wire::Span host) const {
  return std::any_of(owned_.begin(), owned_.end(), [&](const auto& each) {
    const wire::Span source = each.second->source;
    return source.address < host.address + host.size && host.address < source.address + source.size;
  });
}

void Callbacks::arrived(const wire::NoticeHeader& notice, Bytes body) {
  constexpr std::size_t kMaxDue = 65536;
  if (body.size() < sizeof(std::uint64_t)) throw wire::Malformed("a callback notice is cut short");
  const auto gate = loadAt<std::uint64_t>(body.data());
  const Ref<Callback> callback = find(notice.ticket);
  const bool droppable = !callback || callback->kind == Callback::Kind::kStanding;
  if (due_.size() >= kMaxDue && droppable && gate == 0) return;
  if (due_.size() >= 2 * kMaxDue + owned_.size()) throw wire::Malformed("more callbacks are due than were made");
  const Bytes argument = body.subspan(sizeof gate);
  due_.push_back({notice.ticket, static_cast<CUresult>(notice.result), notice.bulkPosition, gate,
                  std::string(reinterpret_cast<const char*>(argument.data()), argument.size())});
  thread_.wanted.notify_one();
}

void Callbacks::runNext(Call& call) {
  const Callback::Invocation invocation = std::move(due_.front());
  due_.pop_front();
  Session& session = call.session();
  if (session.await(call.lock(), [&] { return session.delivered(invocation.bulkPosition); }) != CUDA_SUCCESS) return;
  const Ref<Callback> callback = find(invocation.callback);
  if (callback) callback->body(call, invocation);
  if (callback && callback->kind != Callback::Kind::kStanding) remove(callback->id);
  session.notify();
  if (invocation.gate == 0) return;

  if (callback && callback->kind != Callback::Kind::kUpload) call.client().mirrors.sendChangesNow(call);
  Request request(call, wire::Message::RESUME);
  request.body<wire::Resume>().setGate(invocation.gate);
  request.urgent();
  request.queue();
}

void Callbacks::run(Call& call) {
  Client& client = call.client();
  Callbacks& self = client.callbacks;
  while (!client.session.lost()) {
    if (!self.due_.empty()) {
      self.runNext(call);
    } else if (client.answersCallbacks()) {
      client.session.await(call.lock(), [&] { return !self.due_.empty() || !client.answersCallbacks(); });
    } else {
      self.thread_.wanted.wait(call.lock());
    }
  }
}

}  // namespace fargpu::shim
