apiVersion: apps/v1
kind: Deployment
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
