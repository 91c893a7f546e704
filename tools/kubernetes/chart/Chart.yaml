apiVersion: v2
name: fargpu
description: NVIDIA GPUs for pods on nodes that have none
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
