# Eight ConnectX-7 RoCE rails with 8 VFs each: two rails to a PCIe switch, two switches to a
# NUMA node. The default route goes through a bond of two X710 ports.
adapters:
  - address: "0000:19:00.0"
    model: connectx-7
    netdev: rail0
    numa: 0
    vfs: 8
    bridges: ["0000:16:01.0", "0000:17:00.0", "0000:18:00.0"]
  - address: "0000:1a:00.0"
    model: connectx-7
    netdev: rail1
    numa: 0
    vfs: 8
    bridges: ["0000:16:01.0", "0000:17:00.0", "0000:18:01.0"]
  - address: "0000:39:00.0"
    model: connectx-7
    netdev: rail2
    numa: 0
    vfs: 8
    bridges: ["0000:36:01.0", "0000:37:00.0", "0000:38:00.0"]
  - address: "0000:3a:00.0"
    model: connectx-7
    netdev: rail3
    numa: 0
    vfs: 8
    bridges: ["0000:36:01.0", "0000:37:00.0", "0000:38:01.0"]
  - address: "0000:99:00.0"
    model: connectx-7
    netdev: rail4
    numa: 1
    vfs: 8
    bridges: ["0000:96:01.0", "0000:97:00.0", "0000:98:00.0"]
  - address: "0000:9a:00.0"
    model: connectx-7
    netdev: rail5
    numa: 1
    vfs: 8
    bridges: ["0000:96:01.0", "0000:97:00.0", "0000:98:01.0"]
  - address: "0000:b9:00.0"
    model: connectx-7
    netdev: rail6
    numa: 1
    vfs: 8
    bridges: ["0000:b6:01.0", "0000:b7:00.0", "0000:b8:00.0"]
  - address: "0000:ba:00.0"
    model: connectx-7
    netdev: rail7
    numa: 1
    vfs: 8
    bridges: ["0000:b6:01.0", "0000:b7:00.0", "0000:b8:01.0"]
  - address: "0000:01:00.0"
    model: x710
    netdev: eno1
    numa: 0
    acpiIndex: 1
  - address: "0000:01:00.1"
    model: x710
    netdev: eno2
    numa: 0
    acpiIndex: 2
bonds:
  bond0: [eno1, eno2]
uplink: bond0
