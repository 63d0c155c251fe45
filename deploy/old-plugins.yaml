# A patch for an old plugin's DaemonSet: leave the nodes that are labelled for Verbena.
spec:
  updateStrategy: {type: OnDelete, rollingUpdate: null}
  template:
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            # Not `NotIn: ["true"]`, which would bring it back in the middle of an uninstall.
            - matchExpressions: [{key: verbena.dev/agent, operator: DoesNotExist}]
