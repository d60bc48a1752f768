apiVersion: v2
name: tapp
description: A workload controller that updates pods in place
type: application
version: 0.1.4
appVersion: 0.1.4
kubeVersion: ">=1.30.0-0"
