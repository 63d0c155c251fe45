resourceList:
- resourcePrefix: example.com
  resourceName: rdma_vf
  api: dra
  memlock: true
  podEnv: true
  selectors: {vendors: ["15b3"], devices: ["101e"], isRdma: true}
locality:
  rail0: {rail: a}
  rail1: {rail: b}
