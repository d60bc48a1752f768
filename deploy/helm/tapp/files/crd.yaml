apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    client.lifecycle.config.k8s.io/deletion: detach
    helm.sh/resource-policy: keep
    kapp.k14s.io/delete-strategy: orphan
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: tapps.apps.tkestack.io
spec:
  group: apps.tkestack.io
  names:
    categories:
    - all
    kind: TApp
    listKind: TAppList
    plural: tapps
    singular: tapp
  preserveUnknownFields: false
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.replicas
      name: Desired
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Updated
      type: integer
    - jsonPath: .status.availableReplicas
      name: Available
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Pods with stable names, each able to follow its own template, updated in place.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The pods that should run, and how they are updated.
            properties:
              autoDeleteUnusedTemplate:
                description: "Removes the pool entries that no other field names from this spec. Default: false."
                type: boolean
              defaultTemplateName:
                description: "The template of every instance that is not pinned. Default: `default`."
                maxLength: 253
                type: string
              forceDeletePod:
                description: "Force-deletes a terminating pod whose node is gone or not Ready. The old pod may still be running there. Default: false."
                type: boolean
              group:
                description: Makes each instance a group of pods that are updated together.
                properties:
                  restartPolicy:
                    description: "`RecreateGroup` recreates every member when one is lost or crashes. `None` replaces only that member. Default: `RecreateGroup`."
                    enum:
                    - RecreateGroup
                    - None
                    type: string
                  size:
                    description: "Pods in an instance: the leader `web-1`, and workers from `web-1-1` on. Default: 1."
                    format: int32
                    maximum: 10000
                    minimum: 1
                    type: integer
                  workerTemplates:
                    additionalProperties:
                      maxLength: 253
                      type: string
                    description: >-
                      The leader's template name to the workers'. Workers follow their leader's
                      template if it has no entry.
                    maxProperties: 1000
                    type: object
                type: object
              minReadySeconds:
                description: "How long a pod must be Ready before it counts as available. Default: 0."
                format: int32
                minimum: 0
                type: integer
              neverMigrate:
                description: "Never replaces a pod that has failed or succeeded. Default: false."
                type: boolean
              persistentVolumeClaimRetentionPolicy:
                description: When claims are deleted. By default, never.
                properties:
                  whenDeleted:
                    description: "What happens to claims when the TApp is deleted. Default: `Retain`."
                    enum:
                    - Retain
                    - Delete
                    type: string
                  whenScaled:
                    description: "What happens to the claims of ids from `replicas` up. Default: `Retain`."
                    enum:
                    - Retain
                    - Delete
                    type: string
                type: object
              podManagementPolicy:
                description: "`OrderedReady` first creates an instance only when all lower ids are available, and scales down one at a time. Default: `Parallel`."
                enum:
                - Parallel
                - OrderedReady
                type: string
              progressDeadlineSeconds:
                description: "How long a rollout may make no progress before it is reported as stalled. Default: 600."
                format: int32
                minimum: 1
                type: integer
              replicas:
                default: 1
                description: The number of instances. Their ids run from 0 to `replicas - 1`.
                format: int32
                maximum: 10000
                minimum: 0
                type: integer
              revisionHistoryLimit:
                description: "How many old revisions to keep, besides the last two stable ones and those that pods follow or would return on. Default: 10."
                format: int32
                minimum: 0
                type: integer
              selector:
                description: >-
                  Selects the pods, for autoscalers and for adoption. Every template must match
                  it. If omitted, the scale selector is `tapp.tkestack.io/name=<name>`.
                properties:
                  matchExpressions:
                    description: Requirements that a pod's labels must meet.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label relates to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values, for `In` and `NotIn`.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that a pod must have.
                    type: object
                type: object
              serviceName:
                description: >-
                  The headless Service that gives pods their DNS names. New pods get it as their
                  subdomain.
                type: string
              statuses:
                additionalProperties:
                  enum:
                  - NotCreated
                  - Pending
                  - Running
                  - Updating
                  - PodFailed
                  - PodSucc
                  - Killing
                  - Killed
                  - Failed
                  - Succ
                  - Unknown
                  type: string
                description: "Instance id (quoted) to status. Only `Killed` acts: the instance has no pod until its entry goes."
                maxProperties: 10000
                type: object
              template:
                description: The pod template named `default`. It hides a pool entry of that name.
                properties:
                  metadata:
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  spec:
                    properties:
                      containers:
                        items:
                          properties:
                            image:
                              type: string
                            name:
                              type: string
                          required:
                          - name
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        minItems: 1
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      initContainers:
                        items:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      volumes:
                        items:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              templatePool:
                additionalProperties:
                  properties:
                    metadata:
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      properties:
                        containers:
                          items:
                            properties:
                              image:
                                type: string
                              name:
                                type: string
                            required:
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          minItems: 1
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        initContainers:
                          items:
                            properties:
                              name:
                                default: ""
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                        volumes:
                          items:
                            properties:
                              name:
                                default: ""
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                          type: array
                          x-kubernetes-list-map-keys:
                          - name
                          x-kubernetes-list-type: map
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                description: More pod templates, by name. They inherit nothing from `template`.
                maxProperties: 1000
                type: object
              templates:
                additionalProperties:
                  maxLength: 253
                  type: string
                description: "Pins instances to templates: instance id (quoted) to template name."
                maxProperties: 10000
                type: object
              updateStrategy:
                description: How a change to a template reaches the pods.
                properties:
                  bakeSeconds:
                    description: "How long a complete rollout can still fail by crashes. The previous revision is then stable again. Default: 600."
                    format: int32
                    minimum: 0
                    type: integer
                  detachClaims:
                    description: >-
                      Removed, renamed or unmounted claim templates whose Bound claims an update may
                      take pods off. The claims are kept.
                    items:
                      minLength: 1
                      type: string
                    type: array
                  drainSeconds:
                    description: "The time between a pod turning unready and its containers being stopped. Default: 2."
                    format: int32
                    minimum: 0
                    type: integer
                  failureThreshold:
                    description: "A rollout fails once as many instances as may be on it at once have each crashed this often. Default: 3."
                    format: int32
                    minimum: 1
                    type: integer
                  forceUpdate:
                    description: >-
                      Updates of instances pinned to a template other than `updateStrategy.template`.
                      They go first.
                    properties:
                      maxUnavailable:
                        description: "The forced budget. Default: the rolling budget."
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be a number from 1 up (unquoted), or a percentage from 1% to 100%
                          optionalOldSelf: true
                          rule: "(type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')) || oldSelf.hasValue() && oldSelf.value() == self"
                    type: object
                  maxUnavailable:
                    description: "The rolling budget: how many instances may be unavailable, as a number or a percentage (rounded up). Default: 1."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 1 up (unquoted), or a percentage from 1% to 100%
                      optionalOldSelf: true
                      rule: "(type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')) || oldSelf.hasValue() && oldSelf.value() == self"
                  partition:
                    description: "Lower ids are not updated, unless they are pinned. Default: 0."
                    format: int32
                    minimum: 0
                    type: integer
                  paused:
                    description: "Starts no update. Scaling and replacing go on. Default: false."
                    type: boolean
                  podUpdatePolicy:
                    description: "`InPlaceOnly` stalls on a change that needs a new pod. `Recreate` makes a new pod for every restart or resize. Default: `InPlaceIfPossible`."
                    enum:
                    - InPlaceIfPossible
                    - InPlaceOnly
                    - Recreate
                    type: string
                  prePull:
                    description: "Pulls new images on a node, through a short-lived pod, before any pod there is drained. Default: true."
                    type: boolean
                  recreateOn:
                    description: More prefixes of label and annotation keys whose change needs a new pod.
                    items:
                      minLength: 1
                      type: string
                    type: array
                  template:
                    description: "Instances pinned to any other template use the forced budget. It never picks a template. Default: `defaultTemplateName`."
                    maxLength: 253
                    type: string
                type: object
              volumeClaimTemplates:
                description: >-
                  Each pod gets a claim `<claim>-<pod>` and a volume named after each of these.
                  Adding or removing one recreates the pods. Of other edits, only a larger size
                  reaches existing claims.
                items:
                  properties:
                    apiVersion:
                      type: string
                    kind:
                      type: string
                    metadata:
                      properties:
                        name:
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spec:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    status:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - metadata
                  - spec
                  type: object
                type: array
            type: object
            x-kubernetes-validations:
            - fieldPath: .template
              message: needs spec.containers, unless defaultTemplateName names a pool entry
              optionalOldSelf: true
              rule: >-
                (!(!has(self.defaultTemplateName) || self.defaultTemplateName == '') ||
                has(self.template) && has(self.template.spec) && has(self.template.spec.containers)) ||
                oldSelf.hasValue() && !(!(!has(oldSelf.value().defaultTemplateName) ||
                oldSelf.value().defaultTemplateName == '') || has(oldSelf.value().template) &&
                has(oldSelf.value().template.spec) && has(oldSelf.value().template.spec.containers))
            - fieldPath: .defaultTemplateName
              messageExpression: "'\"' + self.defaultTemplateName + '\" names a template that is not in templatePool, or has no spec.containers'"
              optionalOldSelf: true
              rule: "(!has(self.defaultTemplateName) || self.defaultTemplateName == '' || (self.defaultTemplateName == 'default' ? has(self.template) && has(self.template.spec) && has(self.template.spec.containers) : has(self.templatePool) && self.defaultTemplateName in self.templatePool && has(self.templatePool[self.defaultTemplateName].spec) && has(self.templatePool[self.defaultTemplateName].spec.containers))) || oldSelf.hasValue() && !(!has(oldSelf.value().defaultTemplateName) || oldSelf.value().defaultTemplateName == '' || (oldSelf.value().defaultTemplateName == 'default' ? has(oldSelf.value().template) && has(oldSelf.value().template.spec) && has(oldSelf.value().template.spec.containers) : has(oldSelf.value().templatePool) && oldSelf.value().defaultTemplateName in oldSelf.value().templatePool && has(oldSelf.value().templatePool[oldSelf.value().defaultTemplateName].spec) && has(oldSelf.value().templatePool[oldSelf.value().defaultTemplateName].spec.containers)))"
            - fieldPath: .templates
              message: an entry names a template that is not in templatePool, or has no spec.containers
              optionalOldSelf: true
              rule: "(!has(self.templates) || self.templates.all(id, (self.templates[id] == 'default' ? has(self.template) && has(self.template.spec) && has(self.template.spec.containers) : has(self.templatePool) && self.templates[id] in self.templatePool && has(self.templatePool[self.templates[id]].spec) && has(self.templatePool[self.templates[id]].spec.containers)))) || oldSelf.hasValue() && !(!has(oldSelf.value().templates) || oldSelf.value().templates.all(id, (oldSelf.value().templates[id] == 'default' ? has(oldSelf.value().template) && has(oldSelf.value().template.spec) && has(oldSelf.value().template.spec.containers) : has(oldSelf.value().templatePool) && oldSelf.value().templates[id] in oldSelf.value().templatePool && has(oldSelf.value().templatePool[oldSelf.value().templates[id]].spec) && has(oldSelf.value().templatePool[oldSelf.value().templates[id]].spec.containers))))"
            - fieldPath: .group.workerTemplates
              message: an entry names a template that is not in templatePool, or has no spec.containers
              rule: "!has(self.group) || !has(self.group.workerTemplates) || self.group.workerTemplates.all(leader, (self.group.workerTemplates[leader] == 'default' ? has(self.template) && has(self.template.spec) && has(self.template.spec.containers) : has(self.templatePool) && self.group.workerTemplates[leader] in self.templatePool && has(self.templatePool[self.group.workerTemplates[leader]].spec) && has(self.templatePool[self.group.workerTemplates[leader]].spec.containers)))"
            - fieldPath: .replicas
              message: replicas times group.size must be at most 10000
              rule: "!has(self.group) || !has(self.group.size) || self.replicas * self.group.size <= 10000"
          status:
            default:
              observedGeneration: -1
            description: What the controller last saw. Counts are of instances, not pods.
            properties:
              appStatus:
                description: The state of the whole TApp.
                enum:
                - Pending
                - Running
                - Failed
                - Succ
                - Killed
                type: string
              availableReplicas:
                description: Instances that have been Ready for `minReadySeconds` and are not being updated.
                format: int32
                minimum: 0
                type: integer
              blockReasons:
                description: >-
                  What pods wait for, for at most 10 instances, and for the next one that the
                  budget blocks.
                items:
                  properties:
                    message:
                      description: What it waits for. The wording may change between releases.
                      type: string
                    pod:
                      description: The pod's name. It need not exist.
                      type: string
                  required:
                  - pod
                  - message
                  type: object
                type: array
              conditions:
                description: "`Ready`, `Reconciling` and `Stalled`."
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, naming the pod and the cause.
                      type: string
                    observedGeneration:
                      description: The generation that this condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in a word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      type: string
                    type:
                      description: What the condition is about.
                      enum:
                      - Ready
                      - Reconciling
                      - Stalled
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  - observedGeneration
                  type: object
                type: array
              currentRevision:
                description: "The stable revision: the last that served on every instance that is not on hold, and on at least one."
                type: string
              notes:
                description: >-
                  Safeguards that were left out, such as a skipped pre-pull, and instances on
                  hold.
                items:
                  type: string
                type: array
              observedGeneration:
                description: >-
                  The generation that this status describes, or -1 before the controller has seen
                  one.
                format: int64
                type: integer
              readyReplicas:
                description: Instances that are `Running`.
                format: int32
                minimum: 0
                type: integer
              replicas:
                description: Instances in any state but `NotCreated`, so killed and surplus ones too.
                format: int32
                minimum: 0
                type: integer
              rollout:
                description: The move from `currentRevision` to `updateRevision`, while there is one.
                properties:
                  phase:
                    description: "`Progressing`, or `Failed`: no more instances move to the revision."
                    type: string
                  revision:
                    description: The revision that it moves to.
                    type: string
                  totalOutage:
                    description: Whether no instance has been available since it began.
                    type: boolean
                required:
                - revision
                - phase
                type: object
              scaleLabelSelector:
                description: The selector of the scale subresource. It picks one pod of each instance.
                type: string
              statuses:
                additionalProperties:
                  enum:
                  - NotCreated
                  - Pending
                  - Running
                  - Updating
                  - PodFailed
                  - PodSucc
                  - Killing
                  - Killed
                  - Failed
                  - Succ
                  - Unknown
                  type: string
                description: Instance id to state.
                type: object
                x-kubernetes-map-type: atomic
              templates:
                additionalProperties:
                  properties:
                    instances:
                      description: Their ids, such as `0,2-5`.
                      type: string
                    updatedReplicas:
                      description: How many of them run it.
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - instances
                  - updatedReplicas
                  type: object
                description: Template name to the instances that should follow it.
                type: object
                x-kubernetes-map-type: atomic
              updateRevision:
                description: The revision of the spec.
                type: string
              updatedReplicas:
                description: Instances that run the template which the spec gives them.
                format: int32
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: "metadata.name is too long: pod names (<name>-<id>) must have at most 63 characters"
          optionalOldSelf: true
          rule: "(oldSelf.hasValue() && oldSelf.value().spec.replicas >= self.spec.replicas) || self.metadata.name.size() + 1 + string(self.spec.replicas > 0 ? self.spec.replicas - 1 : 0).size() + (has(self.spec.group) && has(self.spec.group.size) && self.spec.group.size > 1 ? 1 + string(self.spec.group.size - 1).size() : 0) <= 63"
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.scaleLabelSelector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
