"""Reading what perftest, NCCL and UCX have printed."""
