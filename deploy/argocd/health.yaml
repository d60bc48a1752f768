# kubectl -n argocd patch configmap argocd-cm --patch-file deploy/argocd/health.yaml
data:
  resource.customizations.health.apps.tkestack.io_TApp: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation or status.conditions == nil then
      return { status = "Progressing", message = "Waiting for the controller" }
    end
    local conditions = {}
    for _, condition in ipairs(status.conditions) do
      conditions[condition.type] = condition
    end
    local ready, health = conditions.Ready, "Progressing"
    if conditions.Stalled.status == "True" then
      health = "Degraded"
    elseif ready.status == "True" then
      health = "Healthy"
    elseif ready.reason == "Paused" then
      health = "Suspended"
    end
    return { status = health, message = ready.message }
