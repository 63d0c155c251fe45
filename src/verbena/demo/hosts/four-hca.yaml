# Four InfiniBand ConnectX-6 behind PCIe switches, without VFs, and a two-port X710.
adapters:
  - address: "0000:14:00.0"
    model: connectx-6
    netdev: ibs2
    link: infiniband
    numa: 0
    bridges: ["0000:09:02.0", "0000:0a:00.0", "0000:0b:08.0", "0000:12:00.0", "0000:13:00.0"]
  - address: "0000:30:00.0"
    model: connectx-6
    netdev: ibs1
    link: infiniband
    numa: 0
    bridges: ["0000:1a:02.0", "0000:1b:00.0", "0000:1c:08.0", "0000:2e:00.0", "0000:2f:00.0"]
  - address: "0000:b9:00.0"
    model: connectx-6
    netdev: ibs8
    link: infiniband
    numa: 1
    bridges: ["0000:b0:02.0", "0000:b1:00.0", "0000:b2:04.0", "0000:b7:00.0", "0000:b8:10.0"]
  - address: "0000:d2:00.0"
    model: connectx-6
    netdev: ibs9
    link: infiniband
    numa: 1
    bridges: ["0000:c9:02.0", "0000:ca:00.0", "0000:cb:04.0", "0000:d0:00.0", "0000:d1:10.0"]
  - address: "0000:68:00.0"
    model: x710
    netdev: eno1
    numa: 0
    bridges: ["0000:67:02.0"]
  - address: "0000:68:00.1"
    model: x710
    netdev: eno2
    numa: 0
    bridges: ["0000:67:02.0"]
uplink: eno1
