apiVersion: v2
name: a2a-mesh
description: The core nodes of a mesh for AI agents that speak A2A
version: 0.1.0
kubeVersion: ">=1.26.0-0"
annotations:
  # Helm cannot enforce this. An older one says: function "fromToml" not defined.
  a2a-mesh/least-helm-version: "3.17"
