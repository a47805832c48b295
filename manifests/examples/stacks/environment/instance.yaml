apiVersion: platform.example.com/v1
kind: Environment
metadata: {name: review}
