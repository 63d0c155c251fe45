"""A node with its own kernel, SR-IOV adapters and soft RoCE, in QEMU. See docs/lab.md."""
