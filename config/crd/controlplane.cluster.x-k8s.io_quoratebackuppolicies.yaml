apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    cluster.x-k8s.io/provider: control-plane-quorate
    cluster.x-k8s.io/v1beta2: v1alpha1
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: quoratebackuppolicies.controlplane.cluster.x-k8s.io
spec:
  group: controlplane.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: QuorateBackupPolicy
    plural: quoratebackuppolicies
    shortNames:
    - qbp
    singular: quoratebackuppolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.s3.bucket
      name: Bucket
      type: string
    - jsonPath: .spec.intervalSeconds
      name: Interval
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: QuorateBackupPolicy stores encrypted snapshots of clusters' etcd in an S3 bucket, with the Secrets that a restore needs. Whoever may create one can read those clusters' keys.
        properties:
          spec:
            description: Which clusters are backed up, how often, and where to.
            properties:
              ageRecipients:
                description: The age public keys, each like age1..., to which backups are encrypted. Any one of their private keys opens a backup.
                items:
                  maxLength: 4096
                  type: string
                maxItems: 20
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: must be public keys, which start with age1. If you have pasted a private key, make a new one
                  rule: self.all(key, key.startsWith('age1'))
              beforeRollout:
                default: true
                description: Whether a QuorateControlPlane's rollout waits for a backup that is newer than the change.
                type: boolean
              clusterSelector:
                description: The Clusters to back up. {} is all of them.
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
                type: object
              intervalSeconds:
                default: 3600
                description: The longest time between two backups of a cluster. Each cluster has its own moment within it.
                format: int32
                minimum: 60.0
                type: integer
              namespaceSelector:
                description: The namespaces of those Clusters, in place of the policy's own. Only a policy in Quorate's namespace may set it.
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
                type: object
              retention:
                default:
                  daily: 7
                  hourly: 24
                  weekly: 4
                description: Which backups are kept. The newest always is.
                properties:
                  daily:
                    default: 7
                    description: Keeps the newest backup of each of the last days that have one, for this many days.
                    format: int32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  hourly:
                    default: 24
                    description: Keeps the newest backup of each of the last hours that have one, for this many hours.
                    format: int32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                  weekly:
                    default: 4
                    description: Keeps the newest backup of each of the last weeks that have one, for this many weeks.
                    format: int32
                    maximum: 1000.0
                    minimum: 0.0
                    type: integer
                type: object
              s3:
                description: Where backups are stored.
                properties:
                  bucket:
                    description: The bucket, which must exist.
                    maxLength: 255
                    minLength: 3
                    pattern: ^[A-Za-z0-9][A-Za-z0-9._-]+$
                    type: string
                  credentialsSecretRef:
                    description: A Secret in the policy's namespace with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. It may also have AWS_SESSION_TOKEN, and ca.crt for a server with a private CA.
                    properties:
                      name:
                        description: The Secret's name.
                        maxLength: 253
                        minLength: 1
                        type: string
                    required:
                    - name
                    type: object
                  endpoint:
                    description: The server's URL without the bucket, such as https://s3.eu-west-1.amazonaws.com. The control-plane hosts must reach it too.
                    maxLength: 512
                    pattern: ^https?://[^/?#@\s]+/?$
                    type: string
                  prefix:
                    description: The folder within the bucket, such as fleet/eu. Give each management cluster its own.
                    maxLength: 256
                    pattern: ^(/?[A-Za-z0-9_-][A-Za-z0-9._-]*(/[A-Za-z0-9_-][A-Za-z0-9._-]*)*/?)?$
                    type: string
                  region:
                    default: us-east-1
                    description: The region for which requests are signed.
                    maxLength: 64
                    minLength: 1
                    pattern: ^[A-Za-z0-9_-]+$
                    type: string
                  virtualHostedStyle:
                    description: Puts the bucket into the host name, and not into the path.
                    type: boolean
                required:
                - bucket
                - credentialsSecretRef
                - endpoint
                type: object
            required:
            - ageRecipients
            - clusterSelector
            - s3
            type: object
          status:
            default:
              observedGeneration: -1
            description: The bucket is the record. If this is lost, it is read from there again.
            properties:
              clusters:
                default: []
                description: The selected clusters.
                items:
                  description: What is known of one cluster's backups.
                  properties:
                    bucketListed:
                      default: false
                      description: Whether the bucket has been listed for this cluster.
                      type: boolean
                    controlPlaneGeneration:
                      description: The control plane's metadata.generation when the last backup began.
                      format: int64
                      type: integer
                    failure:
                      description: Why the latest attempt failed.
                      type: string
                    latest:
                      description: The id of the newest good backup, which starts with its time.
                      type: string
                    lineage:
                      description: Tells this cluster's backups from those of an earlier cluster of the same name. Unset until the cluster has answered.
                      type: string
                    name:
                      default: ""
                      description: The Cluster's name.
                      type: string
                    namespace:
                      default: ""
                      description: The Cluster's namespace.
                      type: string
                    request:
                      description: The last value of the Cluster's annotation quorate-backup-request that was acted on.
                      type: string
                    requestedBackup:
                      description: The backup that was made for that request. Unset if it failed.
                      type: string
                    skipped:
                      description: Why this cluster cannot be backed up at all.
                      type: string
                    uid:
                      default: ""
                      description: The Cluster's UID.
                      type: string
                  type: object
                type: array
              conditions:
                default: []
                description: Ready is True while every selected cluster that has started has a backup, and no latest attempt has failed.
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
              observedGeneration:
                description: The metadata.generation that this status was computed for, or -1 until Quorate has seen the object.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: QuorateBackupPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
