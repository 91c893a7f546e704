#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// One request to the worker. Build its body and send it with no wait in between: all requests share one scratch space.
class Request {
 public:
  Request(Call& call, std::uint16_t id, Bytes payload = {});
  Request(Call& call, wire::Message message, Bytes payload = {}) : Request(call, wire::callOf(message), payload) {}

  template <typename Message>
  typename Message::Builder body() {
    return encoder_.emplace(session_.scratch()).init<Message>();
  }

  // In place of a message. The bytes must last until it is sent.
  void setBody(Bytes body) { plainBody_ = body; }

  // Each orders the request after others that use the object, runs it in the object's context, and returns its id.
  Id uses(const Ref<Stream>& stream);
  Id uses(const Ref<Function>& function);
  Id uses(const Ref<Event>& event) { return usesObject(*event); }
  Id uses(const Ref<Module>& module) { return usesObject(*module); }
  Id uses(const Ref<Context>& context);

  // The same, for an object that it creates, destroys or records.
  Id changes(const Object& object);

  void barrier() { header_.flags |= wire::RequestHeader::kBarrier; }
  void barrierForEveryContext() { header_.flags |= wire::RequestHeader::kBarrier | wire::RequestHeader::kEveryContext; }
  void urgent() { header_.flags |= wire::RequestHeader::kUrgent; }
  void observes() { header_.flags |= wire::RequestHeader::kObserves; }

  // Leaves the stream as idle as it was: the request waits for its own work, on the worker.
  void finishesItself() { addsWork_ = false; }

  // The worker will send these bytes.
  void downloadsTo(const wire::Rows& destination);

  std::uint32_t ticket() const { return static_cast<std::uint32_t>(ticket_); }

  CUresult queue();
  CUresult ask();

  // Asks unless the same question was answered before.
  CUresult askOnce();

  // Valid while the request lives. An absent body reads as all defaults.
  template <typename Message>
  typename Message::Reader reply() {
    if (reply_.body.empty()) return {};
    return decoder_.emplace(std::as_bytes(std::span(reply_.body))).template root<Message>();
  }

 private:
  Id usesObject(const Object& object);
  Bytes encoded() { return encoder_ ? encoder_->bytes() : plainBody_; }
  bool needsVerdict() const;
  CUresult send();
  CUresult awaitReply();
  void noteWork(std::uint64_t ticket);

  Call& call_;
  Session& session_;
  Bytes payload_, plainBody_;
  CUresult status_;
  std::uint64_t ticket_;
  wire::RequestHeader header_;
  Ref<Context> context_;
  Ref<Stream> stream_;
  Ref<Code> code_;
  bool addsWork_ = true;
  bool settlesContext_ = false;
  bool fenced_;
  wire::Rows download_;
  std::optional<wire::Encoder> encoder_;
  Session::Reply reply_;
  std::optional<wire::Decoder> decoder_;
};

}  // namespace fargpu::shim
