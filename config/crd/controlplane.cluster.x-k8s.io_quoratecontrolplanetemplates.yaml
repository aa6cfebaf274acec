apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/provider: control-plane-quorate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
  name: quoratecontrolplanetemplates.controlplane.cluster.x-k8s.io
spec:
  group: controlplane.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: QuorateControlPlaneTemplate
    plural: quoratecontrolplanetemplates
    singular: quoratecontrolplanetemplate
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: QuorateControlPlaneTemplate is what a ClusterClass makes its QuorateControlPlanes from.
        properties:
          spec:
            description: The control plane of a ClusterClass.
            properties:
              template:
                description: The QuorateControlPlane to make.
                properties:
                  metadata:
                    description: Labels and annotations for the QuorateControlPlane.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations to set.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Labels to set.
                        type: object
                    type: object
                  spec:
                    description: "Its spec, without the replicas, version, infrastructureRef and readinessGates that the topology sets. Immutable: to change it, make another template and name that in the ClusterClass."
                    properties:
                      kubeadmConfigSpec:
                        description: How kubeadm sets up each Machine. It takes every field of `kubectl explain kubeadmconfig.spec`.
                        properties:
                          clusterConfiguration:
                            description: kubeadm's ClusterConfiguration. Its other fields are in `kubectl explain kubeadmconfig.spec.clusterConfiguration`.
                            properties:
                              caCertificateValidityPeriodDays:
                                description: "How long generated certificate authorities last: 3650 days unless set. Immutable."
                                format: int32
                                maximum: 36500.0
                                minimum: 1.0
                                type: integer
                              certificateValidityPeriodDays:
                                description: "How long the certificates that kubeadm issues last: 365 days unless set."
                                format: int32
                                maximum: 1095.0
                                minimum: 1.0
                                type: integer
                              certificatesDir:
                                description: Where a Machine keeps its certificates. Immutable.
                                maxLength: 512
                                minLength: 1
                                type: string
                              controlPlaneEndpoint:
                                description: The address of the API servers, if not the Cluster's. Immutable.
                                maxLength: 512
                                minLength: 1
                                type: string
                              etcd:
                                description: Where etcd runs. The choice between local and external cannot be changed.
                                properties:
                                  external:
                                    description: An etcd cluster that someone else runs. Quorate then leaves etcd alone.
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  local:
                                    description: Settings for etcd stacked on the control-plane Machines, which is the default.
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      machineNaming:
                        description: How new Machines, their InfraMachines and their KubeadmConfigs are named.
                        properties:
                          template:
                            description: Text with {{ .random }}, which is required and becomes 5 characters, and optionally {{ .cluster.name }} and {{ .kubeadmControlPlane.name }}, the name of this object. The default is "{{ .kubeadmControlPlane.name }}-{{ .random }}". A name over 63 characters is cut to 58, plus the 5.
                            maxLength: 256
                            minLength: 1
                            type: string
                            x-kubernetes-validations:
                            - message: must contain {{ .random }}
                              rule: self.matches(r'\{\{-?\s*\.random\s*-?\}\}')
                        type: object
                      machineTemplate:
                        description: What each Machine is made from.
                        properties:
                          metadata:
                            description: Labels and annotations for each Machine, its InfraMachine and its KubeadmConfig.
                            properties:
                              annotations:
                                additionalProperties:
                                  type: string
                                description: Annotations to set.
                                type: object
                              labels:
                                additionalProperties:
                                  type: string
                                description: Labels to set.
                                type: object
                            type: object
                          spec:
                            description: The settings of each Machine.
                            properties:
                              deletion:
                                description: How long Cluster API waits at each stage of deleting a Machine.
                                properties:
                                  nodeDeletionTimeoutSeconds:
                                    description: "The longest time to keep trying to delete the Node object: 10 unless set. 0 means no limit."
                                    format: int32
                                    minimum: 0.0
                                    type: integer
                                  nodeDrainTimeoutSeconds:
                                    description: The longest time to spend draining the Node. Unset or 0 means no limit.
                                    format: int32
                                    minimum: 0.0
                                    type: integer
                                  nodeVolumeDetachTimeoutSeconds:
                                    description: The longest time to wait for the Node's volumes to detach. Unset or 0 means no limit.
                                    format: int32
                                    minimum: 0.0
                                    type: integer
                                type: object
                              taints:
                                description: Taints that Cluster API puts on each Machine's Node.
                                items:
                                  properties:
                                    effect:
                                      description: What happens to pods that do not tolerate it.
                                      enum:
                                      - NoSchedule
                                      - PreferNoSchedule
                                      - NoExecute
                                      type: string
                                    key:
                                      description: The taint's key.
                                      maxLength: 317
                                      minLength: 1
                                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]$
                                      type: string
                                    propagation:
                                      description: Always keeps the taint on the Node; OnInitialization sets it once and lets others remove it.
                                      enum:
                                      - Always
                                      - OnInitialization
                                      type: string
                                    value:
                                      description: The taint's value.
                                      maxLength: 63
                                      minLength: 1
                                      pattern: ^([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                                      type: string
                                  required:
                                  - effect
                                  - key
                                  - propagation
                                  type: object
                                maxItems: 64
                                type: array
                                x-kubernetes-list-map-keys:
                                - key
                                - effect
                                x-kubernetes-list-type: map
                            type: object
                        type: object
                      remediation:
                        description: Limits on replacing Machines that a MachineHealthCheck finds unhealthy.
                        properties:
                          maxRetry:
                            description: How many times to retry remediation when the replacement Machine also fails. Unset means no limit.
                            format: int32
                            type: integer
                          minHealthyPeriodSeconds:
                            description: "A replacement that fails later than this is a new failure, not a retry: 3600 unless set."
                            format: int32
                            minimum: 0.0
                            type: integer
                          retryPeriodSeconds:
                            description: "The minimum time between a remediation and its retry: 0 unless set."
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      rollout:
                        description: When and how Machines are replaced.
                        properties:
                          after:
                            description: Once this time has passed, every Machine created before it is replaced. RFC 3339, such as 2027-01-31T22:00:00Z.
                            format: date-time
                            type: string
                          before:
                            description: Replaces Machines ahead of an event.
                            properties:
                              certificatesExpiryDays:
                                description: Replaces a Machine whose certificates expire within this many days. At least 7.
                                format: int32
                                minimum: 7.0
                                type: integer
                            type: object
                          paused:
                            description: Finishes the replacement under way and starts no other. Unlike the Cluster's spec.paused, it does not stop remediation.
                            type: boolean
                          progressDeadlineSeconds:
                            description: After this long without progress, the condition Progressing turns False. The rollout still goes on if it can.
                            format: int32
                            minimum: 1.0
                            type: integer
                          rebalance:
                            description: Replaces Machines until they are spread evenly over the failure domains.
                            type: boolean
                          requiredStaticPods:
                            description: Further static pods in kube-system that must be Ready on every Machine that stays, such as kube-vip. Give the name in the pod's manifest, without the Node's.
                            items:
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                              type: string
                            maxItems: 8
                            type: array
                          soakSeconds:
                            description: How long a new Machine must have stayed healthy before the rollout takes its next step.
                            format: int32
                            minimum: 0.0
                            type: integer
                          strategy:
                            description: The order in which Machines come and go.
                            properties:
                              rollingUpdate:
                                description: The settings of a rolling update.
                                properties:
                                  maxSurge:
                                    description: 1, the default, adds a new Machine before it removes an old one. 0 removes first, for when there is no spare host; it needs at least 3 replicas.
                                    x-kubernetes-int-or-string: true
                                    x-kubernetes-validations:
                                    - message: must be 0 or 1
                                      rule: "type(self) == int ? self == 0 || self == 1 : self == '0' || self == '1'"
                                type: object
                              type:
                                default: RollingUpdate
                                description: RollingUpdate, the only strategy and the default.
                                enum:
                                - RollingUpdate
                                type: string
                            type: object
                          validation:
                            description: If set, each replacement waits until the whole cluster's Nodes and critical pods are healthy. Failures within a worker group do not count. {} gives the defaults. Remediation never waits for validation.
                            properties:
                              ignore:
                                description: Pods that do not fail validation when they are unhealthy.
                                items:
                                  description: Selects the pods that match every field that is set. At least one field must be set.
                                  minProperties: 1
                                  properties:
                                    matchExpressions:
                                      description: Requirements that the object's labels must meet.
                                      items:
                                        description: A test on one label.
                                        properties:
                                          key:
                                            description: The label's key.
                                            type: string
                                          operator:
                                            description: As in any label selector.
                                            enum:
                                            - In
                                            - NotIn
                                            - Exists
                                            - DoesNotExist
                                            type: string
                                          values:
                                            description: The values for In and NotIn.
                                            items:
                                              type: string
                                            type: array
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      maxItems: 64
                                      minItems: 1
                                      type: array
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: Labels that the object must have.
                                      minProperties: 1
                                      type: object
                                    namespace:
                                      description: The pod's namespace.
                                      maxLength: 63
                                      minLength: 1
                                      type: string
                                  type: object
                                maxItems: 64
                                type: array
                              intervalSeconds:
                                default: 10
                                description: The time between two checks.
                                format: int32
                                maximum: 3600.0
                                minimum: 1.0
                                type: integer
                              successCount:
                                default: 2
                                description: How many consecutive checks must find no blocking failure. A failure between two checks also restarts the count.
                                format: int32
                                maximum: 1000.0
                                minimum: 1.0
                                type: integer
                              timeoutSeconds:
                                default: 900
                                description: After this long the condition reports that validation has timed out. The rollout still continues if the cluster recovers.
                                format: int32
                                minimum: 1.0
                                type: integer
                            type: object
                          windows:
                            description: If set, a replacement starts only within one of these weekly maintenance windows. Remediation never waits for a window.
                            items:
                              description: A weekly maintenance window, in the local time of one time zone.
                              properties:
                                days:
                                  description: The days on which it opens. Every day unless set.
                                  items:
                                    enum:
                                    - Mon
                                    - Tue
                                    - Wed
                                    - Thu
                                    - Fri
                                    - Sat
                                    - Sun
                                    type: string
                                  maxItems: 7
                                  minItems: 1
                                  type: array
                                end:
                                  description: When it closes, as "HH:MM" in quotes, up to "24:00". A time before start is on the next day.
                                  maxLength: 5
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a time from 00:00 to 24:00, as HH:MM
                                    rule: self.matches('^(([01][0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                                start:
                                  description: When it opens, as "HH:MM" in quotes.
                                  maxLength: 5
                                  type: string
                                  x-kubernetes-validations:
                                  - message: must be a time from 00:00 to 23:59, as HH:MM
                                    rule: self.matches('^([01][0-9]|2[0-3]):[0-5][0-9]$')
                                timeZone:
                                  description: A name from the IANA database, such as Europe/Berlin or UTC.
                                  maxLength: 64
                                  minLength: 1
                                  type: string
                              required:
                              - end
                              - start
                              - timeZone
                              type: object
                              x-kubernetes-validations:
                              - fieldPath: .end
                                message: "must differ from start, or the window is empty: for a whole day, use 00:00 and 24:00"
                                rule: self.start != self.end
                            maxItems: 32
                            minItems: 1
                            type: array
                        type: object
                        x-kubernetes-validations:
                        - fieldPath: .soakSeconds
                          message: must be below progressDeadlineSeconds, or every rollout would miss its deadline
                          rule: "!has(self.progressDeadlineSeconds) || self.?soakSeconds.orValue(0) < self.progressDeadlineSeconds"
                    type: object
                type: object
                x-kubernetes-validations:
                - fieldPath: .spec
                  message: "cannot be changed: make another template, and name it in the ClusterClass"
                  rule: has(self.spec) == has(oldSelf.spec) && (!has(self.spec) || self.spec == oldSelf.spec)
            required:
            - template
            type: object
        required:
        - spec
        title: QuorateControlPlaneTemplate
        type: object
    served: true
    storage: true
