# What trueup knows about kinds of object. `revert.kinds` in the config file adds rules of the same form.
#
# No rule is needed for a reference written as `{kind, name}`, for a field whose name ends in `selector`, or for a
# field whose name ends in `port` or `ports`. Those are followed in every kind.

- uses:
    ConfigMap: [configMapRef.name, configMapKeyRef.name, configMap.name, configMapName]
    Secret: [secretRef.name, secretKeyRef.name, secret.name, secretName, imagePullSecrets.name, nodePublishSecretRef.name]
    ServiceAccount: [serviceAccountName, serviceAccount]
    PersistentVolumeClaim: [claimName]
    PriorityClass: [priorityClassName]
    RuntimeClass: [runtimeClassName]
    ResourceClaim: [resourceClaimName]
    ResourceClaimTemplate: [resourceClaimTemplateName]
    SecretProviderClass: [volumeAttributes.secretProviderClass]
    Service: [service.name, serviceName, backendRefs.name, services.name, destination.host]
  counts: [spec.replicas]

- kinds: [HorizontalPodAutoscaler]
  counts: [spec.minReplicas, spec.maxReplicas]

- kinds: [ScaledObject, ScaledJob]
  counts: [spec.minReplicaCount, spec.maxReplicaCount, spec.idleReplicaCount]

- kinds: [ConfigMap]
  ignore: [data, binaryData]

- kinds: [Secret]
  class: credential
  ignore: [data, stringData]

- kinds: [SecretStore, ClusterSecretStore]
  class: credential

- kinds: [ExternalSecret]
  class: credential
  uses: {SecretStore: [secretStoreRef.name]}
  makes: {Secret: [spec.target.name, metadata.name]}
  keys: [spec.data.secretKey]
  other_keys: [spec.dataFrom, spec.target.template]

- kinds: [SealedSecret]
  class: credential
  makes: {Secret: [spec.template.metadata.name, metadata.name]}
  keys: [spec.encryptedData, spec.template.data]

- kinds: [Certificate]
  class: credential
  makes: {Secret: [spec.secretName]}

- kinds: [SecretProviderClass]
  class: credential
  makes: {Secret: [spec.secretObjects.secretName]}

- kinds: [VaultStaticSecret, VaultDynamicSecret, VaultPKISecret]
  class: credential
  makes: {Secret: [spec.destination.name]}

- kinds: [OnePasswordItem, VaultSecret]
  class: credential
  makes: {Secret: [metadata.name]}

- kinds: [ServiceAccount, Role, ClusterRole, RoleBinding, ClusterRoleBinding]
  class: permission
  ignore: [aggregationRule, secrets]

- kinds: [PersistentVolumeClaim, PersistentVolume]
  class: storage
  ignore: [spec.selector]

- kinds: [CustomResourceDefinition]
  class: definition
  ignore: [spec]

# The ports of egress rules belong to other pods.
- kinds: [NetworkPolicy, CiliumNetworkPolicy]
  ignore: [spec.egress.ports, spec.egress.toPorts]
  calls:
    spec.egress.ports.port: spec.egress.to.podSelector
    spec.egress.toPorts.ports.port: spec.egress.toEndpoints

- kinds: [DestinationRule]
  narrows: {spec.subsets.labels: spec.host}
  makes: {Subset: [spec.subsets.name]}

- kinds: [VirtualService]
  uses: {Subset: [destination.subset]}

# It selects Services, and its ports are theirs.
- kinds: [ServiceMonitor]
  ignore: [spec.selector, spec.endpoints.port]
