apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/provider: control-plane-quorate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: quoraterestores.controlplane.cluster.x-k8s.io
spec:
  group: controlplane.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: QuorateRestore
    plural: quoraterestores
    shortNames:
    - qrs
    singular: quoraterestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.clusterName
      name: Cluster
      type: string
    - jsonPath: .spec.source
      name: Source
      type: string
    - jsonPath: .status.conditions[?(@.type=="Complete")].reason
      name: Stage
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Complete")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "QuorateRestore is one restore of one cluster's etcd. It deletes every control-plane Machine. Create it with: quorate restore"
        properties:
          spec:
            description: What to restore, and which Machines may be deleted for it. Only hostsOff can be changed.
            properties:
              clusterName:
                description: The Cluster, in this namespace.
                maxLength: 63
                minLength: 1
                type: string
              failureDomain:
                description: Where the first new Machine goes. By default, that is the failure domain of a survivor.
                maxLength: 256
                minLength: 1
                type: string
              hostsOff:
                description: The Machines whose hosts a person has switched off for good, because their provider cannot.
                items:
                  maxLength: 253
                  type: string
                maxItems: 64
                type: array
              machines:
                default: []
                description: The control-plane Machines that may be deleted. If the cluster has any other, the restore is refused. So an old QuorateRestore that is applied again does nothing.
                items:
                  maxLength: 253
                  type: string
                maxItems: 64
                type: array
              policy:
                description: The QuorateBackupPolicy whose bucket holds the snapshot, and takes the new Machine's report if that fails.
                properties:
                  name:
                    description: The policy's name.
                    maxLength: 253
                    minLength: 1
                    type: string
                  namespace:
                    description: The policy's namespace.
                    maxLength: 63
                    minLength: 1
                    type: string
                required:
                - name
                - namespace
                type: object
              rollback:
                default: false
                description: Allows the restore of a cluster that has quorum. A backup is then taken first.
                type: boolean
              source:
                description: Survivor is the etcd member that has the newest data. Backup and File are a snapshot that quorate restore has put into the policy's bucket.
                enum:
                - Survivor
                - Backup
                - File
                type: string
              survivor:
                description: The Machine whose member is the source, for when the controller cannot reach the members to choose and check one.
                maxLength: 253
                minLength: 1
                type: string
            required:
            - clusterName
            - source
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: "cannot be changed: run quorate restore again"
              rule: has(self.clusterName) == has(oldSelf.clusterName) && (!has(self.clusterName) || self.clusterName == oldSelf.clusterName)
            - fieldPath: .source
              message: "cannot be changed: run quorate restore again"
              rule: has(self.source) == has(oldSelf.source) && (!has(self.source) || self.source == oldSelf.source)
            - fieldPath: .machines
              message: "cannot be changed: run quorate restore again"
              rule: has(self.machines) == has(oldSelf.machines) && (!has(self.machines) || self.machines == oldSelf.machines)
            - fieldPath: .survivor
              message: "cannot be changed: run quorate restore again"
              rule: has(self.survivor) == has(oldSelf.survivor) && (!has(self.survivor) || self.survivor == oldSelf.survivor)
            - fieldPath: .policy
              message: "cannot be changed: run quorate restore again"
              rule: has(self.policy) == has(oldSelf.policy) && (!has(self.policy) || self.policy == oldSelf.policy)
            - fieldPath: .rollback
              message: "cannot be changed: run quorate restore again"
              rule: has(self.rollback) == has(oldSelf.rollback) && (!has(self.rollback) || self.rollback == oldSelf.rollback)
            - fieldPath: .failureDomain
              message: "cannot be changed: run quorate restore again"
              rule: has(self.failureDomain) == has(oldSelf.failureDomain) && (!has(self.failureDomain) || self.failureDomain == oldSelf.failureDomain)
          status:
            default:
              observedGeneration: -1
            description: How far the restore has come.
            properties:
              conditions:
                default: []
                description: Complete has the present stage as its reason. SourceVerified, Serving and OldNodesDeleted turn True on the way. Ready, Reconciling and Stalled sum it up.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: The cause of the status, for people to read.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The metadata.generation that the condition was computed for.
                      format: int64
                      type: integer
                    reason:
                      description: The cause of the status, as one CamelCase word for programs.
                      maxLength: 1024
                      type: string
                    status:
                      description: True, False, or Unknown when Quorate could not observe it.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                  required:
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              nodesWithoutMachine:
                default: []
                description: Workers' Nodes in the restored data whose Machine does not exist. Delete each once you know that its host is gone.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The metadata.generation that this status was computed for, or -1 until Quorate has seen the object.
                format: int64
                type: integer
              safetyBackup:
                description: The backup that was taken before a rollback.
                type: string
              survivors:
                default: []
                description: The old Machines that are kept until the restored cluster serves, the one with the newest data first. They are too few for quorum.
                items:
                  type: string
                type: array
              unknownWorkers:
                default: []
                description: Worker Machines whose Node is not in the restored data. Restart their kubelet, or delete them.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: QuorateRestore
        type: object
        x-kubernetes-validations:
        - message: the name must be at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
