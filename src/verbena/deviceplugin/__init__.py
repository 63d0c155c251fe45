"""Kubelet's device plugin protocol, translated into offers and holds."""
