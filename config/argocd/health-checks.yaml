# Teaches Argo CD the health of Quorate's kinds. It is a patch for Argo CD's own ConfigMap:
#
#   kubectl -n argocd patch configmap argocd-cm --type merge --patch-file health-checks.yaml
data:
  resource.customizations.health.controlplane.cluster.x-k8s.io_QuorateControlPlane: &check |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end

    -- Cluster API's pause stops all updates of the status, so it is checked first.
    if holds("Paused") then
      return {status = "Suspended", message = "Paused"}
    end
    local ready = conditions.Ready
    if ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Quorate has not seen this spec yet"}
    end
    if holds("Stalled") then
      return {status = "Degraded", message = ready.message}
    end
    if holds("Ready") then
      return {status = "Healthy", message = ready.message}
    end
    if ready.reason == "RolloutPaused" or ready.reason == "OutsideWindow" or ready.reason == "Paused" then
      return {status = "Suspended", message = ready.message}
    end
    return {status = "Progressing", message = ready.message}
  resource.customizations.health.controlplane.cluster.x-k8s.io_QuorateUpgrade: *check
  resource.customizations.health.controlplane.cluster.x-k8s.io_QuorateBackupPolicy: *check
  resource.customizations.health.controlplane.cluster.x-k8s.io_QuorateRestore: *check
