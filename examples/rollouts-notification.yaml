# Starts workflows/notification.yml when any Rollout aborts. Merge these keys into the ConfigMap if you have it
# already, and replace OWNER/REPOSITORY with the repository that holds the workflow.
#
# Put a token in the key `trueup-token` of the Secret argo-rollouts-notification-secret. It needs write access to
# that repository's Actions, and none to its contents.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argo-rollouts-notification-configmap
  namespace: argo-rollouts
data:
  service.webhook.trueup: |
    url: https://api.github.com
    headers:
      - name: Authorization
        value: Bearer $trueup-token
  template.wake-trueup: |
    webhook:
      trueup:
        method: POST
        path: /repos/OWNER/REPOSITORY/actions/workflows/trueup.yml/dispatches
        body: '{"ref": "main"}'
  # If this trigger exists, add wake-trueup to its list.
  trigger.on-rollout-aborted: |
    - send: [wake-trueup]
  subscriptions: |
    - recipients: [trueup]
      triggers: [on-rollout-aborted]
