"""Finding the cause of an empty pool, a stuck pod or a failed RDMA test. It changes nothing."""
