"""RDMA, SR-IOV and InfiniBand networking for Kubernetes."""

__version__ = "0.2.0"
