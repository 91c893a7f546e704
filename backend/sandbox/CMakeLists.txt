# What confines a worker, as part of `backend`.
