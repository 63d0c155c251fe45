# The keys of sriov-network-device-plugin...
resourceList:
  - resourcePrefix: nvidia.com
    resourceName: rdma_vf
    selectors:
      pfNames: ["rail0#0-3", "rail4#0-3"]
      isRdma: true
  - resourcePrefix: nvidia.com
    resourceName: storage_vf
    selectors:
      pfNames: [rail7]
      drivers: [mlx5_ib]  # The mistake: that is the RDMA module, not the PCI driver.
      isRdma: true
# ...and those of k8s-rdma-shared-dev-plugin.
configList:
  - resourceName: shared_rail1
    rdmaHcaMax: 10
    selectors:
      ifNames: [rail1]
