# For `verbena controller --policy`. A namespace may use the PKeys of every pattern that it matches.
namespaces:
  training: [0x21, 0x30-0x3f]
  team-*: 0x100
