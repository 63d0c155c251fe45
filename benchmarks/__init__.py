"""Speed and memory, each as a ratio beside a peer in the same run."""
