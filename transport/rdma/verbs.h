#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>

#include "transport/base/result.h"

namespace fargpu::rdma {

// Posting and polling are inline functions, which call the provider directly.
// clang-format off
#define FARGPU_VERBS(X)                                                                                           \
  X(ibv_ack_cq_events) X(ibv_alloc_pd) X(ibv_create_comp_channel) X(ibv_create_cq) X(ibv_dealloc_pd)              \
  X(ibv_dereg_mr) X(ibv_destroy_comp_channel) X(ibv_destroy_cq) X(ibv_get_cq_event) X(ibv_query_device)           \
  X(ibv_query_port) X(ibv_reg_mr_iova) X(ibv_wc_status_str)                                                       \
  X(rdma_accept) X(rdma_ack_cm_event) X(rdma_bind_addr) X(rdma_connect) X(rdma_create_event_channel)              \
  X(rdma_create_id) X(rdma_create_qp) X(rdma_destroy_event_channel) X(rdma_destroy_id) X(rdma_destroy_qp)         \
  X(rdma_free_devices) X(rdma_get_cm_event) X(rdma_get_devices) X(rdma_listen) X(rdma_reject)                     \
  X(rdma_resolve_addr) X(rdma_resolve_route) X(rdma_set_option)
// clang-format on

// libibverbs and librdmacm.
struct Verbs {
#define FARGPU_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses): a declarator.
  FARGPU_VERBS(FARGPU_DECLARE)
#undef FARGPU_DECLARE
};

// verbs() may be used once this has succeeded.
Status loadVerbs();
const Verbs& verbs();

struct Release {
  void operator()(ibv_pd* domain) const noexcept { verbs().ibv_dealloc_pd(domain); }
  void operator()(ibv_mr* region) const noexcept { verbs().ibv_dereg_mr(region); }
  void operator()(ibv_cq* queue) const noexcept { verbs().ibv_destroy_cq(queue); }
  void operator()(ibv_comp_channel* channel) const noexcept { verbs().ibv_destroy_comp_channel(channel); }
  void operator()(ibv_context** devices) const noexcept { verbs().rdma_free_devices(devices); }
  void operator()(rdma_event_channel* channel) const noexcept { verbs().rdma_destroy_event_channel(channel); }
  void operator()(rdma_cm_id* id) const noexcept { verbs().rdma_destroy_id(id); }
};
template <typename T>
using Owned = std::unique_ptr<T, Release>;

// What to tell someone whose memlock limit is in the way.
std::string memlockRemedy();

}  // namespace fargpu::rdma
