# The RDMA carrier, as part of `transport`.
