"""The IPAM type `verbena-ipam`: addresses that are unique in the cluster, given out by nodes."""

from verbena.networks import OWN_IPAM

TYPE = OWN_IPAM
