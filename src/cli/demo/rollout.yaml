apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: cart
spec:
  replicas: 5
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - name: cart
          image: registry.example.com/cart:1.4.0
  strategy:
    canary:
      analysis:
        templates: [{templateName: error-rate}]
      steps: [{setWeight: 20}, {pause: {duration: 10m}}]
